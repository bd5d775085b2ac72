//! What has been sent, received and acked, and the promises that tie those together.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use geminga_client::{Message, SubscriptionType};
use geminga_proto::{Error, ErrorKind, MessageId, Position, unix_millis};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::sim::workloads::{User, check, check_eq};
use crate::sim::world::{MAX_SKEW, is_younger};

/// A message's place in the order of sending, which its payload starts with.
pub type Number = usize;
/// A message id without the size of its batch.
type Place = (u64, Position, u32);

pub fn place_of(id: MessageId) -> Place {
    (id.segment, id.position, id.batch_index)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Outcome {
    Unknown,
    Receipted,
    NotStored,
}

struct Sent {
    producer: usize,
    message: Message,
    /// By the wall clock.
    first_sent_at: u64,
    times_sent: u32,
    outcome: Outcome,
    /// It has been sent again when the topic may no longer have known of it.
    may_be_stored_twice: bool,
    places: BTreeSet<Place>,
}

#[derive(Default)]
struct Subscription {
    name: String,
    kind: SubscriptionType,
    /// In the order in which each was first received.
    order: Vec<(Number, Place)>,
    seen: BTreeSet<Number>,
    /// When each ack was confirmed, as an operation's number.
    acked_at: BTreeMap<Place, u64>,
    /// The consumer that has each message which it has neither acked nor handed back.
    held_by: BTreeMap<Number, u64>,
    /// By consumer and entry, the index that was nacked. The rest of that batch may still be received.
    nacked: BTreeMap<(u64, u64, Position), u32>,
}

/// One consumer, from its creation to its close.
#[derive(Clone, Copy)]
pub struct Receiver {
    pub subscription: usize,
    /// As an operation's number.
    pub created_at: u64,
}

pub struct Model<'a> {
    user: &'a User,
    /// No consumer is ever disconnected, so none can be left with what another is sent again.
    is_undisturbed: bool,
    sent: Vec<Sent>,
    subscriptions: Vec<Subscription>,
    /// Each message that has been delivered, with its publish time.
    stored: BTreeMap<Place, (Number, u64)>,
}

impl<'a> Model<'a> {
    pub fn new(user: &'a User, is_undisturbed: bool) -> Self {
        Self {
            user,
            is_undisturbed,
            sent: Vec::new(),
            subscriptions: Vec::new(),
            stored: BTreeMap::new(),
        }
    }

    pub fn add_subscription(&mut self, name: &str, kind: SubscriptionType) -> usize {
        self.subscriptions.push(Subscription { name: name.to_owned(), kind, ..Default::default() });
        self.subscriptions.len() - 1
    }

    pub fn subscription(&self, index: usize) -> (String, SubscriptionType) {
        (self.subscriptions[index].name.clone(), self.subscriptions[index].kind)
    }

    pub fn kind_of(&self, receiver: Receiver) -> SubscriptionType {
        self.subscriptions[receiver.subscription].kind
    }

    pub fn has(&self, kind: SubscriptionType) -> bool {
        self.subscriptions.iter().any(|it| it.kind == kind)
    }

    pub fn message(&self, number: Number) -> &Message {
        &self.sent[number].message
    }

    pub fn subscription_names(&self) -> impl Iterator<Item = &str> {
        self.subscriptions.iter().map(|subscription| &*subscription.name)
    }

    /// Gives `message` a payload of its number and `size` bytes that do not compress.
    pub fn add_message(&mut self, producer: usize, mut message: Message, size: usize) -> Number {
        let number = self.sent.len();
        let filler = SmallRng::seed_from_u64(number as u64).random_iter::<u8>().take(size);
        message.payload = Bytes::from_iter(format!("{number}:").bytes().chain(filler));
        self.sent.push(Sent {
            producer,
            message,
            first_sent_at: unix_millis(),
            times_sent: 0,
            outcome: Outcome::Unknown,
            may_be_stored_twice: false,
            places: BTreeSet::new(),
        });
        number
    }

