//! Who may publish: producer names and the access modes.

use std::collections::BTreeSet;

use geminga_proto::v1::AccessMode;
use geminga_proto::{Error, ErrorKind, Result};

use super::{Admitted, Producer, ProducerOptions, Producers, admissible};
use crate::model::policies::limit;
use crate::model::{links, records};
use crate::segment::context::Context;
use crate::segment::data_log::Seal;
use crate::segment::lifecycle::{being_sealed, terminated};
use crate::segment::pending::{AfterData, AfterWrite};
use crate::segment::{ClientId, Effect, MetadataWrite, Ticket};

const MAX_WAITING_PRODUCERS: usize = 1000;
/// The topic epoch rises by one for each exclusive producer, and by this for one that fences.
const FENCING_STEP: u64 = 1 << 32;

enum Access {
    Granted,
    AfterTheHolder,
    /// The segment is sealed, and only tells the producer which of its sends were stored.
    ToAsk,
}

fn fenced() -> Error {
    Error::new(ErrorKind::Fenced, "another producer has exclusive access")
}

fn attached_again() -> Error {
    Error::unavailable("the producer has attached again")
}

impl Producers {
    pub fn attach(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        id: ClientId,
        options: Box<ProducerOptions>,
    ) {
        let producer = Producer {
            id,
            options,
            highest: None,
            accepted: None,
            attached_at: 0,
            skipped: Default::default(),
            resending_below: None,
            repeating: Default::default(),
            route: Default::default(),
            traffic: Default::default(),
        };
        self.try_to_admit(cx, ticket, producer);
    }

    fn try_to_admit(&mut self, cx: &mut Context, ticket: Ticket, producer: Producer) {
        match self.check_access(cx, &producer.options) {
            Err(error) => cx.reply(ticket, Err(error)),
            Ok(Access::Granted) => self.admit(cx, ticket, producer),
            Ok(Access::ToAsk) => {
                let answer = self.describe_earlier_sends(cx, &producer.options);
                cx.reply(ticket, Ok(answer));
            }
            Ok(Access::AfterTheHolder) => {
                cx.emit(Effect::Queued(producer.id));
                self.waiting.push_back((ticket, producer));
            }
        }
    }

    /// Evicts those that the new producer replaces.
    fn check_access(&mut self, cx: &mut Context, new: &ProducerOptions) -> Result<Access> {
        cx.check_protocol(&new.client)?;
        if cx.topic.is_importing {
            return Err(links::importing());
        }
        match (cx.data.seal, cx.topic.lineage.has_successors) {
            (Seal::Open, _) => {}
            (_, false) => return Err(terminated()),
            // Only the stored seal proves that no other owner has taken more.
            (Seal::Sealing, true) => return Err(being_sealed()),
            (Seal::Sealed, true) => return Ok(Access::ToAsk),
        }
        self.quota_refusal.clone().map_or(Ok(()), Err)?;
        // One that must attach to learn of its earlier sends has its next send refused instead.
        if new.resume.is_none() {
            cx.require_room_in_namespace()?;
        }
        admissible::require_encryption(cx, new.encrypts || new.resume.is_some())?;
        // Pulsar's clients fail their sends only if an attachment is refused. The SDK must attach,
        // to learn which of its sends were stored.
        if new.client.is_legacy {
            cx.require_disk_room()?;
        }
        // A Shared producer has lost nothing to one that only found the topic free.
        let step = if new.access == AccessMode::Shared { FENCING_STEP } else { 1 };
        if new.topic_epoch.is_some_and(|told| told / step < self.topic_epoch.unwrap_or(0) / step) {
            return Err(fenced());
        }
        let is_replaced = |old: &Producer| {
            old.options.name == new.name && new.attachment.replaces(old.options.attachment)
        };
        self.refuse_waiting(cx, is_replaced, &attached_again());
        if self.attached.get(&new.name).is_some_and(is_replaced) {
            self.evict(cx, &new.name, attached_again());
        }

        let holder = self.attached.values().next();
        let is_held = holder.is_some_and(|it| it.options.access != AccessMode::Shared);
        let has_others = holder.is_some();
        if has_others && matches!(new.access, AccessMode::Shared | AccessMode::WaitForExclusive) {
            self.check_count(cx, new)?;
        }
        match new.access {
            // Its own reconnect must not fence whoever has had access since.
            AccessMode::ExclusiveWithFencing if new.topic_epoch.is_none() => {
                self.evict_all(cx, &fenced());
                Ok(Access::Granted)
            }
            AccessMode::Exclusive | AccessMode::ExclusiveWithFencing if has_others => Err(fenced()),
            AccessMode::WaitForExclusive if self.waiting.len() >= MAX_WAITING_PRODUCERS => {
                Err(Error::busy(format!("{MAX_WAITING_PRODUCERS} producers are already waiting")))
            }
            AccessMode::WaitForExclusive if has_others => Ok(Access::AfterTheHolder),
            AccessMode::Shared if is_held || !self.waiting.is_empty() => {
                Err(Error::busy("another producer has exclusive access, or waits for it"))
            }
            AccessMode::Shared if self.attached.contains_key(&new.name) => {
                Err(Error::busy(format!("another producer is using the name {:?}", new.name)))
            }
            _ => Ok(Access::Granted),
        }
    }

