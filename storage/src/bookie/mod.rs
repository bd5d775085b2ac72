//! This node's ledger storage: payloads written once to journal files, and an index in RocksDB.

mod buffered_index;
pub(crate) mod committer;
mod compaction;
mod direct;
pub(crate) mod disk;
#[cfg(any(test, fuzzing, feature = "simulation"))]
pub(crate) mod fakes;
mod fences;
mod format;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod group_writer;
pub(crate) mod index;
mod journal;
mod opening;
mod recency;
mod reclaim;
mod reply_to;
mod request;
mod rocks_index;
#[cfg(feature = "simulation")]
pub mod simulated;
mod space;
pub(crate) mod store;
#[cfg(test)]
mod tests;
mod volume;

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use geminga_proto::{Error, ErrorKind, Result};
use geminga_raft::{DataDir, StallWatch, blocking};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};

pub(crate) use reply_to::{Listener, ReplyTo};
pub(crate) use request::{Op, Refusal, Reply, Request};
pub use space::{DiskUsage, make_room_to_start};
pub(crate) use store::Checked;

use crate::LedgerId;
use committer::Committer;
use group_writer::GroupWriter;
use opening::storage_error;
use recency::Recency;
use space::Space;
use store::{Store, is_unreadable};
use volume::{DataVolume, Volume};

/// A file is a sixteenth of the disk within these bounds, so that the reserve can hold its copy.
const FILE_BYTES: Range<u64> = 4 << 20..128 << 20;
const CONCURRENT_READS: usize = 16;
/// Further damaged ledgers are left to the next read or scrub.
const MAX_SUSPECTS: usize = 10_000;

/// Whether what a request writes is worth its room in the page cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caching {
    Wanted,
    Unwanted,
}

enum Job {
    /// The permit is the request's share of its sender's budget, which is what bounds the queue.
    Write(Caching, Request, ReplyTo, Option<OwnedSemaphorePermit>),
    Roll(oneshot::Sender<()>),
    RaiseFloor(LedgerId, oneshot::Sender<()>),
    Stop(io::Error),
}

/// A handle to the bookie. Its thread ends when the last handle is dropped.
#[derive(Clone)]
pub struct Bookie {
    store: Store,
    jobs: mpsc::UnboundedSender<Job>,
    failure: watch::Receiver<Option<Error>>,
    shared: Arc<Shared>,
}

struct Shared {
    volume: Box<dyn Volume>,
    syncs: StallWatch,
    reads: Arc<Semaphore>,
    /// Damage may have taken entries or fences of the ledgers up to this one.
    doubts_up_to: AtomicU64,
    /// Ledgers in which a read has met damage.
    suspects: watch::Sender<BTreeSet<LedgerId>>,
    recency: Recency,
}

impl Bookie {
    /// Opens the bookie in `dir`, replaying its journal. The disk counts as full once less than
    /// `reserve_bytes`, or a quarter of it, is free.
    pub async fn open(dir: Arc<DataDir>, reserve_bytes: u64) -> Result<Self> {
        let open = move || {
            let space = Space::new(dir.path(), reserve_bytes).map_err(storage_error)?;
            let file_bytes =
                (space.usage.borrow().total_bytes / 16).clamp(FILE_BYTES.start, FILE_BYTES.end);
            let (store, committer) = opening::open(&dir, file_bytes)?;
            Self::start(dir, space, store, committer).map_err(storage_error)
        };
        blocking(open).await.map_err(|error| error.context("cannot open the bookie"))
    }

    fn start(
        dir: Arc<DataDir>,
        space: Space,
        store: Store,
        committer: Committer,
    ) -> io::Result<Self> {
        let (bookie, mut writer) = Self::new(Box::new(DataVolume { dir, space }), store, committer);
        std::thread::Builder::new().name("bookie".into()).spawn(move || {
            while let Some(first) = writer.queue.blocking_recv() {
                if !writer.take_group(first) {
                    break;
                }
            }
        })?;
        Ok(bookie)
    }

