//! Sizes and backlogs, which take reading the log. They are kept until something moves.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use geminga_proto::{Error, Result};
use geminga_storage::LogView;
use parking_lot::Mutex;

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
    start: u64,
    end: u64,
    /// The first offset that compaction has yet to copy.
    uncompacted: Option<u64>,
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
    pub fn new(
        log: &LogView,
        subscriptions: &HashMap<Arc<str>, Subscription>,
        uncompacted: Option<u64>,
    ) -> Self {
        let cursors =
            subscriptions.iter().map(|(name, it)| (name.clone(), (it.id(), it.cursor.clone())));
        Self { start: log.start(), end: log.end(), uncompacted, cursors: cursors.collect() }
    }

    pub async fn measure(self, ruler: Ruler<'_>) -> Result<Measured> {
        let log = ruler.log;
        let mut backlogs = BTreeMap::new();
        for (name, (_, cursor)) in &self.cursors {
            backlogs.insert(name.clone(), ruler.count_backlog(cursor).await?);
        }
        let durable = self.cursors.values().filter(|(id, _)| id.is_some());
        let unacked_from =
            durable.map(|(_, cursor)| cursor.floor()).fold(self.end, u64::min).max(self.start);
        let oldest_unacked_time = match unacked_from < self.end {
            true => Some(envelope::unwrap(&log.read_one(unacked_from).await?)?.0.broker_time),
            false => None,
        };
        let needed_from = unacked_from.min(self.uncompacted.unwrap_or(u64::MAX));
        let acked_bytes = match log.ledgers().next().map(|(_, offsets)| offsets) {
            Some(first) if !first.is_empty() && first.end <= needed_from => {
                Some(ruler.bytes_between(first.end - 1, unacked_from).await?)
            }
            _ => None,
        };
        Ok(Measured {
            storage_size: ruler.bytes_between(self.start, self.end).await?,
            backlog_size: ruler.bytes_between(unacked_from, self.end).await?,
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
        let spare = self.acked_bytes.zip(log.first_close_time());
        Measures {
            storage_size: self.storage_size,
            backlog_size: self.backlog_size,
            backlogs: cursors
                .filter_map(|(name, (id, _))| Some(((*id)?, self.backlogs[name])))
                .collect(),
            oldest_unacked_time: self.oldest_unacked_time,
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
        let positions = Positions::new(&log, &self.subscriptions, self.compaction.needed_from());
        let measure = async move {
            last_publish.time(&log).await?;
            if let Some(measured) = kept.lock().clone().filter(|it| it.positions == positions) {
                return Ok(measured);
            }
            let measured = Arc::new(positions.measure(Ruler { log: &log, known }).await?);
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