    /// A classic producer counts once, however many lanes it has here.
    fn check_count(&self, cx: &Context, new: &ProducerOptions) -> Result<()> {
        let Some(most) = limit(cx.topic.policies.max_producers) else { return Ok(()) };
        let all = self.attached.values().chain(self.waiting.iter().map(|(_, it)| it));
        let instances = BTreeSet::from_iter(all.map(|it| it.options.attachment.instance));
        match instances.len() as u64 >= most && !instances.contains(&new.attachment.instance) {
            true => Err(Error::busy(format!("the topic has its limit of {most} producers"))),
            false => Ok(()),
        }
    }

    /// The answer waits for the epoch to be stored, and for the name's earlier sends to be decided.
    fn admit(&mut self, cx: &mut Context, ticket: Ticket, producer: Producer) {
        let ProducerOptions { ref name, access, topic_epoch, .. } = *producer.options;
        let admitted = Admitted { ticket, id: producer.id, name: name.clone() };
        self.attached.insert(name.clone(), producer);
        if access == AccessMode::Shared
            || (topic_epoch.is_some() && topic_epoch == self.topic_epoch)
        {
            return cx.after_data(AfterData::StartProducer(admitted));
        }
        let step = if access == AccessMode::ExclusiveWithFencing { FENCING_STEP } else { 1 };
        self.topic_epoch = Some(self.topic_epoch.unwrap_or(0) + step);
        let record = records::Segment { topic_epoch: self.topic_epoch, ..Default::default() };
        cx.write_metadata(MetadataWrite::Segment(record), AfterWrite::EpochStored(admitted));
    }

    /// Returns whether it was attached.
    pub fn detach(&mut self, cx: &mut Context, id: ClientId, name: &str) -> bool {
        self.evicted.remove(&id);
        self.refuse_waiting(cx, |waiting| waiting.id == id, &super::resuming::detached());
        let was_attached = self.get(name, id).is_some() && self.attached.remove(name).is_some();
        self.admit_waiting(cx);
        was_attached
    }

    pub(super) fn admit_waiting(&mut self, cx: &mut Context) {
        while let Some((ticket, next)) = self.waiting.pop_front_if(|_| self.attached.is_empty()) {
            self.try_to_admit(cx, ticket, next);
        }
    }

    fn refuse_waiting(
        &mut self,
        cx: &mut Context,
        is_refused: impl Fn(&Producer) -> bool,
        cause: &Error,
    ) {
        self.waiting.retain(|(ticket, producer)| {
            let stays = !is_refused(producer);
            if !stays {
                cx.reply(*ticket, Err(cause.clone()));
            }
            stays
        });
    }

    pub(super) fn evict(&mut self, cx: &mut Context, name: &str, cause: Error) {
        if let Some(producer) = self.attached.remove(name) {
            self.evicted.insert(producer.id, cause.clone());
            cx.emit(Effect::Evict(producer.id, cause));
        }
    }

    pub fn evict_all(&mut self, cx: &mut Context, cause: &Error) {
        while let Some(name) = self.attached.keys().next().cloned() {
            self.evict(cx, &name, cause.clone());
        }
        self.refuse_waiting(cx, |_| true, cause);
    }

    /// `None` lets producers attach again.
    pub fn refuse_for_quota(&mut self, cx: &mut Context, refusal: Option<Error>) {
        if let Some(cause) = &refusal {
            self.evict_all(cx, cause);
        }
        self.quota_refusal = refusal;
    }
}
