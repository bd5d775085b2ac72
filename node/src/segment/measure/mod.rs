//! Sizes and backlogs, which take reading the log. They are kept until something moves.

mod survey;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use geminga_proto::{Error, ErrorKind, Result};
use geminga_storage::LogView;
use tokio::sync::Mutex;

use super::Segment;
use super::chunks::{Chunks, EarlyChunks};
use super::cursor::Cursor;
use super::search::Ruler;
use super::subscription::Subscription;
use crate::records::summary::{Measures, Spare};
use survey::{Readings, Survey};

/// Beyond this many subscriptions, a closed segment's backlogs are counted anew on each request.
const MAX_SAVED_BACKLOGS: usize = 1000;

/// Locked while a measure is taken, so that callers who come together read nothing twice.
pub type LastMeasured = Arc<Mutex<(Option<Arc<Measured>>, Readings)>>;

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
        self.measure_by(Survey::new(ruler, early, &mut Readings::default())).await
    }

    async fn measure_by(self, mut survey: Survey<'_>) -> Result<Measured> {
        let mut backlogs = BTreeMap::new();
        for (name, (_, cursor)) in &self.cursors {
            backlogs.insert(name.clone(), survey.count_backlog(cursor).await?);
        }
        let oldest_unacked_time = match self.unacked_from < self.end {
            true => Some(survey.broker_time(self.unacked_from).await?),
            false => None,
        };
        let stored = survey.extent_before(self.stored_from).await?;
        let unacked = survey.extent_before(self.unacked_from).await?;
        let end = survey.extent_before(self.end).await?;
        let acked_bytes = match self.spare_end {
            Some(end) => Some(unacked.bytes - survey.extent_before(end - 1).await?.bytes),
            None => None,
        };
        survey.finish();
        Ok(Measured {
            storage_size: end.bytes - stored.bytes,
            backlog_size: end.message_bytes() - unacked.message_bytes(),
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
            let mut kept = kept.lock().await;
            let (last, readings) = &mut *kept;
            if let Some(measured) = last.clone().filter(|it| it.positions == positions) {
                return Ok(measured);
            }
            let survey = Survey::new(Ruler { log: &log, known }, &early, readings);
            Ok(last.insert(Arc::new(positions.measure_by(survey).await?)).clone())
        };
        measure.map(|outcome| outcome.map_err(trimmed_meanwhile)).boxed()
    }
}

/// An offset may be trimmed before it is read. Asking again starts from what the log has then.
pub fn trimmed_meanwhile(error: Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound => Error::unavailable(error.to_string()),
        _ => error,
    }
}
