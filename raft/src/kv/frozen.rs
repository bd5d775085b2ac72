//! All records as of one revision, for work that takes long.

use std::sync::Arc;

use super::records::Records;
use crate::{Metadata, Record};

/// It shares its pages with the replica, and so holds only what has changed since.
pub struct Frozen {
    pub revision: u64,
    records: Records,
}

impl Metadata {
    /// Of the local replica.
    pub fn freeze(&self) -> Frozen {
        let state = self.applied.state.read();
        Frozen { revision: state.progress.revision, records: state.records().clone() }
    }
}

impl Frozen {
    pub fn get(&self, key: &str) -> Option<Record> {
        self.records.get(key)
    }

    /// Every key that starts with `prefix`, in order.
    pub fn range<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (Arc<str>, Record)> + Send {
        self.records.range(prefix, "")
    }
}
