//! Offloading on command. The request is stored, so it outlives a failover, and any node can say
//! how far it has come.

use geminga_proto::v1::{self, Empty};
use geminga_proto::versioned::Versioned;
use geminga_proto::{Domain, Error, ErrorKind, Result, build};
use geminga_raft::{FeatureLevel, Txn};

use super::Admin;
use crate::catalog::with_quorum;
use crate::model::records::OffloadRequest;
use crate::model::{SegmentKey, stores_nothing};
use crate::runtime::ClosedLedgers;

/// From the best to the worst.
const STATUSES: [&str; 4] = ["NOT_RUN", "SUCCESS", "RUNNING", "ERROR"];
const SEGMENTS_PER_TXN: usize = 256;

impl Admin {
    pub async fn offload_topic(&self, request: v1::OffloadRequest) -> Result<Empty> {
        let topic = self.administered_topic(&request.topic).await?;
        if topic.name.domain() == Domain::NonPersistent {
            return Err(stores_nothing());
        }
        self.broker.storage.require_object_store()?;
        self.broker.metadata.require_level(FeatureLevel::V2, "offloading")?;
        let mut writes = Vec::new();
        for key in topic.segments() {
            let ledgers = ClosedLedgers::of(&self.broker, &key)?;
            if self.offload_status(&key, &ledgers)?.status == "RUNNING" {
                let message = format!("{} is being offloaded already", key.name());
                return Err(Error::new(ErrorKind::AlreadyExists, message));
            }
            let kept =
                ledgers.all.iter().find(|it| request.before_ledger.is_some_and(|id| it.id >= id));
            let below = ledgers.start_of_newest(request.keep_bytes).await?;
            let below = kept.map_or(below, |it| it.first_offset.min(below));
            writes.push((
                key.offload_key(),
                OffloadRequest { below, ..Default::default() }.to_stored(),
            ));
        }
        for some in writes.chunks(SEGMENTS_PER_TXN) {
            // Or a key could be left behind by a segment that has been deleted.
            let txn = Txn::new().if_version(topic.key(), topic.stat.version);
            let txn = some.iter().fold(txn, |txn, (key, request)| txn.put(key, request.clone()));
            let outcome = with_quorum(self.broker.metadata.commit(txn)).await?;
            outcome.map_err(|_| Error::unavailable("the topic has changed meanwhile"))?;
        }
        Ok(Empty {})
    }

    /// Of several partitions, that of the one furthest from success, with the ledgers of all.
    pub async fn get_offload_status(&self, request: v1::TopicRequest) -> Result<v1::OffloadStatus> {
        let mut each = Vec::new();
        let mut ledgers_left = 0;
        for key in self.topic(&request.topic).await?.segments() {
            let status = self.offload_status(&key, &ClosedLedgers::of(&self.broker, &key)?)?;
            ledgers_left += status.ledgers_left;
            each.push(status);
            tokio::task::consume_budget().await;
        }
        let rank = |it: &v1::OffloadStatus| STATUSES.iter().position(|&known| known == it.status);
        let mut worst = each.into_iter().max_by_key(rank).unwrap_or_default();
        worst.ledgers_left = ledgers_left;
        Ok(worst)
    }

    fn offload_status(
        &self,
        key: &SegmentKey,
        ledgers: &ClosedLedgers,
    ) -> Result<v1::OffloadStatus> {
        let request = self.broker.offload_request(key)?.map(|(request, _)| request);
        let below = request.as_ref().map_or(0, |it| it.below);
        let left = ledgers.not_offloaded().filter(|it| it.first_offset < below).count();
        let (status, last_error) = match request {
            None => ("NOT_RUN", String::new()),
            Some(_) if left == 0 => ("SUCCESS", String::new()),
            Some(OffloadRequest { error, .. }) => {
                (if error.is_empty() { "RUNNING" } else { "ERROR" }, error)
            }
        };
        Ok(build!(v1::OffloadStatus {
            status: status.to_owned(),
            last_error,
            ledgers_left: left as u64,
            first_local_ledger: ledgers.first_local(),
        }))
    }
}
