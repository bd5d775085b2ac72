//! What an attaching producer is told of its name's earlier messages.
//!
//! It drops every message that the sequence id which it is told covers. So it is told an id only
//! on proof that those messages are stored, and an id that it is not told must never come back.

use std::sync::Arc;

use geminga_proto::{Error, Result, TransactionId};

use super::{LastSequence, ProducerOptions, Producers, Receipt, Route};
use crate::model::Now;
use crate::model::records::KeyHash;
use crate::segment::context::Context;
use crate::segment::pending::AfterState;
use crate::segment::{Answer, CatchUp, ClientId, Effect, Ticket, View};

/// What a producer knew when its last attachment broke.
#[derive(Clone, Copy, Debug)]
pub struct Resume {
    /// The lowest sequence id without a receipt.
    pub sequence_id: u64,
    pub log_end: u64,
}

#[derive(Debug)]
pub struct Attached {
    /// Then the producer is not attached after all.
    pub is_sealed: bool,
    pub last_sequence_id: Option<u64>,
    /// The receipts that it never got. A [`ReceiptSearch`] finds them.
    pub missed: Vec<Receipt>,
    pub outcome_unknown: bool,
    pub log_end: u64,
    /// Every producer is told it, Shared ones too, and shows it when it reconnects.
    pub topic_epoch: Option<u64>,
    /// Of a sealed segment: the chunked messages that it has only the start of, whatever their ids.
    pub incomplete: Vec<u64>,
    /// Of the same: the name's last sequence id in each open transaction, which counts only within that.
    pub undecided: Vec<(TransactionId, u64)>,
}

/// Reading back from a producer's last entry finds where its unreceipted ones were stored.
#[derive(Debug)]
pub struct ReceiptSearch {
    pub view: View<'static>,
    pub instance: u64,
    pub last_offset: u64,
    pub resume: Resume,
}

/// A producer that has access, and has yet to be answered.
#[derive(Debug)]
pub struct Admitted {
    pub(super) ticket: Ticket,
    pub(super) id: ClientId,
    pub(super) name: Arc<str>,
}

pub fn detached() -> Error {
    Error::unavailable("the producer is detached")
}

impl ProducerOptions {
    /// In Pulsar's protocol a named producer has no instance. One that has been attached before
    /// shows it by the topic epoch that it was told; its attempts count refusals too.
    fn has_sent(&self, last: LastSequence) -> bool {
        let is_reconnecting = self.client.is_legacy && self.topic_epoch.is_some();
        let may_be_pulsars = matches!(last.route.key_hash, KeyHash::ClientsOwn | KeyHash::Unknown);
        last.instance == self.attachment.instance || (is_reconnecting && may_be_pulsars)
    }
}

impl Producers {
    /// Forgets the names that have been idle for too long.
    pub fn expire_names(&mut self, cx: &mut Context) {
        let used_before = cx.now.ago(cx.config.producer_expiry);
        let idle = self.table.idle(used_before, |name| self.attached.contains_key(name));
        if !idle.is_empty() {
            self.forget_names(cx, idle, None);
        }
    }

    /// When the next name will have been idle for too long.
    pub fn next_name_expiry(&self, cx: &Context) -> Option<u64> {
        let oldest = self.table.oldest_use(|name| self.attached.contains_key(name));
        oldest.map(|time| Now::after(time + 1, cx.config.producer_expiry))
    }

    /// Their sequence ids stay in force until no reload could bring them back.
    fn forget_names(&mut self, cx: &mut Context, names: Vec<Arc<str>>, then: Option<Admitted>) {
        let forgotten = self.table.start_forgetting(names);
        self.save(cx);
        cx.after_state(AfterState::NamesForgotten(forgotten, then));
    }

    pub fn on_names_forgotten(
        &mut self,
        cx: &mut Context,
        names: Vec<(Arc<str>, LastSequence)>,
        producer: Option<Admitted>,
    ) {
        self.table.finish_forgetting(names);
        producer.into_iter().for_each(|producer| self.start(cx, producer));
    }

    pub fn on_earlier_sends_decided(&mut self, cx: &mut Context, producer: Admitted) {
        match self.heir(cx, &producer) {
            // The topic may have grown, or been deleted, and this replica not know it yet.
            Some(_) => cx.emit(Effect::CatchUp(CatchUp::Producer(producer))),
            None => self.start(cx, producer),
        }
    }

