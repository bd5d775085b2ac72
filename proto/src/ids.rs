//! Where entries and messages sit, and what names a transaction.

use std::fmt;
use std::num::NonZeroU64;
use std::str::FromStr;

use crate::{Error, Result, v1};

/// Names one transaction of a cluster for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TransactionId(NonZeroU64);

impl TransactionId {
    /// The lowest id.
    #[doc(hidden)]
    pub const FIRST: Self = Self(NonZeroU64::MIN);

    /// The id with that number. It is `None` for 0, which no transaction has.
    pub fn new(number: u64) -> Option<Self> {
        NonZeroU64::new(number).map(Self)
    }

    /// The id as a number.
    pub fn get(self) -> u64 {
        self.0.get()
    }

    /// From Pulsar's two halves, which are 0 or absent without a transaction.
    #[doc(hidden)]
    pub fn from_halves(most: Option<u64>, least: Option<u64>) -> Result<Option<Self>> {
        match most.unwrap_or(0) {
            0 => Ok(least.and_then(Self::new)),
            other => Err(Error::invalid(format!("there is no transaction coordinator {other}"))),
        }
    }
}

impl TryFrom<u64> for TransactionId {
    type Error = Error;

    fn try_from(number: u64) -> Result<Self> {
        Self::new(number).ok_or_else(|| Error::invalid("no transaction has the id 0"))
    }
}

/// Takes its number, or Pulsar's form, `(0,NUMBER)`.
impl FromStr for TransactionId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let in_pair = text.strip_prefix("(0,").and_then(|rest| rest.strip_suffix(')'));
        let number = in_pair.unwrap_or(text).trim().parse().ok().and_then(Self::new);
        number.ok_or_else(|| Error::invalid(format!("{text:.50?} is not a transaction's id")))
    }
}

impl fmt::Display for TransactionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// An entry's place in its segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    /// The id of the ledger that holds the entry.
    pub ledger: u64,
    /// The entry's number in that ledger.
    pub entry: u64,
}

/// Names one message of a topic for good. Ids of one segment sort in the order stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct MessageId {
    /// The partition of a partitioned topic, or the segment of a scalable one.
    pub segment: u64,
    /// The entry that holds the message.
    pub position: Position,
    /// The message's place among those stored in the same entry.
    pub batch_index: u32,
    /// How many messages that entry holds.
    pub batch_size: u32,
}

impl MessageId {
    /// Puts an id together from its fields.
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
