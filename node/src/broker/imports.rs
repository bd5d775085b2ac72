//! What this node's followers of an import have to say, and their way to its budget.

use std::collections::BTreeMap;

use geminga_proto::v1::import_status::Partition;
use parking_lot::Mutex;

use super::Broker;
use crate::quota::TopicShare;

/// By the partition's name. An import has a bounded number of them.
pub type Imports = Mutex<BTreeMap<String, Partition>>;

impl Broker {
    /// For the entries of a topic that await their quorum.
    pub fn unconfirmed_share(&self, topic_id: u64) -> TopicShare {
        self.unconfirmed_bytes.share_of(topic_id)
    }
}
