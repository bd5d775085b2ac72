//! Deleting topics that may be in use.

use futures::future::try_join_all;
use geminga_proto::{Error, ErrorKind, Namespace, Result};
use geminga_storage::Ledger;
use parking_lot::Mutex;

use crate::broker::Broker;
use crate::catalog::{Witness, with_quorum};
use crate::model::Topic;

/// As many as one topic can have.
const FENCES_AT_ONCE: usize = 1024;

/// Those of a namespace's topics, as of before and after each one's deletion. Only loaded topics have any.
struct OpenLedgers<'a> {
    broker: &'a Broker,
    /// The topics that are going just now.
    step: Mutex<Vec<Topic>>,
    all: Mutex<Vec<Ledger>>,
}

impl Witness for OpenLedgers<'_> {
    fn before_deletion(&self, topic: Topic) {
        self.all.lock().extend(self.broker.open_ledgers(&topic));
        self.step.lock().push(topic);
    }

    fn after_step(&self) {
        for topic in self.step.lock().drain(..) {
            self.all.lock().extend(self.broker.open_ledgers(&topic));
        }
    }
}

impl Broker {
    /// Once this returns, no send to the topic is receipted. Its owners may be slow to hear of the
    /// deletion, so their open ledgers are fenced; they cannot open others.
    pub async fn delete_topic(&self, topic: &Topic) -> Result<()> {
        // Listed before too, as the reaper may be quick to remove their records.
        let mut open = self.open_ledgers(topic);
        with_quorum(self.catalog.delete(topic)).await?;
        open.extend(self.open_ledgers(topic));
        self.fence_all(topic.name.to_string(), open).await
    }

    /// The same for all of a namespace's topics, and then for the namespace.
    pub async fn delete_namespace_with_topics(&self, namespace: &Namespace) -> Result<()> {
        let noted = OpenLedgers { broker: self, step: Mutex::default(), all: Mutex::default() };
        self.catalog.delete_namespace(namespace, Some(&noted)).await?;
        self.fence_all(format!("namespace {namespace}"), noted.all.into_inner()).await
    }

    async fn fence_all(&self, deleted: String, mut open: Vec<Ledger>) -> Result<()> {
        open.sort_by_key(|ledger| ledger.id);
        open.dedup_by_key(|ledger| ledger.id);
        for ledgers in open.chunks(FENCES_AT_ONCE) {
            let fenced = try_join_all(ledgers.iter().map(|it| it.fence(&self.storage))).await;
            fenced.map_err(|error| {
                let cause =
                    format!("{deleted} is deleted, but an owner may not have stopped yet: {error}");
                Error::new(ErrorKind::Timeout, cause)
            })?;
        }
        Ok(())
    }

    /// A damaged record must not keep its topic from being deleted. No owner can load such a log.
    fn open_ledgers(&self, topic: &Topic) -> Vec<Ledger> {
        let logs = topic.segments().into_iter().map(|key| key.data_log_prefix());
        logs.filter_map(|prefix| Ledger::list(&self.metadata, &prefix).ok()?.pop())
            .filter(|last| last.length().is_none())
            .collect()
    }
}
