//! What a replica needs from the rest of the cluster.

use geminga_proto::transport::Dialer;

use crate::{MemberId, NodeId, SessionId, pb};

/// Raft implements it, and so does the simulator.
#[tonic::async_trait]
pub trait Quorum: Send + Sync {
    /// Repeats a proposal until its outcome is known and applied here. It never gives up, since
    /// an abandoned proposal could still commit.
    async fn propose(&self, proposal: &pb::Proposal) -> pb::ProposalOutcome;

    /// Returns once this replica has every write that completed before the call.
    async fn catch_up(&self);

    async fn send_heartbeat(&self, session: SessionId);

    /// The leader, if the last heartbeat reached one that has a quorum.
    fn leader_in_touch(&self) -> Option<NodeId>;

    fn peer_address(&self, member: MemberId) -> Option<String>;

    fn dialer(&self) -> &Dialer;

    fn look_for(&self, member: MemberId);
}
