//! This node's ledger storage: payloads written once to journal files, and an index in RocksDB.

pub(crate) mod committer;
mod compaction;
pub(crate) mod disk;
#[cfg(any(test, fuzzing))]
pub(crate) mod fakes;
mod fences;
mod format;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub(crate) mod index;
mod journal;
mod opening;
mod request;
mod rocks_index;
mod space;
pub(crate) mod store;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use geminga_proto::{Error, ErrorKind, Result};
use geminga_raft::{DataDir, StallWatch, blocking};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};

pub(crate) use request::{Op, Refusal, Reply, Request};
pub use space::{DiskUsage, make_room_to_start};
pub(crate) use store::Checked;

use crate::LedgerId;
use committer::Committer;
use opening::storage_error;
use space::Space;
use store::{Store, is_unreadable};

/// A file is a sixteenth of the disk within these bounds, so that the reserve can hold its copy.
const FILE_BYTES: Range<u64> = 4 << 20..128 << 20;
/// A group stops growing here, which bounds the write buffer and the wait for one sync.
const GROUP_BYTES: usize = 8 << 20;
const BYTES_BETWEEN_MEASURES: usize = 1 << 20;
const CONCURRENT_READS: usize = 16;
/// Further damaged ledgers are left to the next read or scrub.
const MAX_SUSPECTS: usize = 10_000;

#[derive(Clone, Copy)]
pub(crate) enum Sender {
    ThisNode,
    Peer,
}

enum Job {
    /// The permit is the request's share of its sender's budget, which is what bounds the queue.
    Write(Sender, Request, oneshot::Sender<Reply>, Option<OwnedSemaphorePermit>),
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
    dir: Arc<DataDir>,
    space: Space,
    syncs: StallWatch,
    reads: Arc<Semaphore>,
    /// Damage may have taken entries or fences of the ledgers up to this one.
    doubts_up_to: AtomicU64,
    /// Ledgers in which a read has met damage.
    suspects: watch::Sender<BTreeSet<LedgerId>>,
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
        let (syncs, doubts_up_to, suspects) = Default::default();
        let reads = Arc::new(Semaphore::new(CONCURRENT_READS));
        let shared = Arc::new(Shared { dir, space, syncs, reads, doubts_up_to, suspects });
        let (jobs, queue) = mpsc::unbounded_channel();
        let (report, failure) = watch::channel(None);
        let bookie = Self { store, jobs, failure, shared: shared.clone() };
        std::thread::Builder::new().name("bookie".into()).spawn(move || {
            // No retry: a later sync could succeed although the kernel has dropped these pages.
            if let Err(error) = commit_jobs(committer, queue, &shared) {
                opening::condemn_index(&shared.dir, &error);
                report.send_replace(Some(storage_error(error).context("the bookie has stopped")));
            }
        })?;
        Ok(bookie)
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
        *self.shared.space.usage.borrow()
    }

    /// Wakes when the disk fills, or has room again.
    pub(crate) fn watch_fullness(&self) -> watch::Receiver<DiskUsage> {
        self.shared.space.usage.subscribe()
    }

    pub(crate) async fn tend_space(&self) -> Result<()> {
        let shared = self.shared.clone();
        blocking(move || shared.space.tend()).await.map_err(storage_error)
    }

    /// Whether it was salvaged, and [`Self::forget_salvage`] has not been called since.
    pub(crate) async fn was_salvaged(&self) -> bool {
        let marker = opening::salvage_marker(&self.shared.dir);
        blocking(move || marker.exists()).await
    }

    pub(crate) async fn forget_salvage(&self) -> Result<()> {
        let marker = opening::salvage_marker(&self.shared.dir);
        tokio::fs::remove_file(marker).await.map_err(storage_error)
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

    /// Queues a request at once. One sender's requests are carried out in the order queued.
    pub(crate) fn submit(
        &self,
        from: Sender,
        request: Request,
        permit: Option<OwnedSemaphorePermit>,
    ) -> oneshot::Receiver<Reply> {
        let (sender, reply) = oneshot::channel();
        if matches!(request.op, Op::Add { .. } | Op::Fence) && self.doubts(request.ledger) {
            _ = sender.send(Err(Refusal::Unreachable));
        } else {
            _ = self.jobs.send(Job::Write(from, request, sender, permit));
        }
        reply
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
                if opening::condemn_index(&bookie.shared.dir, error) {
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

fn stopped(_: oneshot::error::RecvError) -> io::Error {
    io::Error::other("the bookie has stopped")
}

/// Group commit without a timer: whatever queued during one sync shares the next.
fn commit_jobs(
    mut committer: Committer,
    mut queue: mpsc::UnboundedReceiver<Job>,
    shared: &Shared,
) -> io::Result<()> {
    let mut unmeasured = 0;
    while let Some(first) = queue.blocking_recv() {
        let (mut requests, mut waiters): ([Vec<_>; 2], [Vec<_>; 2]) = Default::default();
        let mut bytes = 0;
        let mut next = Some(first);
        while let Some(job) = next {
            match job {
                Job::Write(from, request, reply, permit) => {
                    bytes += request.weight();
                    requests[from as usize].push(request);
                    waiters[from as usize].push((reply, permit));
                }
                Job::Roll(done) => _ = done.send(shared.syncs.during(|| committer.roll())?),
                Job::RaiseFloor(floor, done) => _ = done.send(committer.raise_floor(floor)?),
                Job::Stop(cause) => return Err(cause),
            }
            next = (bytes < GROUP_BYTES).then(|| queue.try_recv().ok()).flatten();
        }
        let started = Instant::now();
        let replies = shared.syncs.during(|| commit(&mut committer, &requests, &shared.space))?;
        metrics::histogram!("geminga_bookie_commit_seconds").record(started.elapsed());
        // Before the answers, since they let producers send more.
        unmeasured += bytes;
        if unmeasured >= BYTES_BETWEEN_MEASURES {
            unmeasured = 0;
            shared.space.measure()?;
        }
        for ((waiter, _permit), reply) in waiters.into_iter().flatten().zip(replies) {
            _ = waiter.send(reply);
        }
    }
    Ok(())
}

/// A group that does not fit is judged anew, against the space that the ballast gives.
fn commit(
    committer: &mut Committer,
    [own, copies]: &[Vec<Request>; 2],
    space: &Space,
) -> io::Result<Vec<Reply>> {
    let mut is_short = space.usage.borrow().is_full;
    // Only a group that left no trace is tried again. Other failures pass as the inner result.
    space.ballast.until_it_fits(|| {
        let room = if is_short { space.measure()?.room() } else { u64::MAX };
        is_short = true;
        let outcome = committer.commit_both(own.iter().cloned(), copies.iter().cloned(), room);
        outcome.transpose().ok_or(io::ErrorKind::StorageFull.into())
    })?
}
