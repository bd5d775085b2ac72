//! Raft's calls to other nodes, on connections that carry nothing else.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use geminga_proto::transport::{Channel, Dialer, MAX_FRAME_BYTES};
use geminga_proto::{Error, Result};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{BasicNode, RaftNetworkFactory, RaftNetworkV2};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use crate::kv::Applied;
use crate::kv::starts::last_start;
use crate::pb::append_reply::Reply;
use crate::pb::raft_client::RaftClient;
use crate::store::convert::{LogId, Types, Vote};
use crate::store::snapshot::{Content, Snapshot};
use crate::{DataDir, MemberId, NodeId, Recipient, pb};

/// For replication, where a slow disk must not look like a dead node. openraft sets shorter
/// deadlines of its own on heartbeats and votes.
const CALL_TIMEOUT: Duration = Duration::from_secs(5);

/// Beyond this many, connections and learned addresses are forgotten, and made again as needed.
const MAX_REMEMBERED: usize = 512;

/// Where each peer is, and a connection to it.
pub struct Network {
    dir: Arc<DataDir>,
    applied: Arc<Applied>,
    /// The addresses from `--peers`.
    listed: BTreeMap<NodeId, String>,
    pub dialer: Dialer,
    /// Addresses from greetings, so that nodes which have moved can form a quorum again.
    learned: Mutex<HashMap<MemberId, Learned>>,
    /// Members that are out of reach, and are to be greeted soon.
    sought: Mutex<BTreeSet<MemberId>>,
    clients: Mutex<HashMap<String, RaftClient<Channel>>>,
}

struct Learned {
    address: String,
    /// What the roster said then. Once it says otherwise, it is the newer word.
    instead_of: Option<String>,
}

impl Network {
    pub fn new(
        dir: Arc<DataDir>,
        applied: Arc<Applied>,
        listed: BTreeMap<NodeId, String>,
        dialer: Dialer,
    ) -> Self {
        Self {
            dir,
            applied,
            listed,
            dialer,
            learned: Mutex::default(),
            sought: Mutex::default(),
            clients: Mutex::default(),
        }
    }

    fn recorded_address(&self, member: MemberId) -> Option<String> {
        self.applied.roster().seat(member).map(|seat| seat.address.clone())
    }

    pub fn address_of(&self, member: MemberId) -> Option<String> {
        let recorded = self.recorded_address(member);
        match self.learned.lock().get(&member) {
            Some(learned) if learned.instead_of == recorded => Some(learned.address.clone()),
            _ => recorded.or_else(|| self.listed.get(&member.node).cloned()),
        }
    }

    pub fn learn(&self, member: MemberId, address: &str) {
        let instead_of = self.recorded_address(member);
        let mut learned = self.learned.lock();
        if learned.len() >= MAX_REMEMBERED {
            learned.clear();
        }
        learned.insert(member, Learned { address: address.to_owned(), instead_of });
    }

    pub fn seek(&self, member: MemberId) {
        self.sought.lock().insert(member);
    }

    pub fn take_sought(&self) -> BTreeSet<MemberId> {
        std::mem::take(&mut self.sought.lock())
    }

    pub fn client(&self, address: &str) -> Result<RaftClient<Channel>> {
        let mut clients = self.clients.lock();
        if let Some(client) = clients.get(address) {
            return Ok(client.clone());
        }
        if clients.len() >= MAX_REMEMBERED {
            clients.clear();
        }
        let client =
            RaftClient::new(self.dialer.dial(address)?).max_decoding_message_size(MAX_FRAME_BYTES);
        clients.insert(address.to_owned(), client.clone());
        Ok(client)
    }

    /// Sends `message` to one member, by the method that `send` picks.
    pub async fn call<T, R, F>(
        &self,
        member: MemberId,
        timeout: Duration,
        message: T,
        send: impl FnOnce(RaftClient<Channel>, Request<T>) -> F,
    ) -> Result<R>
    where
        F: Future<Output = Result<Response<R>, Status>>,
    {
        let me = self.dir.recipient().ok_or_else(|| Error::unavailable("no cluster yet"))?;
        let request = Recipient { member, ..me }.request(message);
        let address = (self.address_of(member)).ok_or_else(|| {
            Error::unavailable(format!("node {} has no known address", member.node))
        })?;
        match tokio::time::timeout(timeout, send(self.client(&address)?, request)).await {
            Ok(reply) => Ok(reply?.into_inner()),
            Err(_) => Err(Error::unavailable(format!("node {} did not answer", member.node))),
        }
    }
}

