//! A classic producer's way into one bucket of one segment.
//!
//! The parts of a batch all have its sequence ids, and a client numbers each of a former topic's
//! partitions by itself. So the producer table has a row for each lane of a name.

use std::sync::Arc;

/// No name has a control character.
const SEPARATOR: char = '\0';

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lane(pub u32);

impl Lane {
    pub fn new(partition: Option<u32>, first_key_slot: u16) -> Self {
        Self(partition.map_or(0, |it| it + 1) << 16 | u32::from(first_key_slot))
    }

    /// Of its bucket.
    pub fn first_key_slot(self) -> u16 {
        self.0 as u16
    }

    /// The name of a producer's row in the table.
    pub fn row(lane: Option<Self>, name: &str) -> Arc<str> {
        lane.map_or_else(|| name.into(), |Self(lane)| format!("{name}{SEPARATOR}{lane}").into())
    }

    pub fn name_in(row: &str) -> &str {
        row.split_once(SEPARATOR).map_or(row, |(name, _)| name)
    }
}
