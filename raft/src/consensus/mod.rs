//! The running Raft instance, and the calls that only its leader can answer.

pub mod liveness;
pub mod network;
mod succession;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use geminga_proto::transport::Dialer;
use geminga_proto::{Error, Result, unix_millis};
use openraft::async_runtime::WatchReceiver;
use openraft::{Instant, ReadPolicy, ServerState};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tonic::Status;

use crate::kv::{Applied, Quorum};
use crate::pb::raft_client::RaftClient;
use crate::store::StateMachine;
use crate::store::convert::Types;
use crate::{DataDir, MemberId, NodeId, SessionId, pb};
use liveness::Liveness;
use network::Network;

pub type Raft = openraft::Raft<Types, StateMachine>;

/// One try at reaching the leader.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(25);

pub struct Consensus {
    pub raft: Raft,
    pub dir: Arc<DataDir>,
    pub applied: Arc<Applied>,
    pub network: Arc<Network>,
    pub liveness: Mutex<Liveness>,
    /// Whether the last session heartbeat reached a leader that has a quorum.
    pub in_touch: AtomicBool,
    /// A call to the leader has failed.
    pub leader_is_suspect: Notify,
    /// Whether it may stand for election, which ends once the node is shutting down.
    pub may_stand: AtomicBool,
    /// The last term in which it made way for another candidate.
    pub yielded_term: AtomicU64,
}

impl Consensus {
    pub fn leader(&self) -> Option<MemberId> {
        self.raft.server_metrics().borrow_watched().current_leader
    }

    /// A leader that no quorum has answered for this long may have been replaced.
    fn quorum_silence(&self) -> Duration {
        Duration::from_millis(2 * self.raft.config().election_timeout_max)
    }

    pub fn leads_a_quorum(&self) -> bool {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let alone = metrics.membership_config.voter_ids().count() == 1;
        let answered =
            metrics.last_quorum_acked.is_some_and(|at| at.elapsed() < self.quorum_silence());
        metrics.state == ServerState::Leader && (alone || answered)
    }

    pub async fn propose_as_leader(&self, mut proposal: pb::Proposal) -> Result<pb::ProposeReply> {
        proposal.time = unix_millis();
        let written = self.raft.client_write(proposal).await.map_err(raft_error)?;
        Ok(pb::ProposeReply { outcome: Some(written.data), index: written.log_id.index })
    }

    pub async fn read_index_as_leader(&self) -> Result<pb::ReadIndexReply> {
        // ReadIndex asks a quorum. A lease read would trust clocks.
        let read =
            self.raft.get_read_linearizer(ReadPolicy::ReadIndex).await.map_err(raft_error)?;
        Ok(pb::ReadIndexReply { index: read.read_log_id().index() })
    }

    /// By asking a quorum now.
    pub async fn confirms_it_leads(&self) -> bool {
        let asked = tokio::time::timeout(self.quorum_silence(), self.read_index_as_leader()).await;
        asked.is_ok_and(|answer| answer.is_ok())
    }

    pub fn hear_as_leader(&self, heartbeat: pb::HeartbeatRequest) -> Result<pb::Empty> {
        let member = MemberId::from(heartbeat.member.unwrap_or_default());
        // Raft may have stopped sending to it before it learned of its removal. This makes it ask.
        if !self.applied.roster().is_current(member) {
            return Err(Error::unavailable("the caller has no seat"));
        }
        self.liveness.lock().heard(SessionId { node: member.node, version: heartbeat.session });
        match self.leads_a_quorum() {
            true => Ok(pb::Empty {}),
            false => Err(Error::unavailable("this node does not lead a quorum")),
        }
    }

    async fn until_the_leader_answers<T, F>(&self, attempt: impl Fn(MemberId) -> F) -> T
    where
        F: Future<Output = Result<T>>,
    {
        loop {
            if let Some(answer) = self.ask_the_leader(&attempt).await {
                return answer;
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// One attempt, cut short if the leader changes.
    async fn ask_the_leader<T, F>(&self, attempt: impl Fn(MemberId) -> F) -> Option<T>
    where
        F: Future<Output = Result<T>>,
    {
        let leader = self.leader()?;
        let replaced = async {
            let mut metrics = self.raft.server_metrics();
            while self.leader() == Some(leader) && metrics.changed().await.is_ok() {}
        };
        tokio::select! {
            biased;
            answer = attempt(leader) => answer
                .inspect_err(|error| tracing::debug!(%leader, %error, "no answer from the leader"))
                .inspect_err(|_| self.leader_is_suspect.notify_one())
                .ok(),
            () = replaced => None,
        }
    }
}

#[tonic::async_trait]
impl Quorum for Consensus {
    async fn propose(&self, proposal: &pb::Proposal) -> pb::ProposalOutcome {
        let attempt = |leader| async move {
            if leader == self.dir.member() {
                return self.propose_as_leader(proposal.clone()).await;
            }
            let send =
                |mut client: RaftClient<_>, request| async move { client.propose(request).await };
            self.network.call(leader, ATTEMPT_TIMEOUT, proposal.clone(), send).await
        };
        let reply = self.until_the_leader_answers(attempt).await;
        self.applied.reached(reply.index).await;
        reply.outcome.unwrap_or_default()
    }

    async fn catch_up(&self) {
        let attempt = |leader| async move {
            if leader == self.dir.member() {
                return self.read_index_as_leader().await;
            }
            let send = |mut client: RaftClient<_>, request| async move {
                client.read_index(request).await
            };
            self.network.call(leader, ATTEMPT_TIMEOUT, pb::Empty {}, send).await
        };
        self.applied.reached(self.until_the_leader_answers(attempt).await.index).await;
    }

    async fn send_heartbeat(&self, session: SessionId) {
        let request = pb::HeartbeatRequest {
            member: Some(self.dir.member().into()),
            session: session.version,
        };
        let attempt = |leader| async move {
            if leader == self.dir.member() {
                return self.hear_as_leader(request);
            }
            let send =
                |mut client: RaftClient<_>, request| async move { client.heartbeat(request).await };
            self.network.call(leader, self.quorum_silence(), request, send).await
        };
        self.in_touch.store(self.ask_the_leader(attempt).await.is_some(), Ordering::Relaxed);
    }

    fn leader_in_touch(&self) -> Option<NodeId> {
        let in_touch = self.in_touch.load(Ordering::Relaxed);
        self.leader().filter(|_| in_touch).map(|leader| leader.node)
    }

    fn peer_address(&self, member: MemberId) -> Option<String> {
        self.network.address_of(member)
    }

    fn dialer(&self) -> &Dialer {
        &self.network.dialer
    }

    fn look_for(&self, member: MemberId) {
        self.network.seek(member);
        if self.leader() == Some(member) {
            self.leader_is_suspect.notify_one();
        }
    }
}

pub fn raft_error(error: impl ToString) -> Error {
    Error::unavailable(error.to_string())
}

pub fn raft_status(error: impl ToString) -> Status {
    raft_error(error).into()
}
