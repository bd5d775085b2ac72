//! Gathers this node's transactions into proposals. One is undecided at a time, so a node's
//! writes apply in the order made, and whatever arrives meanwhile shares the next log entry.

use std::sync::Arc;
use std::time::Instant;

use geminga_proto::transport::FRAME_TARGET_BYTES;
use geminga_proto::{Error, Result};
use prost::Message;
use tokio::sync::{mpsc, oneshot};

use super::Quorum;
use crate::pb::txn_outcome::Outcome;
use crate::{Conflict, MemberId, Stat, pb};

pub const QUEUE_LENGTH: usize = 4096;

pub struct Write {
    pub txn: pb::Txn,
    pub reply: oneshot::Sender<Result<Result<Stat, Conflict>>>,
}

pub async fn run(
    quorum: Arc<dyn Quorum>,
    me: MemberId,
    boot: u64,
    mut queue: mpsc::Receiver<Write>,
) {
    let mut proposal = pb::Proposal { proposer: Some(me.into()), boot, ..pb::Proposal::default() };
    while let Some(first) = queue.recv().await {
        let mut replies = Vec::new();
        let mut bytes = 0;
        let mut next = Some(first);
        while let Some(Write { txn, reply }) = next {
            if !reply.is_closed() {
                bytes += txn.encoded_len();
                proposal.txns.push(txn);
                replies.push(reply);
            }
            next = (bytes < FRAME_TARGET_BYTES).then(|| queue.try_recv().ok()).flatten();
        }
        if replies.is_empty() {
            continue;
        }

        proposal.sequence += 1;
        let started = Instant::now();
        let outcome = quorum.propose(&proposal).await;
        metrics::histogram!("geminga_raft_proposal_seconds").record(started.elapsed());
        metrics::counter!("geminga_raft_transactions_total").increment(replies.len() as u64);

        let is_ours = (outcome.boot, outcome.sequence) == (proposal.boot, proposal.sequence);
        for (index, (txn, reply)) in proposal.txns.drain(..).zip(replies).enumerate() {
            let decided = outcome.txns.get(index).filter(|_| is_ours).and_then(|txn| txn.outcome);
            _ = reply.send(explain(txn, decided, outcome.time));
        }
    }
}

fn explain(
    mut txn: pb::Txn,
    outcome: Option<Outcome>,
    time: u64,
) -> Result<Result<Stat, Conflict>> {
    match outcome {
        Some(Outcome::Revision(version)) => {
            Ok(Ok(Stat { version, created: version, ctime: time, mtime: time }))
        }
        Some(Outcome::FailedCondition(index)) if (index as usize) < txn.conditions.len() => {
            Ok(Err(Conflict { key: txn.conditions.swap_remove(index as usize).key }))
        }
        _ => Err(Error::internal("another process is running on a copy of this data directory")),
    }
}
