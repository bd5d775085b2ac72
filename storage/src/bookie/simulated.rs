//! The real bookie on a disk in memory, for simulated clusters.

use std::future::poll_fn;
use std::io;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use geminga_raft::Ballast;
use parking_lot::Mutex;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::sync::watch;

use super::fakes::Machine;
use super::group_writer::GroupWriter;
use super::volume::Volume;
use super::{Bookie, DiskUsage, Job};

/// Small, so that files are ended and compacted.
const FILE_BYTES: u64 = 64 << 10;
const TOTAL_BYTES: u64 = 1 << 30;

/// Outlasts the bookies that are started on it.
#[derive(Clone, Default)]
pub struct SimulatedDisk {
    machine: Machine,
    usage: Arc<watch::Sender<DiskUsage>>,
    sync_time: Arc<Mutex<Duration>>,
}

impl SimulatedDisk {
    /// Replays the journal, as after kill -9, and serves on the current runtime.
    pub fn start_bookie(&self) -> io::Result<Bookie> {
        self.machine.kill();
        self.mend_sectors();
        let committer = self.machine.boot(FILE_BYTES)?;
        let (writer, sync_time) = (Arc::<Mutex<Writer>>::default(), self.sync_time.clone());
        let volume = SimulatedVolume { usage: self.usage.clone(), writer: Arc::downgrade(&writer) };
        let (bookie, groups) = Bookie::new(Box::new(volume), self.machine.store(), committer);
        writer.lock().groups = Some(groups);
        tokio::spawn(async move {
            while poll_fn(|cx| writer.lock().poll_job(cx)).await {
                let pause = *sync_time.lock();
                tokio::time::sleep(pause).await;
                writer.lock().commit_queued();
            }
        });
        Ok(bookie)
    }

    pub fn set_sync_time(&self, time: Duration) {
        *self.sync_time.lock() = time;
    }

    /// A full disk is down to its reserve, which acks and fences may still use.
    pub fn set_full(&self, is_full: bool) {
        let free_bytes = if is_full { Ballast::BYTES / 2 } else { TOTAL_BYTES };
        self.usage.send_replace(DiskUsage { free_bytes, total_bytes: TOTAL_BYTES, is_full });
    }

    /// The next write reaches the page cache and its sync fails, which stops the bookie.
    pub fn fail_syncs(&self) {
        self.machine.disk.0.lock().is_dying = true;
    }

    /// Makes the sectors that hold `text` unreadable, until they are mended or the node restarts.
    pub fn spoil_sectors_with(&self, text: &[u8]) {
        for file in self.machine.disk.0.lock().files.values_mut() {
            let found = file.written.windows(text.len()).rposition(|bytes| bytes == text);
            file.bad_sector = found.or(file.bad_sector);
        }
    }

    pub fn mend_sectors(&self) {
        self.machine.disk.0.lock().files.values_mut().for_each(|file| file.bad_sector = None);
    }

    /// Loses or tears whatever was not synced.
    pub fn lose_power(&self, seed: u64) {
        self.machine.lose_power(&mut StdRng::seed_from_u64(seed));
    }
}

/// In place of the bookie's thread.
#[derive(Default)]
struct Writer {
    /// `None` once the bookie has stopped.
    groups: Option<GroupWriter>,
    first: Option<Job>,
}

impl Writer {
    /// Gives false once no job can come.
    fn poll_job(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        if let Some(groups) = &mut self.groups {
            self.first = ready!(groups.queue.poll_recv(cx));
        }
        Poll::Ready(self.first.is_some())
    }

    fn commit_queued(&mut self) {
        while let Some(groups) = &mut self.groups
            && let Some(first) = self.first.take().or_else(|| groups.queue.try_recv().ok())
        {
            if !groups.take_group(first) {
                self.groups = None;
            }
        }
    }
}

struct SimulatedVolume {
    usage: Arc<watch::Sender<DiskUsage>>,
    writer: Weak<Mutex<Writer>>,
}

impl Volume for SimulatedVolume {
    fn before_waiting(&self) {
        self.writer.upgrade().inspect(|writer| writer.lock().commit_queued());
    }

    fn usage(&self) -> &watch::Sender<DiskUsage> {
        &self.usage
    }

    fn measure(&self) -> io::Result<DiskUsage> {
        Ok(*self.usage.borrow())
    }

    fn tend(&self) -> io::Result<()> {
        Ok(())
    }

    fn ballast(&self) -> Option<&Ballast> {
        None
    }

    fn was_salvaged(&self) -> bool {
        false
    }

    fn forget_salvage(&self) -> io::Result<()> {
        Ok(())
    }

    fn condemn_index(&self, _: &io::Error) -> bool {
        false
    }
}
