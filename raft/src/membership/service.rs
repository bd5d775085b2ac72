//! Answers other nodes' Raft calls.

use std::sync::Arc;

use futures::TryStreamExt;
use geminga_proto::{Error, Result};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, TransferLeaderRequest, VoteRequest,
};
use tonic::metadata::MetadataMap;
use tonic::{Request, Response, Status, Streaming};

use super::{Shared, admission, greeting, starts};
use crate::consensus::{Consensus, raft_status};
use crate::pb::append_reply::Reply;
use crate::store::convert::{LogId, Types};
use crate::store::snapshot::{self, Content, Snapshot};
use crate::{Metadata, Recipient, blocking, pb};

type Answer<T> = Result<Response<T>, Status>;

pub struct RaftService(pub Arc<Shared>);

impl RaftService {
    fn metadata(&self) -> Result<&Metadata> {
        self.0
            .metadata
            .get()
            .ok_or_else(|| Error::unavailable("that node has not joined a cluster yet"))
    }

    /// Lets in a request that is addressed to this member.
    async fn admit(&self, headers: &MetadataMap) -> Result<&Consensus> {
        let consensus = self.0.consensus.get().ok_or_else(|| Error::unavailable("starting"))?;
        let dir = &self.0.dir;
        if dir.recipient().is_none() {
            // Only a founder that has greeted this very directory knows its incarnation.
            let named = Recipient::named_in(headers)?;
            if named.member == dir.member() {
                let dir = dir.clone();
                blocking(move || dir.adopt_cluster(named.cluster)).await?;
            }
        }
        let me = dir.recipient().ok_or_else(|| Error::unavailable("this node is in no cluster"))?;
        me.check(headers).map(|()| &**consensus)
    }
}

#[tonic::async_trait]
impl pb::raft_server::Raft for RaftService {
    async fn hello(&self, request: Request<pb::HelloRequest>) -> Answer<pb::HelloReply> {
        Ok(Response::new(greeting::answer(&self.0, request.into_inner())?))
    }

    async fn reserve_id(
        &self,
        request: Request<pb::ReserveIdRequest>,
    ) -> Answer<pb::ReserveIdReply> {
        let node = admission::reserve_id(self.metadata()?, &request.get_ref().address).await?;
        Ok(Response::new(pb::ReserveIdReply { node }))
    }

    async fn join(&self, request: Request<pb::JoinRequest>) -> Answer<pb::JoinReply> {
        Ok(Response::new(admission::admit(&self.0, self.metadata()?, request.into_inner()).await?))
    }

    async fn append(&self, request: Request<pb::AppendRequest>) -> Answer<pb::AppendReply> {
        let Consensus { raft, liveness, .. } = self.admit(request.metadata()).await?;
        let request = request.into_inner();
        let entries = request.entries.into_iter().map(pb::Entry::into_raft);
        let entries = entries.collect::<Result<_, _>>().map_err(|error| {
            let error = Error::unsupported(format!("cannot follow the Raft leader: {error}"));
            _ = self.0.ended.set(Err(error.clone()));
            error
        })?;
        let request = AppendEntriesRequest::<Types> {
            vote: request.ballot.unwrap_or_default().into(),
            prev_log_id: request.previous.map(LogId::from),
            entries,
            leader_commit: request.committed.map(LogId::from),
        };
        liveness.lock().heard_leader(request.vote.leader_id.node_id.node);
        let reply = match raft.append_entries(request).await.map_err(raft_status)? {
            AppendEntriesResponse::Success => Reply::Success(pb::Empty {}),
            AppendEntriesResponse::Conflict => Reply::Conflict(pb::Empty {}),
            AppendEntriesResponse::HigherVote(vote) => Reply::HigherBallot(vote.into()),
            AppendEntriesResponse::PartialSuccess(_) => return Err(raft_status("partial append")),
        };
        Ok(Response::new(pb::AppendReply { reply: Some(reply) }))
    }

    async fn vote(&self, request: Request<pb::VoteRequest>) -> Answer<pb::VoteReply> {
        let consensus = self.admit(request.metadata()).await?;
        starts::check_vote(&self.0, request.get_ref())?;
        let pb::VoteRequest { ballot, last_log_id, leadership_transfer, pre_vote, .. } =
            request.into_inner();
        let request = VoteRequest {
            vote: ballot.unwrap_or_default().into(),
            last_log_id: last_log_id.map(LogId::from),
            leadership_transfer,
        };
        let reply = consensus.answer_candidate(request, pre_vote).await?;
        Ok(Response::new(pb::VoteReply {
            ballot: Some(reply.vote.into()),
            granted: reply.vote_granted,
            last_log_id: reply.last_log_id.map(Into::into),
        }))
    }

    async fn transfer_leader(
        &self,
        request: Request<pb::TransferLeaderRequest>,
    ) -> Answer<pb::Empty> {
        let raft = &self.admit(request.metadata()).await?.raft;
        let request = request.into_inner();
        let request = TransferLeaderRequest::new(
            request.ballot.unwrap_or_default().into(),
            request.to.unwrap_or_default().into(),
            request.last_log_id.map(LogId::from),
        );
        raft.handle_transfer_leader(request).await.map_err(raft_status)?.map_err(raft_status)?;
        Ok(Response::new(pb::Empty {}))
    }

    async fn install_snapshot(
        &self,
        request: Request<Streaming<pb::SnapshotPart>>,
    ) -> Answer<pb::Ballot> {
        let raft = &self.admit(request.metadata()).await?.raft;
        let mut ballot = None;
        let parts = request.into_inner().map_err(std::io::Error::other).map_ok(|part| {
            ballot = part.ballot;
            part.rows
        });
        let state = snapshot::gather(&self.0.applied, parts).await.map_err(raft_status)?;
        let ballot = ballot.ok_or_else(|| raft_status("snapshot cut short"))?;
        state.progress.applied.ok_or_else(|| raft_status("the snapshot has no position"))?;
        let meta = state.progress.to_snapshot_meta().map_err(raft_status)?;
        let snapshot = Snapshot { meta, snapshot: Content::Received(state) };
        let reply =
            raft.install_full_snapshot(ballot.into(), snapshot).await.map_err(raft_status)?;
        metrics::counter!("geminga_raft_snapshots_installed_total").increment(1);
        Ok(Response::new(reply.vote.into()))
    }

    async fn propose(&self, request: Request<pb::Proposal>) -> Answer<pb::ProposeReply> {
        let consensus = self.admit(request.metadata()).await?;
        request.get_ref().check_actions().map_err(raft_status)?;
        Ok(Response::new(consensus.propose_as_leader(request.into_inner()).await?))
    }

    async fn read_index(&self, request: Request<pb::Empty>) -> Answer<pb::ReadIndexReply> {
        Ok(Response::new(self.admit(request.metadata()).await?.read_index_as_leader().await?))
    }

    async fn heartbeat(&self, request: Request<pb::HeartbeatRequest>) -> Answer<pb::Empty> {
        let consensus = self.admit(request.metadata()).await?;
        Ok(Response::new(consensus.hear_as_leader(request.into_inner())?))
    }
}
