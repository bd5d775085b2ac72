//! Deleting a topic that may be in use.

use futures::future::try_join_all;
use geminga_proto::{Error, ErrorKind, Result};
use geminga_storage::Ledger;

use super::{Broker, Topic, with_quorum};

impl Broker {
    /// Once this returns, no send to the topic is receipted. Its owners may be slow to hear of the
    /// deletion, so their open ledgers are fenced; they cannot open others.
    pub async fn delete_topic(&self, topic: &Topic) -> Result<()> {
        // Listed before too, as the reaper may be quick to remove their records.
        let mut open = self.open_ledgers(topic);
        with_quorum(self.catalog.delete(topic)).await?;
        open.extend(self.open_ledgers(topic));
        open.sort_by_key(|ledger| ledger.id);
        open.dedup_by_key(|ledger| ledger.id);
        let fenced = try_join_all(open.iter().map(|ledger| ledger.fence(&self.storage))).await;
        fenced.map(drop).map_err(|error| {
            let name = &topic.name;
            let cause =
                format!("{name} is deleted, but its owner may not have stopped yet: {error}");
            Error::new(ErrorKind::Timeout, cause)
        })
    }

    /// A damaged record must not keep its topic from being deleted. No owner can load such a log.
    fn open_ledgers(&self, topic: &Topic) -> Vec<Ledger> {
        let logs = topic.segments().into_iter().map(|key| key.data_log_prefix());
        logs.filter_map(|prefix| Ledger::list(&self.metadata, &prefix).ok()?.pop())
            .filter(|last| last.length().is_none())
            .collect()
    }
}
