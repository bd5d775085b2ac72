//! What is left of ended transactions: two bits each, for as long as a client may repeat its commit,
//! or a segment may have to ask.

use std::collections::BTreeMap;
use std::time::Duration;

use geminga_proto::versioned::Versioned;
use geminga_proto::{Result, TransactionId};
use geminga_raft::{Record, Txn};
use tokio::task::consume_budget;

use crate::catalog::{Catalog, or_report};
use crate::clock::ago;
use crate::model::SegmentKey;
use crate::model::keys::{Key, Prefix};
use crate::model::records::{self, Outcomes, Participant};
use crate::model::transaction::block_of;

const JOB: &str = "transactions";
/// By then its segments have read the record, which is the cheaper read.
const RECORD_LIFE: Duration = Duration::from_secs(2);
/// Even with a block each, their outcomes fit in one write.
const KEYS_PER_STEP: usize = 500;

impl Catalog {
    /// Replaces the records of ended transactions with bits of their blocks' outcomes.
    pub async fn fold_ended_transactions(&self) -> Result<()> {
        let ended = Vec::from_iter(self.transactions.register().ended_for(RECORD_LIFE));
        for ids in ended.chunks(KEYS_PER_STEP) {
            let blocks = ids.chunk_by(|a, b| block_of(*a) == block_of(*b));
            let each = blocks.filter_map(|ids| {
                let key = Key::Outcomes(block_of(ids[0])).to_string();
                or_report(JOB, &key, self.folding(&key, ids))
            });
            // After a conflict, the next round tries again.
            _ = self.metadata.commit(each.fold(Txn::new(), Txn::and)).await?;
        }
        Ok(())
    }

    fn folding(&self, key: &str, ids: &[TransactionId]) -> Result<Txn> {
        let (outcomes, stat) = self.read::<Outcomes>(key)?.unzip();
        let mut outcomes = outcomes.unwrap_or_default();
        let mut txn = Txn::new().if_version(key, stat.map_or(0, |it| it.version));
        for &id in ids {
            let own = Key::Transaction(id).to_string();
            if let Some((record, _)) = self.read::<records::Transaction>(&own)? {
                outcomes.add(id, record.status());
                outcomes.role = record.role;
                txn = txn.delete(own);
            }
        }
        Ok(txn.put(key, outcomes.to_stored()))
    }

    /// Deletes the outcomes that are older than `retention`, unless a segment may still need them.
    pub async fn forget_outcomes(&self, retention: Duration) -> Result<()> {
        // Outcomes are read before participants, since a segment that becomes one later needs none of them.
        let mut old = BTreeMap::new();
        let written_by = ago(retention);
        for (key, Record { stat, .. }) in self.walk(Prefix::Outcomes.to_string()) {
            old.extend((stat.mtime <= written_by).then_some((key, stat.version)));
            consume_budget().await;
        }
        let mut needed_after = u64::MAX;
        let mut deletions = Vec::new();
        for (key, stored) in self.walk(Prefix::Participants.to_string()) {
            match or_report(JOB, &key, participant(&key, &stored)) {
                Some((segment, _)) if self.is_gone(&segment) => {
                    deletions.push(Txn::new().delete(&*key))
                }
                read => {
                    let revision = read.map_or(0, |(_, revision)| revision);
                    needed_after = needed_after.min(revision.max(stored.stat.created));
                }
            }
            consume_budget().await;
        }
        let unneeded = old.into_iter().filter(|&(_, version)| version <= needed_after);
        deletions.extend(
            unneeded.map(|(key, version)| Txn::new().if_version(&*key, version).delete(&*key)),
        );
        for step in deletions.chunks(KEYS_PER_STEP) {
            _ = self.metadata.commit(step.iter().cloned().fold(Txn::new(), Txn::and)).await?;
        }
        Ok(())
    }

    /// Whether the segment's logs may hold sends or acks without their outcomes. By the local replica.
    pub fn is_participant(&self, key: &SegmentKey) -> bool {
        self.metadata.get(&key.participant_key()).is_some()
    }
}

/// Its segment, and the revision after which that needs outcomes.
fn participant(key: &str, stored: &Record) -> Result<(SegmentKey, u64)> {
    let Some(Key::Participant { topic_id, segment: id }) = Key::parse(key) else {
        return Err(geminga_proto::Error::corrupt("the key names no segment"));
    };
    let Participant { topic, needs_outcomes_after } = Versioned::from_stored(&stored.value)?;
    Ok((SegmentKey { topic: topic.parse()?, topic_id, id }, needs_outcomes_after))
}
