//! Deleting topics and segments. One transaction removes the record and leaves a note, on which
//! the reaper removes the rest.

use geminga_proto::Result;
use geminga_raft::Txn;

use super::Catalog;
use crate::model::keys::{Home, Key};
use crate::model::{Topic, missing};

/// Adds the note that has all of a topic's parts removed, or those of one segment.
pub(super) fn mark_deleted(txn: Txn, home: Home, segment: Option<u64>) -> Txn {
    txn.put(Key::Deleted(home, segment), [])
}

/// Adds the deletion of the topic whose record is at `key`.
pub fn delete_topic(txn: Txn, key: &str, home: Home) -> Txn {
    mark_deleted(txn.if_created(key, home.topic_id).delete(key), home, None)
}

impl Catalog {
    /// Owners' writes are conditional on the topic, so they stop here.
    pub async fn delete(&self, topic: &Topic) -> Result<()> {
        topic.require_whole()?;
        let txn = delete_topic(Txn::new(), &topic.key(), topic.home());
        self.metadata.commit(txn).await?.map(drop).map_err(|_| missing(&topic.name))
    }
}
