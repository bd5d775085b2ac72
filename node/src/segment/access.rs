//! Who may publish: producer names, the access modes, and termination.

use std::collections::VecDeque;
use std::sync::Arc;

use geminga_proto::v1::AccessMode;
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, ErrorKind, Result, unix_millis};
use tokio::sync::{SetOnce, oneshot};

use super::handle::Reply;
use super::resuming::Welcome;
use super::route::Route;
use super::{ProducerOptions, Segment, SegmentHandle};
use crate::records;

const MAX_WAITING_PRODUCERS: usize = 1000;
/// The topic epoch rises by one for each exclusive producer, and by this for one that fences.
const FENCING_STEP: u64 = 1 << 32;

pub struct AttachedProducer {
    pub token: u64,
    pub options: ProducerOptions,
    pub evicted: Arc<SetOnce<Error>>,
    /// The highest sequence id appended, confirmed or not.
    pub accepted: Option<u64>,
    /// Until it sends a new chunk, it may be resending the messages that end below this.
    pub resending_below: Option<u64>,
    /// The chunked messages, few at most, whose first chunk was dropped as a duplicate.
    pub repeating: VecDeque<u64>,
    pub route: Route,
}

/// A producer that has asked to attach.
pub struct Candidate {
    pub producer: AttachedProducer,
    /// Told if it has to wait for exclusive access.
    pub queued: Option<oneshot::Sender<()>>,
    pub reply: Reply<Welcome>,
}

fn fenced() -> Error {
    Error::new(ErrorKind::Fenced, "another producer has exclusive access")
}

fn being_sealed() -> Error {
    Error::unavailable("the segment is being sealed")
}

fn terminated() -> Error {
    Error::new(ErrorKind::Terminated, "the topic is terminated")
}

impl SegmentHandle {
    /// Refuses all further entries, for good. Those already accepted are still stored.
    pub async fn terminate(&self) -> Result<()> {
        self.ask(|segment, reply| {
            match segment.require_storage().and_then(|()| segment.refresh_policies()) {
                Ok(()) => segment.seal(|_| _ = reply.send(Ok(()))),
                Err(error) => _ = reply.send(Err(error)),
            }
        })
        .await
    }
}

impl Segment {
    pub(super) fn seal(&mut self, then: impl FnOnce(&mut Self) + Send + 'static) {
        self.is_terminating = true;
        // A producer of a scalable topic attaches again, to learn which of its sends were stored.
        self.evict_producers(&if self.lineage.is_sealed { being_sealed() } else { terminated() });
        self.data.log.close();
        self.data.when_confirmed(|segment| {
            let sealed = records::Segment { is_sealed: true, ..segment.record };
            segment.save_record(sealed, |segment| {
                segment.record.is_sealed = true;
                segment.note_all_drained();
                segment.dispatch_all();
                then(segment);
            });
        });
    }

    pub(super) fn attach_producer(&mut self, mut candidate: Candidate) {
        match self.check_access(&candidate.producer.options) {
            Err(error) => _ = candidate.reply.send(Err(error)),
            Ok(true) if self.is_terminating => {
                let answer = self.describe_mark(&candidate.producer.options);
                _ = candidate.reply.send(Ok(answer));
            }
            Ok(true) => self.admit_producer(candidate),
            Ok(false) => {
                candidate.queued.take().map(|queued| queued.send(()));
                self.waiting_producers.push_back(candidate);
            }
        }
    }

