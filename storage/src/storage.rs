//! The cluster's bookies, as seen from this node.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use geminga_proto::{Error, ErrorKind, Result};
use geminga_raft::{MemberId, Metadata, NodeId};
use parking_lot::RwLock;

use crate::bookie::{Caching, Refusal, Reply, ReplyTo, Request};
use crate::link::Link;
use crate::peers::Peers;
use crate::repair::{self, Census};
use crate::{Bookie, DiskUsage, Ledger, LedgerId, Objects, RepairConfig, garbage, objects, pb};

const LENGTHS_PER_CALL: usize = 10_000;
const TENDING_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Storage(Arc<Shared>);

struct Shared {
    metadata: Metadata,
    bookie: Bookie,
    objects: Option<Objects>,
    is_ledger_key: fn(&str) -> bool,
    peers: RwLock<Arc<Peers>>,
    /// Rotates ensembles over the members, when there are more than a ledger needs.
    rotation: AtomicUsize,
    census: Census,
}

/// All that decides whether an open ledger had better be replaced. It can only be compared.
#[derive(PartialEq, Eq)]
pub struct Health {
    roster_version: u64,
    bookies: Vec<BookieHealth>,
}

#[derive(PartialEq, Eq)]
struct BookieHealth {
    is_keeping_up: bool,
    is_full: bool,
    /// See [`crate::lapses::Lapses::mark`].
    lapses: Option<u64>,
}

impl Storage {
    /// Connects to every member's bookie. `bookie` must answer nobody until this has returned.
    ///
    /// `is_ledger_key` picks the ledgers out of all keys, so that repair can find them.
    pub async fn start(
        metadata: Metadata,
        bookie: Bookie,
        objects: Option<Objects>,
        is_ledger_key: fn(&str) -> bool,
    ) -> Result<Self> {
        objects.iter().for_each(|it| it.follow(&metadata));
        repair::declare_damage(&metadata, &bookie).await?;
        let peers = RwLock::new(Arc::new(Peers::default().renewed(&metadata, &bookie)));
        Ok(Self(Arc::new(Shared {
            metadata,
            bookie,
            objects,
            is_ledger_key,
            peers,
            rotation: AtomicUsize::new(0),
            census: Census::default(),
        })))
    }

    /// Follows the roster, watches the disk, deletes what is deleted and repairs the rest, for
    /// as long as it is polled.
    pub async fn maintain(self, config: RepairConfig) {
        let follow_roster = async {
            let mut rosters = self.metadata().watch_roster();
            while rosters.changed().await.is_ok() {
                self.peers();
            }
        };
        let tend = async {
            loop {
                self.census().forget_closed(self.metadata());
                if let Err(error) = self.bookie().tend_space().await {
                    tracing::warn!(%error, "cannot hold disk space in reserve");
                }
                tokio::time::sleep(TENDING_INTERVAL).await;
            }
        };
        let collect = garbage::collect(&self);
        let forget = async {
            loop {
                garbage::forget_old_fences(self.metadata(), self.bookie()).await;
                tokio::time::sleep(config.scrub_interval.min(garbage::MAX_FENCE_INTERVAL)).await;
            }
        };
        let repair = repair::run(&self, config);
        tokio::join!(follow_roster, tend, collect, forget, repair, objects::collect(&self));
    }

    /// Whether this node has a working stream to the node's bookie.
    pub fn is_connected(&self, node: NodeId) -> bool {
        self.peers().is_connected(node)
    }

    /// Whether enough bookies are within reach for a new ledger to confirm entries.
    pub fn has_quorum(&self) -> bool {
        self.peers().has_quorum()
    }

    /// Higher for the log that this node's bookie has seen written to later, and 0 if it has not seen
    /// that. It is only a hint.
    pub fn recency(&self, log_prefix: &str) -> u64 {
        Ledger::last(self.metadata(), log_prefix).map_or(0, |it| self.bookie().recency(it.id))
    }

    pub fn health(&self) -> Health {
        let peers = self.peers();
        let bookies = peers.links.values().map(|link| BookieHealth {
            is_keeping_up: link.is_keeping_up(),
            is_full: link.is_full(),
            lapses: link.lapses.mark(link.is_fit()),
        });
        Health { roster_version: peers.roster.version, bookies: bookies.collect() }
    }

    /// Fails if full disks leave no room for messages. Logs still take entries, from the reserve.
    pub fn check_room(&self) -> Result<()> {
        self.peers().check_room()
    }

    pub fn disk_usage(&self) -> DiskUsage {
        self.bookie().disk_usage()
    }

    pub(crate) fn metadata(&self) -> &Metadata {
        &self.0.metadata
    }

    pub(crate) fn bookie(&self) -> &Bookie {
        &self.0.bookie
    }

    pub(crate) fn objects(&self) -> Option<&Objects> {
        self.0.objects.as_ref()
    }

