//! Where entries and messages sit.

use std::fmt;

use crate::v1;

/// An entry's place in its segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    pub ledger: u64,
    pub entry: u64,
}

/// Names one message of a topic for good. Ids of one segment sort in the order stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct MessageId {
    pub segment: u64,
    pub position: Position,
    /// The message's place among those stored in the same entry.
    pub batch_index: u32,
    /// How many messages that entry holds.
    pub batch_size: u32,
}

impl MessageId {
    pub fn new(segment: u64, position: Position, batch_index: u32, batch_size: u32) -> Self {
        Self { segment, position, batch_index, batch_size }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.ledger, self.entry)
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.segment, self.position, self.batch_index)
    }
}

#[doc(hidden)]
impl From<v1::Position> for Position {
    fn from(v1::Position { ledger, entry }: v1::Position) -> Self {
        Self { ledger, entry }
    }
}

#[doc(hidden)]
impl From<Position> for v1::Position {
    fn from(Position { ledger, entry }: Position) -> Self {
        Self { ledger, entry }
    }
}

#[doc(hidden)]
impl From<v1::MessageId> for MessageId {
    fn from(id: v1::MessageId) -> Self {
        let position = Position { ledger: id.ledger, entry: id.entry };
        Self::new(id.segment, position, id.batch_index, id.batch_size)
    }
}

#[doc(hidden)]
impl From<MessageId> for v1::MessageId {
    fn from(id: MessageId) -> Self {
        Self {
            segment: id.segment,
            ledger: id.position.ledger,
            entry: id.position.entry,
            batch_index: id.batch_index,
            batch_size: id.batch_size,
        }
    }
}