    /// Call it each time that the application sends the message.
    pub fn sending(&mut self, number: Number) -> Message {
        self.user.world.next_operation();
        let sent = &mut self.sent[number];
        tracing::info!(
            "{}: producer {} sends {number} with key {:?}",
            self.user.topic,
            sent.producer,
            sent.message.key
        );
        sent.times_sent += 1;
        sent.may_be_stored_twice = sent.times_sent > 1;
        if sent.outcome != Outcome::Receipted {
            sent.outcome = Outcome::Unknown;
        }
        sent.message.clone()
    }

    /// As [`Self::sending`], where a node sends it on, and again if its owner fails.
    pub fn sending_through_a_node(&mut self, number: Number) {
        self.sending(number);
        self.sent[number].may_be_stored_twice = true;
    }

    /// `is_recognised` says that the topic can tell a resend by its sequence id, until it forgets
    /// the producer's name.
    pub fn on_receipt(&mut self, number: Number, id: Option<MessageId>, is_recognised: bool) {
        tracing::info!("{}: {number} is receipted at {id:?}", self.user.topic);
        let sent = &mut self.sent[number];
        let expiry = self.user.world.plan.settings.producer_expiry;
        if is_recognised && is_younger(sent.first_sent_at, expiry) {
            sent.may_be_stored_twice = false;
        }
        sent.outcome = Outcome::Receipted;
        sent.places.extend(id.map(place_of));
        self.check_places(number);
    }

    pub fn on_failure(&mut self, number: Number, error: &Error) {
        self.user.world.note_error(&self.user.topic, &format!("sending {number}"), error);
        let sent = &mut self.sent[number];
        if matches!(error.kind(), ErrorKind::DiskFull | ErrorKind::Abandoned)
            && sent.times_sent == 1
        {
            sent.outcome = Outcome::NotStored;
            self.check_places(number);
        }
    }

    fn check_places(&self, number: Number) {
        let Sent { places, outcome, may_be_stored_twice, .. } = &self.sent[number];
        check!(
            self.user,
            places.len() <= 1 || *may_be_stored_twice,
            "message {number} is at {places:?}"
        );
        check!(
            self.user,
            places.is_empty() || *outcome != Outcome::NotStored,
            "message {number} was refused, and is at {places:?}"
        );
    }

    pub fn on_delivery(
        &mut self,
        receiver: Receiver,
        id: MessageId,
        message: &Message,
        publish_time: u64,
    ) -> Number {
        let (user, place) = (self.user, place_of(id));
        user.world.next_operation();
        let text = String::from_utf8_lossy(&message.payload);
        let number = text
            .split(':')
            .next()
            .and_then(|it| it.parse().ok())
            .filter(|&it| it < self.sent.len());
        let number: Number =
            number.unwrap_or_else(|| panic!("{}: nobody sent {message:?}", user.topic));
        let (sent, subscription) =
            (&mut self.sent[number], &mut self.subscriptions[receiver.subscription]);
        let Subscription { name, kind, .. } = &*subscription;
        tracing::info!(
            "{}: consumer {} of {name} gets {number} at {id}",
            user.topic,
            receiver.created_at
        );
        check!(
            user,
            (&message.payload, &message.key) == (&sent.message.payload, &sent.message.key),
            "message {number} has changed"
        );
        let known = *self.stored.entry(place).or_insert((number, publish_time));
        check_eq!(user, (number, publish_time), known, format!("the message at {id}"));

        let acked_at = subscription.acked_at.get(&place);
        check!(
            user,
            acked_at.is_none_or(|&at| at > receiver.created_at),
            "{name} has forgotten the ack of message {number}"
        );
        let due = sent.message.deliver_at.filter(|_| kind.is_shared());
        check!(
            user,
            due <= Some(unix_millis() + MAX_SKEW.as_millis() as u64),
            "{name} got message {number} before {due:?}"
        );
        sent.places.insert(place);
        if subscription.seen.insert(number) {
            subscription.order.push((number, place));
        }
        let entry = (receiver.created_at, id.segment, id.position);
        if subscription.nacked.get(&entry).is_none_or(|&index| id.batch_index <= index) {
            subscription.nacked.remove(&entry);
            subscription.held_by.insert(number, receiver.created_at);
        }
        self.check_places(number);
        self.check_one_holder(receiver, number);
        number
    }

