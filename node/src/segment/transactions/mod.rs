//! A segment's side of transactions. One record in the metadata decides each, and the segment only
//! follows that: whatever it has stored under an id has that record's outcome, whenever it came.
//!
//! An outcome is applied at once, and stored when the state log is next written. A load that finds
//! sends or acks without one reads the record again.

mod counted;
mod known;
mod lines;
mod participation;
mod report;
mod sends;

use std::time::Duration;

use geminga_proto::{Result, TransactionId};

pub use counted::Counted;
pub use known::Known;
pub use sends::Sends;

use super::context::Context;
use super::pending::{AfterData, AfterState};
use super::producers::Producers;
use super::subscriptions::Subscriptions;
use super::{CatchUp, ClientId, Effect, Input};
use crate::model::transaction::{Standing, Status};
use known::{Met, Phase};
use lines::Lines;
use participation::Participation;

#[derive(Default)]
pub struct Transactions {
    pub known: Known,
    lines: Lines,
    /// How many of those that the load found have yet to be read.
    restoring: usize,
    /// Of those that have sent or acked here, since the load.
    committed: u64,
    aborted: u64,
}

/// What a review found that the logs would need, once all that was settled by then is stored.
#[derive(Clone, Copy)]
pub struct Review {
    needs_outcomes_after: u64,
    had_none: bool,
}

impl Transactions {
    /// `stored` is what its participant's key says, and `revision` that of the load.
    pub fn restored(
        cx: &Context,
        subscriptions: &Subscriptions,
        stored: Option<u64>,
        revision: u64,
    ) -> Self {
        let mut known = Known::default();
        let acks = subscriptions.iter().flat_map(|(name, it)| {
            it.pending.transactions().map(move |(id, items)| (id, items, Some(name.clone())))
        });
        let sends = cx.data.sends.transactions().map(|(id, items)| (id, items, None));
        for (id, items, subscription) in acks.chain(sends) {
            let met = known.by_id.entry(id).or_insert_with(|| Met::new(stored));
            met.items += items as u64;
            met.subscriptions.extend(subscription);
            known.items += items as u64;
        }
        if stored.is_some() {
            known.participation = Participation::registered(cx, revision);
        }
        Self { restoring: known.by_id.len(), known, ..Self::default() }
    }

    pub fn start(&self, cx: &mut Context) {
        self.known.by_id.keys().for_each(|&id| cx.emit(Effect::ReadTransaction(id)));
    }

    /// Requests wait for that, so that none meets a transaction which ended before the load.
    pub fn is_restoring(&self) -> bool {
        self.restoring > 0
    }

    pub fn is_participant(&self) -> bool {
        !matches!(self.known.participation, Participation::Absent)
    }

    pub fn has_unsettled(&self, cx: &Context) -> bool {
        !self.lines.is_empty()
            || !cx.data.sends.undecided.is_empty()
            || self.known.by_id.values().any(|met| !met.is_over())
    }

    pub fn open(&self) -> impl Iterator<Item = TransactionId> {
        let open = self.known.by_id.iter().filter(|(_, met)| matches!(met.phase, Phase::Open(_)));
        open.map(|(&id, _)| id)
    }

    /// Returns the input, unless it has to wait.
    pub fn admit(&mut self, cx: &mut Context, input: Input) -> Option<Input> {
        match input.client() {
            Some(client) if !self.known.is_ready_for(cx, &input) || self.lines.has(client) => {
                self.lines.push(client, input);
                None
            }
            _ => Some(input),
        }
    }

    pub fn waiting_clients(&self) -> Vec<ClientId> {
        self.lines.clients()
    }

    pub fn next_ready(&mut self, cx: &mut Context, client: ClientId) -> Option<Input> {
        self.lines.pop_if(client, |input| self.known.is_ready_for(cx, input))
    }

    /// For an ack that met a transaction which this replica may not know to have ended.
    pub fn retry_once_caught_up(&mut self, cx: &mut Context, client: ClientId, input: Input) {
        self.lines.put_back(client, input);
        cx.emit(Effect::CatchUp(CatchUp::Consumer(client)));
    }

    pub fn on_caught_up(&mut self, client: ClientId) {
        self.lines.on_caught_up(client);
    }

