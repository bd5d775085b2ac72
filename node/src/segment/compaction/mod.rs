//! Compaction: a third log that keeps, below a horizon, only each key's latest message.
//!
//! Entries are copied untouched, with their offsets, so ids and acks mean the same in both logs.
//! Of a batch, a bitmap says which messages are kept. A run appends its copy to the log, commits
//! one record that names it, and deletes the rest of the log.

mod copier;
mod copy;
mod deletions;
mod latest;
mod run;
mod sieve;

use std::sync::Arc;

use geminga_proto::{Error, Result, build, v1};
use tokio_util::task::AbortOnDropHandle;

pub use copy::Compacted;

use super::{Segment, SegmentHandle};
use run::{Run, Source};

#[derive(Default)]
pub struct Compaction {
    pub current: Option<Arc<Compacted>>,
    /// Where the run in progress reads the data log from.
    running_from: Option<u64>,
    last_error: Option<Error>,
}

impl Compaction {
    pub fn new(current: Option<Compacted>) -> Self {
        Self { current: current.map(Arc::new), ..Self::default() }
    }

    pub fn is_running(&self) -> bool {
        self.running_from.is_some()
    }

    /// Once a topic is compacted, what has not been yet must stay for the next run.
    pub fn needed_from(&self) -> Option<u64> {
        self.running_from.or(self.current.as_ref().map(|compacted| compacted.horizon))
    }
}

impl SegmentHandle {
    /// Starts a run, unless one is in progress.
    pub async fn compact(&self) -> Result<()> {
        self.query(|segment| {
            segment
                .require_storage()
                .and(segment.require_room())
                .map(|()| segment.start_compaction())
        })
        .await
    }

    pub async fn compaction_status(&self) -> Result<v1::CompactionStatus> {
        self.look(|segment| {
            let status = match &segment.compaction {
                Compaction { running_from: Some(_), .. } => "RUNNING",
                Compaction { last_error: Some(_), .. } => "ERROR",
                Compaction { current: Some(_), .. } => "SUCCESS",
                _ => "NOT_RUN",
            };
            let last_error =
                segment.compaction.last_error.as_ref().map(Error::to_string).unwrap_or_default();
            build!(v1::CompactionStatus { status: status.to_owned(), last_error })
        })
        .await
    }
}

impl Segment {
    fn start_compaction(&mut self) {
        if self.compaction.is_running() {
            return;
        }
        let data = self.data.log.view().clone();
        (self.compaction.running_from, self.compaction.last_error) = (Some(data.start()), None);
        let (early, previous) = (self.chunks.early.clone(), self.compaction.current.clone());
        let run = Run {
            broker: self.broker.clone(),
            key: self.key.clone(),
            guard: self.guard.clone(),
            source: Arc::new(Source { data, early, previous }),
            deletions: self.plan_deletions(),
        };
        self.in_background(
            AbortOnDropHandle::new(tokio::spawn(run.finish())),
            |segment, outcome| {
                segment.compaction.running_from = None;
                match outcome.unwrap_or_else(|error| Err(Error::internal(error.to_string()))) {
                    Ok(Ok(compacted)) => segment.compaction.current = Some(Arc::new(compacted)),
                    // A reload finds whichever copy is current.
                    Ok(Err(error)) => segment.fail(error),
                    Err(error) => segment.compaction.last_error = Some(error),
                }
                segment.dispatch_all();
            },
        );
    }
}
