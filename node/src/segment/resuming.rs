//! What an attaching producer is told of its name's earlier messages. It drops whatever that covers,
//! so it is told only a mark that proves those messages stored, and a mark that it is not told
//! must never come back.

use std::sync::Arc;

use geminga_proto::{Error, Result};
use geminga_storage::LogView;

use super::chunks::EarlyChunks;
use super::handle::Reply;
use super::marks::Mark;
use super::producer::Attached;
use super::route::Route;
use super::{ProducerOptions, Resume, Segment};
use crate::records::KeyHash;
use crate::time::ago;

/// With what it takes to find the receipts that the producer has missed.
pub type Welcome = (Attached, Option<Mark>, LogView, EarlyChunks);

impl ProducerOptions {
    /// In Pulsar's protocol a named producer has no instance. One that has been attached before
    /// shows it by the topic epoch that it was told; its attempts count refusals too.
    fn has_made(&self, mark: Mark) -> bool {
        let is_reconnecting = self.client.is_legacy && self.topic_epoch.is_some();
        let may_be_pulsars = matches!(mark.route.key_hash, KeyHash::ClientsOwn | KeyHash::Unknown);
        mark.instance == self.attachment.instance || (is_reconnecting && may_be_pulsars)
    }
}

impl Segment {
    pub(super) fn expire_marks(&mut self) {
        let idle_before = ago(self.broker.settings.producer_expiry);
        let idle = self.marks.idle(idle_before, |name| self.producers.contains_key(name));
        if !idle.is_empty() {
            self.forget_marks(idle, |_| {});
        }
    }

    /// The marks stay in force until no reload could bring them back.
    fn forget_marks(
        &mut self,
        names: Vec<Arc<str>>,
        then: impl FnOnce(&mut Self) + Send + 'static,
    ) {
        let doomed = self.marks.start_forgetting(names);
        self.save_marks();
        self.state.when_confirmed(move |segment| {
            segment.marks.finish_forgetting(doomed);
            then(segment);
        });
    }

    /// Answers an admitted producer, once all that the name's last holder sent is decided.
    pub(super) fn welcome(&mut self, name: Arc<str>, token: u64, reply: Reply<Welcome>) {
        if !self.would_inherit_mark(&name, token) {
            return drop(reply.send(self.start_producer(&name, token)));
        }
        // The topic may have grown, or been deleted, and this replica not know it yet.
        let broker = self.broker.clone();
        self.in_background(async move { broker.catch_up().await }, move |segment, caught_up| {
            if let Err(error) = caught_up.and_then(|()| segment.refresh_policies()) {
                return drop(reply.send(Err(error)));
            }
            let is_void = segment.would_inherit_mark(&name, token)
                && segment.mark_for(&segment.producers[&name].options).is_none();
            let void = Vec::from_iter(is_void.then(|| name.clone()));
            let start =
                move |segment: &mut Self| _ = reply.send(segment.start_producer(&name, token));
            if is_void { segment.forget_marks(void, start) } else { start(segment) }
        });
    }

    fn would_inherit_mark(&self, name: &str, token: u64) -> bool {
        let producer = self.producers.get(name).filter(|it| it.token == token);
        producer.zip(self.marks.get(name)).is_some_and(|(producer, mark)| {
            producer.options.deduplicates(&self.policies) && !producer.options.has_made(mark)
        })
    }

    /// The name's mark, if it says anything of this producer's messages.
    fn mark_for(&self, options: &ProducerOptions) -> Option<Mark> {
        let (partitioning, level) = (self.lineage.partitioning, self.broker.metadata.level());
        self.marks.get(&options.name).filter(|&mark| {
            options.has_made(mark)
                || partitioning
                    .is_none_or(|it| it.is_same_route(options.routing, level, mark.route))
        })
    }

    fn route_of(&self, options: &ProducerOptions) -> Route {
        let Some(partitioning) = self.lineage.partitioning else { return Route::default() };
        let route = partitioning.route_of(options.routing, self.broker.metadata.level());
        // Its mark also covers what it sent before, perhaps another way.
        let own = self.marks.get(&options.name).filter(|&mark| options.has_made(mark));
        if own.is_none_or(|own| own.route == route) { route } else { Route::default() }
    }

    fn start_producer(&mut self, name: &str, token: u64) -> Result<Welcome> {
        let producer = self.producers.get(name).filter(|producer| producer.token == token);
        let options = &producer.ok_or_else(detached)?.options;
        let (welcome, route) = (self.describe_mark(options), self.route_of(options));
        let producer = self.producers.get_mut(name).ok_or_else(detached)?;
        // Only what it is told, or turning deduplication on would drop its first messages.
        producer.accepted = welcome.0.last_sequence_id;
        producer.resending_below = Some(self.marks.covered.entries);
        producer.route = route;
        Ok(welcome)
    }

    pub(super) fn describe_mark(&self, options: &ProducerOptions) -> Welcome {
        let mark = self.mark_for(options);
        let is_unknown = |resume: Resume| {
            !self.marks.can_vouch(&options.name, options.attachment.instance, resume.log_end)
        };
        let attached = Attached {
            is_sealed: self.record.is_sealed,
            last_sequence_id: mark
                .map(|mark| mark.sequence_id)
                .filter(|_| options.deduplicates(&self.policies)),
            missed: Vec::new(),
            outcome_unknown: options.resume.is_some_and(is_unknown),
            log_end: self.marks.covered.entries,
            topic_epoch: Some(self.topic_epoch()),
        };
        (
            attached,
            mark.filter(|_| !self.is_volatile),
            self.data.log.view().clone(),
            self.chunks.early.clone(),
        )
    }
}

fn detached() -> Error {
    Error::unavailable("the producer was detached meanwhile")
}