pub struct Peer {
    pub(super) network: Arc<Network>,
    pub(super) member: MemberId,
}

impl RaftNetworkFactory<Types> for Arc<Network> {
    type Network = Peer;

    async fn new_client(&mut self, member: MemberId, node: &BasicNode) -> Peer {
        // Raft acts on a membership before it is applied, and so perhaps before the roster is.
        if self.address_of(member).is_none() {
            self.learn(member, &node.addr);
        }
        Peer { network: self.clone(), member }
    }
}

impl Peer {
    pub(super) async fn request_vote(
        &self,
        request: VoteRequest<Types>,
        pre_vote: bool,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let request = pb::VoteRequest {
            ballot: Some(request.vote.into()),
            last_log_id: request.last_log_id.map(Into::into),
            leadership_transfer: request.leadership_transfer,
            pre_vote,
            candidates_next_start: self.network.dir.next_start().count,
            voters_start: last_start(&self.network.applied, self.member).map_err(unreachable)?,
        };
        let send = |mut client: RaftClient<_>, request| async move { client.vote(request).await };
        let reply = self.network.call(self.member, CALL_TIMEOUT, request, send).await;
        let reply = reply.map_err(unreachable)?;
        let vote = Vote::from(reply.ballot.unwrap_or_default());
        Ok(VoteResponse::new(vote, reply.last_log_id.map(LogId::from), reply.granted))
    }
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Content;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        let request = pb::AppendRequest {
            ballot: Some(request.vote.into()),
            previous: request.prev_log_id.map(Into::into),
            entries: request.entries.into_iter().map(Into::into).collect(),
            committed: request.leader_commit.map(Into::into),
        };
        let send = |mut client: RaftClient<_>, request| async move { client.append(request).await };
        let reply = self.network.call(self.member, CALL_TIMEOUT, request, send).await;
        match reply.map_err(unreachable)?.reply {
            Some(Reply::Success(_)) => Ok(AppendEntriesResponse::Success),
            Some(Reply::Conflict(_)) => Ok(AppendEntriesResponse::Conflict),
            Some(Reply::HigherBallot(ballot)) => {
                Ok(AppendEntriesResponse::HigherVote(ballot.into()))
            }
            None => Err(unreachable(Error::internal("the reply is from a newer release")).into()),
        }
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.request_vote(request, false).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.request_vote(request, true).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        option: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let (sender, parts) = mpsc::channel(1);
        let Content::Stored(mut rows) = snapshot.snapshot else {
            return Err(unreachable(Error::internal("only a stored snapshot is sent")).into());
        };
        let feed = async move {
            // A read error ends the stream without its last part, so the receiver discards it.
            while let Some(rows) = rows.try_next().await? {
                _ = sender.send(pb::SnapshotPart { rows, ballot: None }).await;
            }
            _ = sender.send(pb::SnapshotPart { rows: vec![], ballot: Some(vote.into()) }).await;
            Ok::<_, std::io::Error>(())
        };
        let send = |mut client: RaftClient<_>, parts: Request<_>| async move {
            client.install_snapshot(parts).await
        };
        let parts = ReceiverStream::new(parts);
        tokio::select! {
            closed = cancel => Err(closed.into()),
            Err(error) = feed => Err(Unreachable::new(&error).into()),
            reply = self.network.call(self.member, option.hard_ttl(), parts, send) => {
                Ok(SnapshotResponse::new(reply.map_err(unreachable)?.into()))
            }
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let request = pb::TransferLeaderRequest {
            ballot: Some((*request.from_leader()).into()),
            to: Some((*request.to_node_id()).into()),
            last_log_id: request.last_log_id().map(|&id| id.into()),
        };
        let send = |mut client: RaftClient<_>, request| async move {
            client.transfer_leader(request).await
        };
        self.network.call(self.member, CALL_TIMEOUT, request, send).await.map_err(unreachable)?;
        Ok(Ok(()))
    }
}

fn unreachable(error: Error) -> Unreachable<Types> {
    Unreachable::new(&error)
}
