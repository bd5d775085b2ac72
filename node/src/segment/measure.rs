//! Sizes and backlogs, which take reading the log. They are kept until something moves.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use geminga_proto::{Error, Result};
use geminga_storage::LogView;
use parking_lot::Mutex;

use super::chunks::{Chunks, EarlyChunks};
use super::cursor::Cursor;

use super::search::Ruler;
use super::subscription::Subscription;
use super::{Segment, envelope};
use crate::records::summary::{Measures, Spare};

/// Beyond this many subscriptions, a closed segment's backlogs are counted anew on each request.
const MAX_SAVED_BACKLOGS: usize = 1000;

pub type LastMeasured = Arc<Mutex<Option<Arc<Measured>>>>;

/// All that the measures depend on.
#[derive(Default, PartialEq)]
pub struct Positions {
    stored_from: u64,
    end: u64,
    /// The first message that a durable subscription has not acked.
    unacked_from: u64,
    /// The end of the ledger that [`Spare`] describes.
    spare_end: Option<u64>,
    open_since: Option<u64>,
    /// With the id of each that is durable.
    cursors: BTreeMap<Arc<str>, (Option<u64>, Cursor)>,
}

#[derive(Default)]
pub struct Measured {
    positions: Positions,
    pub storage_size: u64,
    pub backlog_size: u64,
    /// Messages, by subscription.
    pub backlogs: BTreeMap<Arc<str>, u64>,
    oldest_unacked_time: Option<u64>,
    /// See [`Spare`].
    acked_bytes: Option<u64>,
}

impl Positions {
    /// `uncompacted` is the first offset that compaction has yet to copy.
    pub fn new(
        log: &LogView,
        subscriptions: &HashMap<Arc<str>, Subscription>,
        chunks: &Chunks,
        uncompacted: Option<u64>,
    ) -> Self {
        let cursors =
            subscriptions.iter().map(|(name, it)| (name.clone(), (it.id(), it.cursor.clone())));
        let floors =
            subscriptions.values().filter(|it| it.id().is_some()).map(|it| it.cursor.floor());
        let floor = floors.fold(log.end(), u64::min);
        let unacked_from = chunks.early.skip(floor.max(log.start())..log.end());
        let mut ends = log.ledgers().map(|(_, offsets)| offsets.end).peekable();
        let first_end = ends.peek().copied().filter(|&end| {
            end > log.stored_from() && chunks.open_from().is_none_or(|open| end <= open)
        });
        let spare_end = first_end
            .map(|end| chunks.clear_of(end))
            .and_then(|clear| ends.find(|&end| end >= clear));
        Self {
            stored_from: log.stored_from(),
            end: log.end(),
            unacked_from,

            spare_end: spare_end.filter(|&end| end <= floor.min(uncompacted.unwrap_or(u64::MAX))),
            open_since: chunks.open_since(),
            cursors: cursors.collect(),
        }
    }

    pub async fn measure(self, ruler: Ruler<'_>, early: &EarlyChunks) -> Result<Measured> {
        let log = ruler.log;
        let mut backlogs = BTreeMap::new();
        for (name, (_, cursor)) in &self.cursors {
            backlogs.insert(name.clone(), ruler.count_backlog(cursor, early).await?);
        }
        let unacked_from = self.unacked_from;
        let oldest_unacked_time = match unacked_from < self.end {
            true => Some(envelope::unwrap(&log.read_one(unacked_from).await?)?.0.broker_time),
            false => None,
        };
        let acked_bytes = match self.spare_end {
            Some(end) => Some(ruler.bytes_between(end - 1, unacked_from).await?),
            None => None,
        };
        Ok(Measured {
            storage_size: ruler.bytes_between(self.stored_from, self.end).await?,
            backlog_size: ruler.message_bytes_from(unacked_from).await?,
            positions: self,
            backlogs,
            oldest_unacked_time,
            acked_bytes,
        })
    }
}

impl Measured {
    /// `log` has been closed since.
    pub fn to_record(&self, log: &LogView) -> Measures {
        let cursors =
            self.positions.cursors.iter().filter(|_| self.backlogs.len() <= MAX_SAVED_BACKLOGS);
        let spare =
            self.acked_bytes.zip(self.positions.spare_end.and_then(|end| log.close_time(end - 1)));
        Measures {
            storage_size: self.storage_size,
            backlog_size: self.backlog_size,
            backlogs: cursors
                .filter_map(|(name, (id, _))| Some(((*id)?, self.backlogs[name])))
                .collect(),
            oldest_unacked_time: self.oldest_unacked_time,
            open_since: self.positions.open_since,
            spare: spare.map(|(acked_bytes, close_time)| Spare { close_time, acked_bytes }),
        }
    }
}

impl Segment {
    /// Measures the segment as it is now, and recovers its last publish time.
    pub(super) fn measure(&self) -> BoxFuture<'static, Result<Arc<Measured>>> {
        let (log, known) = (self.data.log.view().clone(), self.marks.covered);
        let (last_publish, kept) = (self.last_publish.clone(), self.last_measured.clone());
        if self.is_volatile {
            return std::future::ready(Ok(Arc::default())).boxed();
        }
        let positions =
            Positions::new(&log, &self.subscriptions, &self.chunks, self.compaction.needed_from());
        let early = self.chunks.early.clone();
        let measure = async move {
            last_publish.time(&log).await?;
            if let Some(measured) = kept.lock().clone().filter(|it| it.positions == positions) {
                return Ok(measured);
            }
            let measured = Arc::new(positions.measure(Ruler { log: &log, known }, &early).await?);
            *kept.lock() = Some(measured.clone());
            Ok(measured)
        };
        measure.map(|outcome| outcome.map_err(trimmed_meanwhile)).boxed()
    }
}

/// Retention may delete what a view still lists. Asking again gives a fresh view.
pub fn trimmed_meanwhile(error: Error) -> Error {
    Error::unavailable(error.to_string())
}