    pub fn on_participating(&mut self, cx: &mut Context, revision: u64) {
        self.known.participation = Participation::registered(cx, revision);
        for (&id, met) in &mut self.known.by_id {
            if matches!(met.phase, Phase::AwaitsRegistration) {
                (met.phase, met.ends_after) = (Phase::Reading, Some(revision));
                cx.emit(Effect::ReadTransaction(id));
            }
        }
    }

    pub fn on_news(
        &mut self,
        cx: &mut Context,
        producers: &mut Producers,
        subscriptions: &mut Subscriptions,
        id: TransactionId,
        news: Result<Option<Standing>>,
    ) {
        let Known { by_id, participation, items, .. } = &mut self.known;
        let Some(met) = by_id.get_mut(&id).filter(|met| !met.is_over()) else { return };
        let is_restored = met.items > 0 && !matches!(met.phase, Phase::Open(_));
        met.phase = match news {
            Err(error) if met.items > 0 => return cx.emit(Effect::Fail(error)),
            Err(error) => Phase::Unreadable(error),
            Ok(Some(standing)) if standing.is_open() && met.ends_after.is_some() => {
                cx.emit(Effect::AwaitOutcome(id));
                Phase::Open(standing)
            }
            Ok(Some(standing)) if standing.is_open() => {
                met.ends_after = participation.revision();
                participation.register(cx);
                match met.ends_after {
                    Some(_) => cx.emit(Effect::ReadTransaction(id)),
                    None => met.phase = Phase::AwaitsRegistration,
                }
                return;
            }
            Ok(outcome) => Phase::Ended(outcome),
        };
        self.restoring -= usize::from(is_restored);
        let Phase::Ended(outcome) = &met.phase else { return };
        let had = std::mem::take(&mut met.items);
        if had == 0 {
            return;
        }
        *items -= had;
        if outcome.is_none() {
            cx.emit(Effect::OutcomeLost(id));
        }
        let is_committed = outcome.as_ref().is_some_and(|it| it.status == Status::Committed);
        *(if is_committed { &mut self.committed } else { &mut self.aborted }) += 1;
        for name in std::mem::take(&mut met.subscriptions) {
            subscriptions.settle(cx, &name, id, is_committed);
        }
        match cx.data.sends.span_of(id).map(|span| span.end <= producers.confirmed().entries) {
            Some(true) => settle_sends(cx, producers, subscriptions, id, is_committed),
            Some(false) => cx.after_data(AfterData::SettleSends { id, is_committed }),
            None => {}
        }
    }

    /// Forgets what is over. Returns when it is next due, by the steady clock.
    pub fn keep_house(&mut self, cx: &mut Context, producers: &mut Producers) -> Option<Duration> {
        let Known { by_id, participation, has_met_any, .. } = &mut self.known;
        by_id.retain(|&id, met| !met.is_over() || cx.data.sends.span_of(id).is_some());
        cx.data.sends.aborted.forget_below(cx.data.index.stored_from());
        if let Some(revision) = participation.begin_review(cx) {
            let each = by_id.values().filter_map(|met| met.ends_after);
            let review = Review {
                needs_outcomes_after: each.fold(revision, u64::min),
                had_none: by_id.is_empty(),
            };
            *has_met_any = false;
            producers.save(cx);
            cx.after_state(AfterState::Reviewed(review));
        }
        participation.review_at()
    }

    pub fn on_reviewed(&mut self, cx: &mut Context, review: Review) {
        let is_needed = !review.had_none || self.known.has_met_any;
        self.known
            .participation
            .finish_review(cx, is_needed.then_some(review.needs_outcomes_after));
    }

    /// So that the next attempt reads it anew.
    pub fn forget_if_unreadable(&mut self, id: TransactionId) {
        if self.known.by_id.get(&id).is_some_and(|met| matches!(met.phase, Phase::Unreadable(_))) {
            self.known.by_id.remove(&id);
        }
    }
}

pub fn settle_sends(
    cx: &mut Context,
    producers: &mut Producers,
    subscriptions: &mut Subscriptions,
    id: TransactionId,
    is_committed: bool,
) {
    producers.adopt_sequences(cx.data.sends.settle(id, is_committed));
    subscriptions.note_all_drained(cx);
    subscriptions.dispatch_all();
}
