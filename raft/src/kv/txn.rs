//! What is read from the store, and the one way to write to it.

use bytes::Bytes;
use geminga_proto::transport::FRAME_TARGET_BYTES;
use prost::Message;

use crate::pb::{self, change::Action};

/// A key's history in brief.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    /// The revision of the last change. Revisions rise across all keys, so a key that is deleted
    /// and made again never repeats a version.
    pub version: u64,
    /// The revision that created the key.
    pub created: u64,
    /// When the key was created, by the leader's clock, in milliseconds since the Unix epoch.
    pub ctime: u64,
    /// When it last changed.
    pub mtime: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub value: Bytes,
    pub stat: Stat,
}

/// A transaction was refused, and changed nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conflict {
    /// The key of the first condition that did not hold.
    pub key: String,
}

/// Changes that are applied together, and only if every condition holds.
#[derive(Clone, Debug, Default)]
pub struct Txn(pub(crate) pb::Txn);

impl Txn {
    /// A larger one is refused.
    pub const MAX_BYTES: usize = FRAME_TARGET_BYTES;

    pub fn new() -> Self {
        Self::default()
    }

    /// Its size, which takes a look at every key.
    pub fn bytes(&self) -> usize {
        self.0.encoded_len()
    }

    /// Adds the conditions and changes of `other`. The sizes add up.
    pub fn and(mut self, other: Self) -> Self {
        self.0.conditions.extend(other.0.conditions);
        self.0.changes.extend(other.0.changes);
        self
    }

    pub fn if_version(mut self, key: impl Into<String>, version: u64) -> Self {
        self.0.conditions.push(pb::Condition { key: key.into(), version, is_creation: false });
        self
    }

    /// Requires the key to exist and not to have been deleted since that revision created it.
    pub fn if_created(mut self, key: impl Into<String>, version: u64) -> Self {
        self.0.conditions.push(pb::Condition { key: key.into(), version, is_creation: true });
        self
    }

    pub fn if_absent(self, key: impl Into<String>) -> Self {
        self.if_version(key, 0)
    }

    /// Requires the key to be as it was read: at that version, or absent.
    pub fn if_unchanged(self, key: impl Into<String>, read: Option<&Record>) -> Self {
        self.if_version(key, read.map_or(0, |record| record.stat.version))
    }

    pub fn put(self, key: impl Into<String>, value: impl Into<Vec<u8>>) -> Self {
        self.change(key, Action::Put(value.into()))
    }

    pub fn delete(self, key: impl Into<String>) -> Self {
        self.change(key, Action::Delete(pb::Empty {}))
    }

    /// Gives the key, if it exists, a new version with the same value.
    pub fn touch(self, key: impl Into<String>) -> Self {
        self.change(key, Action::Touch(pb::Empty {}))
    }

    fn change(mut self, key: impl Into<String>, action: Action) -> Self {
        self.0.changes.push(pb::Change { key: key.into(), action: Some(action) });
        self
    }
}