    fn new(volume: Box<dyn Volume>, store: Store, committer: Committer) -> (Self, GroupWriter) {
        let shared = Arc::new(Shared {
            volume,
            syncs: StallWatch::default(),
            reads: Arc::new(Semaphore::new(CONCURRENT_READS)),
            doubts_up_to: AtomicU64::new(0),
            suspects: watch::Sender::default(),
            recency: Recency::default(),
        });
        let (jobs, queue) = mpsc::unbounded_channel();
        let (report, failure) = watch::channel(None);
        let bookie = Self { store, jobs, failure, shared: shared.clone() };
        (bookie, GroupWriter { committer, queue, shared, unmeasured: 0, report })
    }

    /// Returns if a write or sync fails. The bookie then answers nothing, and the node must stop.
    pub async fn failure(&self) -> Error {
        let mut failure = self.failure.clone();
        let reported = failure.wait_for(Option::is_some).await.ok().and_then(|error| error.clone());
        reported.unwrap_or_else(|| Error::internal("the bookie's thread has ended"))
    }

    /// Returns if one write and its sync take `limit`.
    pub async fn stalled(&self, limit: Duration) {
        self.shared.syncs.stalled(limit).await;
    }

    pub fn disk_usage(&self) -> DiskUsage {
        *self.shared.volume.usage().borrow()
    }

    /// Wakes when the disk fills, or has room again.
    pub(crate) fn watch_fullness(&self) -> watch::Receiver<DiskUsage> {
        self.shared.volume.usage().subscribe()
    }

    pub(crate) async fn tend_space(&self) -> Result<()> {
        let shared = self.shared.clone();
        blocking(move || shared.volume.tend()).await.map_err(storage_error)
    }

    /// Whether it was salvaged, and [`Self::forget_salvage`] has not been called since.
    pub(crate) async fn was_salvaged(&self) -> bool {
        let shared = self.shared.clone();
        blocking(move || shared.volume.was_salvaged()).await
    }

    pub(crate) async fn forget_salvage(&self) -> Result<()> {
        let shared = self.shared.clone();
        blocking(move || shared.volume.forget_salvage()).await.map_err(storage_error)
    }

    /// From now on it neither helps a writer of those ledgers, nor says how long they are.
    pub(crate) fn doubt_up_to(&self, ledger: LedgerId) {
        self.shared.doubts_up_to.store(ledger, Ordering::Relaxed);
    }

    pub(crate) fn doubts(&self, ledger: LedgerId) -> bool {
        ledger <= self.shared.doubts_up_to.load(Ordering::Relaxed)
    }

    /// Waits until reads have met damage, and returns their ledgers.
    pub(crate) async fn take_suspects(&self) -> BTreeSet<LedgerId> {
        _ = self.shared.suspects.subscribe().wait_for(|suspects| !suspects.is_empty()).await;
        self.shared.suspects.send_replace(BTreeSet::new())
    }

    fn suspect(&self, ledger: LedgerId) {
        metrics::counter!("geminga_bookie_read_errors_total").increment(1);
        self.shared.suspects.send_if_modified(|it| it.len() < MAX_SUSPECTS && it.insert(ledger));
    }

    pub(crate) fn recency(&self, ledger: LedgerId) -> u64 {
        self.shared.recency.of(ledger)
    }

    /// Queues a request at once. A ledger's requests are carried out in the order queued.
    pub(crate) fn submit(
        &self,
        caching: Caching,
        request: Request,
        permit: Option<OwnedSemaphorePermit>,
    ) -> oneshot::Receiver<Reply> {
        let (reply_to, reply) = ReplyTo::caller();
        self.queue(caching, request, reply_to, permit);
        reply
    }