    pub fn on_caught_up(&mut self, cx: &mut Context, producer: Admitted, outcome: Result<()>) {
        if let Err(error) = outcome {
            cx.reply(producer.ticket, Err(error));
        } else if self.heir(cx, &producer).is_some_and(|it| self.last_of(cx, it).is_none()) {
            self.forget_names(cx, vec![producer.name.clone()], Some(producer));
        } else {
            self.start(cx, producer);
        }
    }

    /// The producer, if it would go on from a sequence id that another has left under its name.
    fn heir(&self, cx: &Context, Admitted { id, name, .. }: &Admitted) -> Option<&ProducerOptions> {
        let (options, last) = (&*self.get(name, *id)?.options, self.table.get(name)?);
        (options.deduplicates(&cx.topic.policies) && !options.has_sent(last)).then_some(options)
    }

    /// The name's last sequence id, if that says anything of this producer's messages.
    fn last_of(&self, cx: &Context, options: &ProducerOptions) -> Option<LastSequence> {
        let (partitioning, level) = (cx.topic.lineage.partitioning, cx.topic.level);
        self.table.get(&options.name).filter(|&last| {
            options.has_sent(last)
                || partitioning
                    .is_none_or(|it| it.is_same_route(options.routing, level, last.route))
        })
    }

    fn route_of(&self, cx: &Context, options: &ProducerOptions) -> Route {
        let Some(partitioning) = cx.topic.lineage.partitioning else { return Route::default() };
        let route = partitioning.route_of(options.routing, cx.topic.level);
        // Its sequence id also covers what it sent before, perhaps another way.
        let own = self.table.get(&options.name).filter(|&last| options.has_sent(last));
        if own.is_none_or(|own| own.route == route) { route } else { Route::default() }
    }

    fn start(&mut self, cx: &mut Context, Admitted { ticket, id, name }: Admitted) {
        let Some(options) = self.get(&name, id).map(|producer| &producer.options) else {
            return cx.reply(ticket, Err(detached()));
        };
        let (answer, route) =
            (self.describe_earlier_sends(cx, options), self.route_of(cx, options));
        // Only what it is told, or turning deduplication on would drop its first messages.
        let (accepted, highest) =
            (self.binding_sequence_id(cx, options), self.told_sequence_id(cx, options));
        let end = self.table.covered.entries;
        self.attached.entry(name).and_modify(|it| {
            (it.accepted, it.highest, it.route) = (accepted, highest, route);
            (it.attached_at, it.resending_below) = (end, Some(end));
        });
        cx.reply(ticket, Ok(answer));
    }

    /// With those of open transactions, or it could use ids that a commit then turns into duplicates.
    fn told_sequence_id(&self, cx: &Context, options: &ProducerOptions) -> Option<u64> {
        let counts = options.client.is_legacy && options.deduplicates(&cx.topic.policies);
        let undecided = cx.data.sends.confirmed(&options.name).map(|(_, id)| id);
        self.binding_sequence_id(cx, options).max(counts.then(|| undecided.max()).flatten())
    }

    fn binding_sequence_id(&self, cx: &Context, options: &ProducerOptions) -> Option<u64> {
        let last = self.last_of(cx, options).filter(|_| options.deduplicates(&cx.topic.policies));
        last.map(|last| last.sequence_id)
    }

    pub(super) fn describe_earlier_sends(&self, cx: &Context, options: &ProducerOptions) -> Answer {
        let (name, instance) = (&options.name, options.attachment.instance);
        let outcome_unknown =
            options.resume.is_some_and(|it| !self.table.knows_outcome(name, instance, it.log_end));
        let attached = Attached {
            is_sealed: cx.data.is_sealed(),
            last_sequence_id: match cx.data.is_sealed() {
                true => self.binding_sequence_id(cx, options),
                false => self.told_sequence_id(cx, options),
            },
            undecided: cx.data.sends.confirmed(name).take_while(|_| cx.data.is_sealed()).collect(),
            missed: Vec::new(),
            outcome_unknown,
            log_end: self.table.covered.entries,
            topic_epoch: Some(self.topic_epoch.unwrap_or(0)),
            incomplete: cx.data.chunks.incomplete().take_while(|_| cx.data.is_sealed()).collect(),
        };
        let unreceipted = self.last_of(cx, options).zip(options.resume).filter(|(last, resume)| {
            last.sequence_id >= resume.sequence_id && !outcome_unknown && !cx.is_volatile()
        });
        let search = unreceipted.map(|(LastSequence { instance, offset, .. }, resume)| {
            Box::new(ReceiptSearch {
                view: cx.data.view().as_stored(),
                instance,
                last_offset: offset,
                resume,
            })
        });
        Answer::ProducerAttached(attached, search)
    }
}
