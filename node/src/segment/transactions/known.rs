//! The transactions that a segment has met, and what it knows of each.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use geminga_proto::{Error, ErrorKind, Result, TransactionId};

use super::participation::Participation;
use crate::model::transaction::{Standing, unknown};
use crate::quota;
use crate::segment::context::Context;
use crate::segment::{Effect, Input};

/// With those that have ended within the last second.
const MAX_KNOWN: usize = 200_000;
/// A segment may hold this many sends and acks, however many the node's others do.
const ASSURED_ITEMS: u64 = 1000;

pub enum Phase {
    Reading,
    /// It is open, but must be found so again once the segment is a participant.
    AwaitsRegistration,
    Open(Standing),
    /// `None` if the metadata knows nothing of it.
    Ended(Option<Standing>),
    Unreadable(Error),
}

pub struct Met {
    pub phase: Phase,
    /// It ends after this revision, if it was read while the segment was a participant.
    pub ends_after: Option<u64>,
    /// Its sends and acks here.
    pub items: u64,
    /// Where those acks are.
    pub subscriptions: BTreeSet<Arc<str>>,
}

#[derive(Default)]
pub struct Known {
    pub by_id: BTreeMap<TransactionId, Met>,
    pub participation: Participation,
    /// Of all that have not ended.
    pub items: u64,
    /// Since a review of the participation began.
    pub has_met_any: bool,
}

impl Met {
    pub fn new(ends_after: Option<u64>) -> Self {
        Self { phase: Phase::Reading, ends_after, items: 0, subscriptions: BTreeSet::new() }
    }

    pub fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Ended(_) | Phase::Unreadable(_))
    }
}

impl Known {
    /// Has the input's transactions read, if need be. Returns whether they all have been.
    pub fn is_ready_for(&mut self, cx: &mut Context, input: &Input) -> bool {
        let mut is_ready = true;
        for id in input.transactions() {
            if !self.by_id.contains_key(&id) && self.by_id.len() < MAX_KNOWN && !cx.is_volatile() {
                self.by_id.insert(id, Met::new(self.participation.revision()));
                self.has_met_any = true;
                cx.emit(Effect::ReadTransaction(id));
            }
            let phase = self.by_id.get(&id).map(|met| &met.phase);
            is_ready &= !matches!(phase, Some(Phase::Reading | Phase::AwaitsRegistration));
        }
        is_ready
    }

    /// Whether the role may send or ack in the transaction.
    pub fn check(&self, cx: &Context, id: TransactionId, role: Option<&str>) -> Result<()> {
        match self.by_id.get(&id).map(|met| &met.phase) {
            _ if cx.is_volatile() => {
                Err(Error::unsupported("a non-persistent topic takes no part in transactions"))
            }
            Some(Phase::Open(standing) | Phase::Ended(Some(standing))) => {
                standing.require_role(id, role).and_then(|()| standing.require_open(id))
            }
            Some(Phase::Ended(None)) => Err(unknown(id, ErrorKind::InvalidArgument)),
            Some(Phase::Unreadable(error)) => Err(error.clone()),
            _ => Err(Error::unavailable(format!(
                "the topic has its limit of {MAX_KNOWN} transactions"
            ))),
        }
    }

    /// Counts sends, or a subscription's acks, against the limits on a transaction's size.
    pub fn charge(
        &mut self,
        cx: &Context,
        id: TransactionId,
        items: u64,
        acked_on: Option<&Arc<str>>,
    ) -> Result<()> {
        let most = cx.config.transactions.max_entries;
        let Some(met) = self.by_id.get_mut(&id).filter(|met| met.items + items <= most) else {
            return Err(Error::invalid(format!(
                "a transaction may send and ack at most {most} entries on one topic or partition (transactions.max_entries)"
            )));
        };
        if cx.room.is_short_for_transactions && self.items + items > ASSURED_ITEMS {
            return Err(Error::invalid(format!(
                "the node's open transactions hold all the sends and acks that they may ({}); make them smaller",
                quota::SETTING
            )));
        }
        met.items += items;
        met.subscriptions.extend(acked_on.cloned());
        self.items += items;
        Ok(())
    }
}