    fn check_one_holder(&self, receiver: Receiver, number: Number) {
        let Subscription { name, kind, held_by, .. } = &self.subscriptions[receiver.subscription];
        let Sent { producer, message: Message { key, .. }, .. } = &self.sent[number];
        if self.is_undisturbed && *kind == SubscriptionType::KeyShared && key.is_some() {
            let mut others = held_by.iter().filter(|(_, holder)| **holder != receiver.created_at);
            // Producers may route a key by different hashes.
            let is_alike = |it: &Sent| (&it.producer, &it.message.key) == (producer, key);
            let rival = others.find(|(held, _)| is_alike(&self.sent[**held]));
            check!(
                self.user,
                rival.is_none(),
                "two consumers of {name} have {key:?}: {number} and {rival:?}"
            );
        }
    }

    /// It is about to ack or hand back that message or, with `None`, to close.
    pub fn letting_go(&mut self, receiver: Receiver, number: Option<Number>) {
        let key = number.map(|number| &self.sent[number].message.key);
        // A batch is handed back whole, and all of it has one key.
        self.subscriptions[receiver.subscription].held_by.retain(|held, holder| {
            *holder != receiver.created_at
                || key.is_some_and(|key| self.sent[*held].message.key != *key)
        });
    }

    pub fn on_nack(&mut self, receiver: Receiver, id: MessageId) {
        let entry = (receiver.created_at, id.segment, id.position);
        self.subscriptions[receiver.subscription].nacked.insert(entry, id.batch_index);
    }

    pub fn on_ack_confirmed(&mut self, receiver: Receiver, id: MessageId) {
        let now = self.user.world.next_operation();
        self.subscriptions[receiver.subscription].acked_at.entry(place_of(id)).or_insert(now);
    }

    /// Only with a key is a resend sure to go where the first send did.
    pub fn is_keyed(&self, number: Number) -> bool {
        self.sent[number].message.key.is_some()
    }

    pub fn receipted_count(&self) -> u64 {
        self.sent.iter().filter(|sent| sent.outcome == Outcome::Receipted).count() as u64
    }

    pub fn sent_count(&self) -> u64 {
        self.sent.iter().map(|sent| u64::from(sent.times_sent)).sum()
    }

    pub fn stored_count(&self) -> u64 {
        self.stored.len() as u64
    }

    /// A message that is receipted, or that another subscription got, and that one still lacks.
    pub fn first_undelivered(&self) -> Option<String> {
        let mut owed = self
            .sent
            .iter()
            .enumerate()
            .filter(|(_, it)| it.outcome == Outcome::Receipted || !it.places.is_empty());
        owed.find_map(|(number, Sent { places, .. })| {
            let lacking = self.subscriptions.iter().find(|it| !it.seen.contains(&number))?;
            Some(format!("{} has not got message {number}, at {places:?}", lacking.name))
        })
    }

    /// The latest of the segments' last messages.
    pub fn last_publish_time(&self) -> u64 {
        let last =
            BTreeMap::from_iter(self.stored.iter().map(|(place, (_, time))| (place.0, *time)));
        last.into_values().max().unwrap_or(0)
    }

    /// One producer's receipted messages of one key are first received in the order sent.
    pub fn check_order(&self, may_have_grown: bool) {
        for Subscription { name, kind, order, .. } in &self.subscriptions {
            let mut latest = BTreeMap::new();
            for &(number, (segment, ..)) in
                order.iter().filter(|_| *kind != SubscriptionType::Shared)
            {
                let Sent { producer, message, outcome, may_be_stored_twice, .. } =
                    &self.sent[number];
                let is_delayed = message.deliver_at.is_some() && kind.is_shared();
                if message.key.is_none()
                    || is_delayed
                    || *outcome != Outcome::Receipted
                    || *may_be_stored_twice
                {
                    continue;
                }
                // A growth moves keys.
                let before = latest
                    .insert((producer, &message.key, may_have_grown.then_some(segment)), number);
                check!(
                    self.user,
                    before < Some(number),
                    "{name} got message {number} of {:?} after {before:?}",
                    message.key
                );
            }
        }
    }
}