    pub(crate) fn census(&self) -> &Census {
        &self.0.census
    }

    pub(crate) fn is_ledger_key(&self, key: &str) -> bool {
        (self.0.is_ledger_key)(key)
    }

    /// For the roster as the local replica has it now.
    pub(crate) fn peers(&self) -> Arc<Peers> {
        let peers = self.0.peers.read().clone();
        if peers.roster.version == self.metadata().roster().version {
            return peers;
        }
        let mut peers = self.0.peers.write();
        *peers = Arc::new(peers.renewed(self.metadata(), self.bookie()));
        peers.clone()
    }

    pub(crate) fn next_turn(&self) -> usize {
        self.0.rotation.fetch_add(1, Ordering::Relaxed)
    }

    /// Sends now, not when polled.
    pub(crate) fn send(
        &self,
        member: MemberId,
        request: Request,
    ) -> impl Future<Output = Reply> + use<> {
        let (reply_to, reply) = ReplyTo::caller();
        self.peers().send(member, request, Caching::Wanted, reply_to);
        async move { reply.await.unwrap_or(Err(Refusal::Unreachable)) }
    }

    /// The greatest length among the first `needed` of `members` to answer.
    pub(crate) async fn length(
        &self,
        members: &[MemberId],
        ledger: LedgerId,
        needed: usize,
    ) -> Result<u64> {
        let peers = self.peers();
        let links = members.iter().filter_map(|member| peers.links.get(member));
        let answers: FuturesUnordered<_> = links.map(|link| link.length(ledger)).collect();
        let lengths: Vec<_> =
            answers.filter_map(|it| std::future::ready(it.ok())).take(needed).collect().await;
        (lengths.iter().copied().max().filter(|_| lengths.len() == needed))
            .ok_or_else(|| too_few_answers(ledger))
    }

    /// The same for many open ledgers, in one call to each bookie for thousands. So each length covers
    /// all that was confirmed before, and perhaps more. Feature level 2.
    pub async fn lengths(&self, ledgers: &[Ledger]) -> Result<Vec<u64>> {
        let (peers, mut lengths) = (self.peers(), Vec::new());
        for some in ledgers.chunks(LENGTHS_PER_CALL) {
            let ask = |(&member, link): (&MemberId, &'_ Arc<Link>)| {
                let own = Vec::from_iter(
                    some.iter().filter(|it| it.ensemble.contains(&member)).map(|it| it.id),
                );
                let link = link.clone();
                async move { link.lengths(own).await.unwrap_or_default() }
            };
            let mut answers: FuturesUnordered<_> = peers.links.iter().map(ask).collect();
            // How many more answers each needs, and the greatest so far.
            let mut found =
                Vec::from_iter(some.iter().map(|it| (it.answers_needed(&peers.roster), 0)));
            while let Some(short) = found.iter().position(|&(needed, _)| needed > 0) {
                let answer = answers.next().await.ok_or_else(|| too_few_answers(some[short].id))?;
                for ((needed, greatest), ledger) in found.iter_mut().zip(some) {
                    let Some(&length) = answer.get(&ledger.id) else { continue };
                    (*needed, *greatest) = (needed.saturating_sub(1), length.max(*greatest));
                }
            }
            lengths.extend(found.into_iter().map(|(_, length)| length));
        }
        Ok(lengths)
    }

    /// The same as [`Self::read`], or else from the ledger's object. `next` is the part that the
    /// reader will want after this one.
    pub(crate) async fn read_anywhere(
        &self,
        members: &[MemberId],
        ledger: &Ledger,
        range: Range<u64>,
        next: Option<pb::Part>,
    ) -> Result<Vec<Bytes>> {
        let Some(part) = ledger.part() else { return self.read(members, ledger.id, range).await };
        let local = match members {
            _ if members.is_empty() || ledger.ensemble.is_empty() => None,
            _ => match self.read(members, ledger.id, range.clone()).await {
                Ok(entries) => return Ok(entries),
                Err(error) => Some(error),
            },
        };
        let cold = async { self.required_objects()?.read(ledger.id, &part, range, next).await };
        cold.await.map_err(|cold| match local {
            Some(local) if local.is_retryable() => local.context(cold),
            Some(local) => cold.context(local),
            None => cold,
        })
    }

    /// At least one entry from the start of `range`, from the first of `members` that has it.
    pub(crate) async fn read(
        &self,
        members: &[MemberId],
        ledger: LedgerId,
        range: Range<u64>,
    ) -> Result<Vec<Bytes>> {
        let peers = self.peers();
        let (mut causes, mut may_recover) = (Vec::new(), false);
        for member in members {
            let Some(link) = peers.links.get(member) else { continue };
            match link.read(ledger, range.clone()).await {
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

pub(crate) fn too_few_answers(ledger: LedgerId) -> Error {
    Error::unavailable(format!("too few bookies answer for ledger {ledger}"))
}