    /// Whether the producer may publish now, rather than wait. Evicts those that it replaces.
    fn check_access(&mut self, new: &ProducerOptions) -> Result<bool> {
        self.refresh_policies()?;
        self.check_protocol(&new.client)?;
        match (self.is_terminating, self.lineage.is_sealed) {
            (false, _) => {}
            (true, false) => return Err(terminated()),
            // Only the stored seal proves that no other owner has taken more.
            (true, true) => return self.record.is_sealed.then_some(true).ok_or_else(being_sealed),
        }
        self.over_quota.clone().map_or(Ok(()), Err)?;
        // Pulsar's clients fail their sends only if an attachment is refused. The SDK must attach,
        // to learn which of its sends were stored.
        if new.client.is_legacy {
            self.require_room()?;
        }
        // A Shared producer has lost nothing to one that only found the topic free.
        let step = if new.access == AccessMode::Shared { FENCING_STEP } else { 1 };
        if new.topic_epoch.is_some_and(|told| told / step < self.topic_epoch() / step) {
            return Err(fenced());
        }
        let is_replaced = |old: &AttachedProducer| {
            old.options.name == new.name && new.attachment.replaces(old.options.attachment)
        };
        self.waiting_producers.retain(|waiting| !is_replaced(&waiting.producer));
        if let Some(old) = self
            .producers
            .get(&new.name)
            .is_some_and(is_replaced)
            .then(|| self.producers.remove(&new.name))
            .flatten()
        {
            _ = old.evicted.set(Error::unavailable("the producer has attached again"));
        }

        let is_held = self
            .producers
            .values()
            .next()
            .is_some_and(|it| it.options.access != AccessMode::Shared);
        let has_others = !self.producers.is_empty();
        match new.access {
            // Its own reconnect must not fence whoever has had access since.
            AccessMode::ExclusiveWithFencing if new.topic_epoch.is_none() => {
                self.evict_producers(&fenced())
            }
            AccessMode::Exclusive | AccessMode::ExclusiveWithFencing if has_others => {
                return Err(fenced());
            }
            AccessMode::WaitForExclusive
                if self.waiting_producers.len() >= MAX_WAITING_PRODUCERS =>
            {
                return Err(Error::busy(format!(
                    "{MAX_WAITING_PRODUCERS} producers are already waiting"
                )));
            }
            AccessMode::WaitForExclusive if has_others => return Ok(false),
            AccessMode::Shared if is_held || !self.waiting_producers.is_empty() => {
                return Err(Error::busy("another producer has exclusive access, or waits for it"));
            }
            AccessMode::Shared if self.producers.contains_key(&new.name) => {
                return Err(Error::busy(format!(
                    "another producer is using the name {:?}",
                    new.name
                )));
            }
            _ => {}
        }
        Ok(true)
    }

    fn admit_producer(&mut self, Candidate { producer, reply, .. }: Candidate) {
        let ProducerOptions { name, access, topic_epoch, .. } = &producer.options;
        let (name, token) = (name.clone(), producer.token);
        let starts_epoch = *access != AccessMode::Shared
            && (topic_epoch.is_none() || *topic_epoch != self.record.topic_epoch);
        let step = if *access == AccessMode::ExclusiveWithFencing { FENCING_STEP } else { 1 };
        self.producers.insert(name.clone(), producer);
        // What the name's last holder sent must be decided before the mark can be told.
        let answer = move |segment: &mut Self| {
            segment.data.when_confirmed(move |segment| segment.welcome(name, token, reply));
        };
        if !starts_epoch {
            return answer(self);
        }
        self.record.topic_epoch = Some(self.topic_epoch() + step);
        self.save_record(self.record, answer);
    }

    /// Every producer is told it, Shared ones too, and shows it when it reconnects.
    pub(super) fn topic_epoch(&self) -> u64 {
        self.record.topic_epoch.unwrap_or(0)
    }

    pub(super) fn detach_producer(&mut self, name: &str, token: u64) {
        self.waiting_producers.retain(|waiting| waiting.producer.token != token);
        if self.producers.get(name).is_some_and(|producer| producer.token == token) {
            self.producers.remove(name);
            self.active_at = unix_millis();
        }
        while let Some(next) = self.waiting_producers.pop_front_if(|_| self.producers.is_empty()) {
            self.attach_producer(next);
        }
    }

    pub(super) fn evict_producers(&mut self, cause: &Error) {
        self.producers.drain().for_each(|(_, producer)| _ = producer.evicted.set(cause.clone()));
        self.waiting_producers
            .drain(..)
            .for_each(|waiting| _ = waiting.reply.send(Err(cause.clone())));
    }

    fn save_record(
        &mut self,
        record: records::Segment,
        then: impl FnOnce(&mut Self) + Send + 'static,
    ) {
        let txn = self.guard.clone().put(self.key.record_key(), record.to_stored());
        self.write_metadata(txn, |segment, _| then(segment));
    }
}
