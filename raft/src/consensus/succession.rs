//! Replaces a leader whose process has gone, without waiting out its lease and an election timeout.
//!
//! A port that refuses connections is the sign. Each voter looks for itself, so one node's broken
//! route starts no election. A wrong guess costs only an election, since no read rests on a lease.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::{VoteRequest, VoteResponse};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::network::Peer;
use super::{Consensus, raft_error};
use crate::MemberId;
use crate::store::convert::{Types, Vote};

const PROBE_TIMEOUT: Duration = Duration::from_millis(100);
/// Between one voter's turn to stand and the next's, so that they seldom stand at once.
const TURN: Duration = Duration::from_millis(40);

impl Consensus {
    /// Stands for election whenever the leader is found down, for as long as it is polled.
    pub async fn succeed_dead_leaders(self: Arc<Self>) {
        loop {
            self.leader_is_suspect.notified().await;
            self.stand_if_leader_is_down().await;
            sleep(TURN).await;
        }
    }

    async fn stand_if_leader_is_down(&self) {
        let (me, before) = (self.dir.member(), self.raft.server_metrics().borrow_watched().clone());
        let voters = Vec::from_iter(before.membership_config.voter_ids());
        let mut survivors = voters.clone();
        survivors.retain(|&voter| Some(voter) != before.current_leader);
        let Some(rank) = survivors.iter().position(|&voter| voter == me) else { return };
        if !self.leader_is_down().await {
            return;
        }
        sleep(TURN * rank as u32).await;

        let term = before.vote.leader_id.term + 1;
        // The metrics show a vote only once it is synced, which is too late to keep out of a rival's way.
        let is_still_open = || {
            self.may_stand.load(Ordering::Relaxed)
                && self.yielded_term.load(Ordering::Relaxed) < term
                && self.raft.server_metrics().borrow_watched().vote == before.vote
        };
        survivors.remove(rank);
        if is_still_open()
            && self.would_get(Vote::new(term, me), voters.len() / 2, survivors).await
            && is_still_open()
        {
            tracing::info!("the Raft leader is down; standing for election");
            _ = self.raft.trigger().elect(false).await;
        }
    }

    /// A round of pre-votes. openraft would start none while this node honours the leader's lease.
    async fn would_get(&self, ballot: Vote, needed: usize, voters: Vec<MemberId>) -> bool {
        let last_log_id = self.raft.data_metrics().borrow_watched().last_log;
        let ask = |member| async move {
            let peer = Peer { network: self.network.clone(), member };
            let reply = peer.request_vote(VoteRequest::new(ballot, last_log_id), true).await;
            reply.is_ok_and(|reply| reply.vote_granted)
        };
        let answers = FuturesUnordered::from_iter(voters.into_iter().map(ask));
        let grants = answers.filter(|&granted| std::future::ready(granted)).take(needed).count();
        timeout(self.quorum_silence(), grants).await == Ok(needed)
    }

    /// As openraft would answer, except that a leader which is down has no lease.
    pub async fn answer_candidate(
        &self,
        request: VoteRequest<Types>,
        is_pre_vote: bool,
    ) -> geminga_proto::Result<VoteResponse<Types>> {
        let term = request.vote.leader_id.term;
        let make_way = || _ = self.yielded_term.fetch_max(term, Ordering::Relaxed);
        if !is_pre_vote {
            make_way();
        }
        let mut reply = match is_pre_vote {
            true => self.raft.pre_vote(request.clone()).await,
            false => self.raft.vote(request.clone()).await,
        }
        .map_err(raft_error)?;
        let is_fit = request.vote > reply.vote && request.last_log_id >= reply.last_log_id;
        if reply.vote_granted || !is_fit || !self.leader_is_down().await {
            return Ok(reply);
        }
        if is_pre_vote {
            // Of two that ask each other at once, only one gives way.
            if request.vote.leader_id.node_id < self.dir.member() {
                make_way();
            }
            reply.vote_granted = true;
            return Ok(reply);
        }
        // The flag only sets the lease aside. openraft still judges the ballot and the log.
        let request = VoteRequest { leadership_transfer: true, ..request };
        self.raft.vote(request).await.map_err(raft_error)
    }

    async fn leader_is_down(&self) -> bool {
        let leader = self.leader().filter(|&leader| leader != self.dir.member());
        let Some(address) = leader.and_then(|leader| self.network.address_of(leader)) else {
            return false;
        };
        let probe = timeout(PROBE_TIMEOUT, TcpStream::connect(address)).await;
        matches!(probe, Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused)
    }
}
