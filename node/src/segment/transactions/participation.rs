//! The key by which a segment keeps the outcomes that it may need from being forgotten.
//!
//! It is written before the segment's first transaction, moved on now and then, and deleted once the
//! logs need no outcome. So no transaction costs its segments a write to the metadata.

use std::time::Duration;

use crate::segment::MetadataWrite;
use crate::segment::context::Context;
use crate::segment::pending::AfterWrite;

#[derive(Default)]
pub enum Participation {
    #[default]
    Absent,
    Registering,
    Registered {
        /// The local replica has it, so whatever that shows as open ends later.
        revision: u64,
        /// By the steady clock. `None` during a review.
        review_at: Option<Duration>,
    },
}

impl Participation {
    pub fn registered(cx: &Context, revision: u64) -> Self {
        let review_at = Some(cx.now.steady + cx.config.transactions.review_interval());
        Self::Registered { revision, review_at }
    }

    pub fn revision(&self) -> Option<u64> {
        match self {
            Self::Registered { revision, .. } => Some(*revision),
            _ => None,
        }
    }

    pub fn review_at(&self) -> Option<Duration> {
        match self {
            Self::Registered { review_at, .. } => *review_at,
            _ => None,
        }
    }

    pub fn register(&mut self, cx: &mut Context) {
        if matches!(self, Self::Absent) {
            *self = Self::Registering;
            cx.write_metadata(MetadataWrite::Participant(Some(0)), AfterWrite::Participating);
        }
    }

    /// Returns its revision, if a review is due.
    pub fn begin_review(&mut self, cx: &Context) -> Option<u64> {
        let Self::Registered { revision, review_at } = self else { return None };
        review_at.take_if(|at| *at <= cx.now.steady).map(|_| *revision)
    }

    /// With `None`, it needs no outcome.
    pub fn finish_review(&mut self, cx: &mut Context, needs_outcomes_after: Option<u64>) {
        let then = match needs_outcomes_after {
            Some(_) => AfterWrite::Participating,
            None => {
                *self = Self::Absent;
                AfterWrite::Nothing
            }
        };
        cx.write_metadata(MetadataWrite::Participant(needs_outcomes_after), then);
    }
}
