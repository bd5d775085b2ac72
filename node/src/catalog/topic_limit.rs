//! The most topics that a namespace may have. Each addition raises the namespace's version, and a
//! counted one commits only at the version that was counted, so the limit holds across nodes.

use std::collections::HashMap;
use std::sync::Arc;

use geminga_proto::{Error, Namespace, Result};
use geminga_raft::{Stat, Txn, blocking};
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use super::Catalog;
use super::tenancy::namespace_key;
use crate::model::policies::limit;
use crate::model::records;

/// Beyond this many namespaces, the counts that are not in use are forgotten.
const MAX_KEPT: usize = 1024;

#[derive(Clone, Copy, Default)]
struct Count {
    /// The namespace's. Deletions do not raise it, so there may be fewer topics by now.
    version: u64,
    topics: u64,
}

/// By namespace id. A node's additions take turns, or each would undo the others' counts.
#[derive(Clone, Default)]
pub struct TopicCounts(Arc<Mutex<HashMap<u64, Arc<tokio::sync::Mutex<Count>>>>>);

/// Room for more topics, until it is dropped.
#[derive(Default)]
pub(super) struct Claim {
    /// Part of the transaction that adds them.
    pub condition: Txn,
    /// With the count once they are added.
    turn: Option<(OwnedMutexGuard<Count>, u64)>,
}

impl Claim {
    /// Saves counting again for the next.
    pub fn on_committed(self, stat: Stat) {
        if let Some((mut count, topics)) = self.turn {
            *count = Count { version: stat.version, topics };
        }
    }
}

/// Each partition counts. A scalable topic counts once, so that the limit stops no split.
pub fn counts_as(record: &records::Topic) -> u64 {
    match record.layout {
        _ if record.is_reserved => 0,
        Some(_) => 1,
        None => record.partitions.max(1).into(),
    }
}

impl Catalog {
    pub(super) async fn claim_topics(&self, namespace: &Namespace, added: u64) -> Result<Claim> {
        let limit_and_stat = || {
            let (record, stat) = self.namespace(namespace)?;
            Ok::<_, Error>((limit(record.policies.and_then(|it| it.max_topics)), stat))
        };
        if added == 0 {
            return Ok(Claim::default());
        }
        let (Some(_), stat) = limit_and_stat()? else { return Ok(Claim::default()) };
        let mut count = self.topic_counts.of(stat.created).lock_owned().await;
        let (Some(most), Stat { version, .. }) = limit_and_stat()? else {
            return Ok(Claim::default());
        };
        if count.version != version || count.topics + added > most {
            let all = self.cached_topics("limits", namespace, "");
            let topics = blocking(move || all.map(|it| counts_as(&it.record)).sum()).await;
            *count = Count { version, topics };
        }
        let had = count.topics;
        if had + added > most {
            return Err(Error::invalid(format!(
                "namespace {namespace} has {had} topics and partitions, and {added} more would pass its limit of {most}"
            )));
        }
        let key = namespace_key(namespace);
        let condition = Txn::new().if_version(&key, version).touch(key);
        Ok(Claim { condition, turn: Some((count, had + added)) })
    }
}

impl TopicCounts {
    fn of(&self, namespace_id: u64) -> Arc<tokio::sync::Mutex<Count>> {
        let mut counts = self.0.lock();
        if counts.len() >= MAX_KEPT {
            counts.retain(|_, count| Arc::strong_count(count) > 1);
        }
        counts.entry(namespace_id).or_default().clone()
    }
}
