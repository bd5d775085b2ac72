//! The cluster's bookies, as seen from this node.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use geminga_proto::{Error, ErrorKind, Result};
use geminga_raft::{MemberId, Metadata, NodeId, Recipient};
use tokio_util::task::AbortOnDropHandle;

use crate::bookie::{Refusal, Reply, Request};
use crate::link::Link;
use crate::{Bookie, LedgerId, garbage};

const COPIES: usize = 3;

#[derive(Clone)]
pub struct Storage(Arc<Shared>);

struct Shared {
    metadata: Metadata,
    links: BTreeMap<MemberId, Link>,
    /// Rotates ensembles over the members, when there are more than a ledger needs.
    rotation: AtomicUsize,
    _collector: AbortOnDropHandle<()>,
}

impl Storage {
    /// Connects to every member's bookie, and starts deleting what the metadata says is deleted.
    pub fn start(
        metadata: Metadata,
        bookie: Bookie,
        peers: &BTreeMap<NodeId, String>,
    ) -> Result<Self> {
        let me = metadata.me();
        let connect = |(member, joined_at): (MemberId, String)| {
            if member == me.member {
                return Ok((member, Link::local(bookie.clone())));
            }
            let address = peers.get(&member.node).unwrap_or(&joined_at);
            Ok((member, Link::remote(Recipient { member, ..me.clone() }, address)?))
        };
        let links = metadata.members().into_iter().map(connect).collect::<Result<_>>()?;
        let collector = tokio::spawn(garbage::collect(metadata.clone(), bookie));
        let _collector = AbortOnDropHandle::new(collector);
        Ok(Self(Arc::new(Shared { metadata, links, rotation: 0.into(), _collector })))
    }

    /// Whether this node has a working stream to the node's bookie.
    pub fn is_connected(&self, node: NodeId) -> bool {
        self.0.links.iter().any(|(member, link)| member.node == node && link.is_up())
    }

    /// Whether enough bookies are within reach for a new ledger to confirm entries.
    pub fn has_quorum(&self) -> bool {
        let keeping_up = self.0.links.values().filter(|link| link.is_keeping_up()).count();
        keeping_up >= ack_quorum(self.0.links.len().min(COPIES))
    }

    pub(crate) fn metadata(&self) -> &Metadata {
        &self.0.metadata
    }

    pub(crate) fn is_keeping_up(&self, member: MemberId) -> bool {
        self.0.links.get(&member).is_some_and(Link::is_keeping_up)
    }

    /// This node and the healthiest others. A member that is down is named if there is no other,
    /// so that it has a place to be repaired into.
    pub(crate) fn choose_ensemble(&self) -> Vec<MemberId> {
        let mut members: Vec<_> = self.0.links.keys().copied().collect();
        let turn = self.0.rotation.fetch_add(1, Ordering::Relaxed) % members.len();
        members.rotate_left(turn);
        self.sort_nearest_first(&mut members);
        members.truncate(COPIES);
        members
    }

    fn sort_nearest_first(&self, members: &mut [MemberId]) {
        let me = self.metadata().me().member;
        members.sort_by_cached_key(|&member| (member != me, !self.is_keeping_up(member)));
    }

    /// Sends now, not when polled.
    pub(crate) fn send(
        &self,
        member: MemberId,
        request: Request,
    ) -> impl Future<Output = Reply> + use<> {
        let reply = self.0.links.get(&member).map(|link| link.send(request));
        async move { reply.ok_or(Refusal::Unreachable)?.await }
    }

    /// The greatest length among the first `needed` of `members` to answer.
    pub(crate) async fn length(
        &self,
        members: &[MemberId],
        ledger: LedgerId,
        needed: usize,
    ) -> Result<u64> {
        let links = members.iter().filter_map(|member| self.0.links.get(member));
        let answers: FuturesUnordered<_> = links.map(|link| link.length(ledger)).collect();
        let lengths: Vec<_> =
            answers.filter_map(|it| std::future::ready(it.ok())).take(needed).collect().await;
        (lengths.iter().copied().max().filter(|_| lengths.len() == needed)).ok_or_else(|| {
            Error::unavailable(format!("too few bookies answer for ledger {ledger}"))
        })
    }

    /// At least one entry from the start of `range`, from the first of `members` that has it.
    pub(crate) async fn read(
        &self,
        members: &[MemberId],
        ledger: LedgerId,
        range: Range<u64>,
    ) -> Result<Vec<Bytes>> {
        let mut members = members.to_vec();
        self.sort_nearest_first(&mut members);
        let (mut causes, mut may_recover) = (Vec::new(), false);
        for member in members {
            let result = match self.0.links.get(&member) {
                Some(link) => link.read(ledger, range.clone()).await,
                None => Err(Error::new(ErrorKind::NotFound, "it has left the cluster")),
            };
            match result {
                Ok(entries) => return Ok(entries),
                Err(error) => {
                    may_recover |= error.is_retryable();
                    causes.push(format!("node {}: {error}", member.node));
                }
            }
        }
        let kind = if may_recover { ErrorKind::Unavailable } else { ErrorKind::Corrupt };
        let message = format!("cannot read entry {ledger}:{} ({})", range.start, causes.join("; "));
        Err(Error::new(kind, message))
    }
}

/// A majority of the copies.
pub(crate) fn ack_quorum(copies: usize) -> usize {
    copies / 2 + 1
}
