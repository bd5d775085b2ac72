//! Whether the metadata may grow.

use geminga_proto::{Error, Result};
use geminga_raft::{FeatureLevel, Size};

use super::Catalog;
use crate::quota;

impl Catalog {
    /// Before a client adds to the metadata, which every node holds in memory. What exists already
    /// goes on working beyond the limit.
    pub fn check_room(&self) -> Result<()> {
        match self.shares().into_iter().find(|(used, limit)| used >= limit) {
            None => Ok(()),
            Some((_, limit)) => Err(Error::limit(format!(
                "the metadata has its limit of {limit} bytes ({}); delete topics, subscriptions or schemas",
                quota::SETTING
            ))),
        }
    }

    /// Of the share that is fullest.
    pub fn fullness(&self) -> f64 {
        let parts = self.shares().map(|(used, limit)| used as f64 / limit as f64);
        parts.into_iter().fold(0.0, f64::max)
    }

    /// An older node may be a member at level 1, and keeps every record unpacked.
    pub(super) fn bulk_bytes(&self, size: Size) -> usize {
        if self.metadata.has_level(FeatureLevel::V2) { size.in_bulk } else { size.unpacked }
    }

    /// Each with its limit.
    fn shares(&self) -> [(usize, usize); 2] {
        let size = self.metadata.size();
        [
            (size.packed, self.memory.packed_metadata_bytes()),
            (self.bulk_bytes(size), self.memory.bulk_metadata_bytes()),
        ]
    }
}