    /// The same, with the reply going wherever the sender says.
    pub(crate) fn queue(
        &self,
        caching: Caching,
        request: Request,
        reply_to: ReplyTo,
        permit: Option<OwnedSemaphorePermit>,
    ) {
        if matches!(request.op, Op::Add { .. }) {
            self.shared.recency.note_add(request.ledger);
        }
        if matches!(request.op, Op::Add { .. } | Op::Fence) && self.doubts(request.ledger) {
            reply_to.send(Err(Refusal::Unreachable));
        } else {
            _ = self.jobs.send(Job::Write(caching, request, reply_to, permit));
        }
    }

    /// At least one entry from the start of `range`, and about a frame's worth at most.
    pub(crate) async fn read(&self, ledger: LedgerId, range: Range<u64>) -> Result<Vec<Bytes>> {
        metrics::counter!("geminga_bookie_reads_total").increment(1);
        let first = range.start;
        let read = move |bookie: &Self| {
            bookie.store.read(ledger, range).inspect_err(|error| {
                tracing::error!(ledger, entry = first, %error, "cannot read an entry");
                if is_unreadable(error) {
                    bookie.suspect(ledger);
                }
            })
        };
        Some(self.look(read).await?).filter(|entries| !entries.is_empty()).ok_or_else(|| {
            Error::new(ErrorKind::NotFound, format!("it has no entry {ledger}:{first}"))
        })
    }

    pub(crate) async fn check(&self, ledger: LedgerId, range: Range<u64>) -> Result<Checked> {
        self.look(move |bookie| bookie.store.check(ledger, range)).await
    }

    /// Makes the index durable, so that no start replays what the journal holds so far.
    pub(crate) async fn checkpoint(&self) -> Result<()> {
        self.look(|bookie| bookie.store.index.flush(true)).await
    }

    /// How many entries it holds, whether or not it once held more.
    pub(crate) async fn held(&self, ledger: LedgerId) -> Result<u64> {
        self.look(move |bookie| Ok(bookie.store.index.ledger(ledger)?.length)).await
    }

    /// How many entries it has ever confirmed.
    pub(crate) async fn length(&self, ledger: LedgerId) -> Result<u64> {
        match self.doubts(ledger) {
            true => {
                Err(Error::unavailable(format!("damage has left it unsure of ledger {ledger}")))
            }
            false => self.held(ledger).await,
        }
    }

    /// The same for many, without those that it doubts or has deleted.
    pub(crate) async fn lengths(
        &self,
        mut ledgers: Vec<LedgerId>,
    ) -> Result<std::collections::BTreeMap<LedgerId, u64>> {
        ledgers.retain(|&ledger| !self.doubts(ledger));
        let look = move |bookie: &Self| {
            let states = ledgers.into_iter().map(|id| Ok((id, bookie.store.index.ledger(id)?)));
            let kept = states.filter(|it: &io::Result<_>| {
                !matches!(it, Ok((_, crate::pb::LedgerState { deleted: true, .. })))
            });
            kept.map(|it| it.map(|(id, state)| (id, state.length))).collect()
        };
        self.look(look).await
    }

    /// Runs `work` off the async runtime. If it meets a damaged index, the bookie stops.
    async fn look<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (turn, bookie) = (self.shared.reads.clone().acquire_owned().await, self.clone());
        let watched = move || {
            // Held here, as the work goes on even if the caller gives up.
            let _turn = turn;
            work(&bookie).inspect_err(|error| {
                if bookie.shared.volume.condemn_index(error) {
                    let message = format!("{error}; the next start will rebuild the index");
                    _ = bookie.jobs.send(Job::Stop(io::Error::other(message)));
                }
            })
        };
        blocking(watched).await.map_err(storage_error)
    }

    /// Drops the last handle, and waits until RocksDB is closed, as it must be before the process
    /// destroys its globals.
    #[cfg(test)]
    pub(crate) async fn close(self) {
        let mut thread = self.failure.clone();
        drop(self);
        assert!(thread.changed().await.is_err());
    }
}

fn stopped(_: impl std::error::Error) -> io::Error {
    io::Error::other("the bookie has stopped")
}
