//! A segment's subscriptions: creating and deleting them, and who may attach.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use geminga_proto::v1::{Progress, SubscriptionType};
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, ErrorKind, Result, check_label, unix_millis};
use tokio::sync::watch;
use tokio::time::Instant;

use super::consumer::{Fetched, Status};
use super::cursor::Cursor;
use super::delivery::Held;
use super::dispatcher::{Dispatcher, Member, Token, UnackedLimit};
use super::handle::Reply;
use super::traffic::Outflow;
use super::{ConsumerOptions, Job, Segment, SegmentHandle, Target};
use crate::records;

/// A seek disconnects a reader, which then expects to find its cursor where it put it.
const READER_LINGER: Duration = Duration::from_secs(60);
const MAX_SUBSCRIPTIONS: usize = 100_000;
/// The most unacked messages that are kept in mind for one consumer of a non-persistent topic.
const MAX_VOLATILE_UNACKED: u64 = 50_000;

pub struct Subscription {
    /// Tells it from an earlier namesake, for work that finishes later.
    pub number: u64,
    pub storage: Storage,
    pub cursor: Cursor,
    /// Rises with each seek.
    pub generation: u64,
    pub redeliveries: BTreeMap<u64, u32>,
    /// Present while there are consumers.
    pub session: Option<Session>,
    pub traffic: Outflow,
    /// As its key has it, or soon will.
    pub is_drained: bool,
}

pub enum Storage {
    /// Its key is being written. These wait for that.
    Creating(Vec<Job>),
    /// The id that its records in the state log carry.
    Durable(u64),
    /// A reader's. It goes when it has no consumer, but not before this time.
    Temporary(Instant),
}

pub struct Session {
    pub dispatcher: Dispatcher,
    pub consumers: HashMap<Token, AttachedConsumer>,
    /// The same, by their attachments' instances.
    instances: HashMap<u64, Token>,
    /// Those that have asked for entries, and not been told that the segment has ended.
    pub to_tell_of_end: BTreeSet<Token>,
    pub read_compacted: bool,
    /// Its consumers never saw the values that the deletions before this offset are for.
    pub hides_deletions_below: u64,
    /// The log's next entries.
    pub ahead: Held,
    /// Entries that have waited. They are kept apart, so that neither read undoes the other.
    pub recalled: Held,
    pub is_reading: bool,
    /// It waits for no earlier segment.
    pub is_released: bool,
}

pub struct AttachedConsumer {
    pub options: ConsumerOptions,
    pub status: watch::Sender<Status>,
    pub fetch: Option<Reply<Fetched>>,
    /// The chunked message that it is still being sent.
    pub unfolding: Option<u64>,
    pub knows_end: bool,
}

impl Subscription {
    pub fn new(number: u64, storage: Storage, cursor: Cursor) -> Self {
        Self {
            number,
            storage,
            cursor,
            generation: 0,
            redeliveries: BTreeMap::new(),
            session: None,
            traffic: Outflow::default(),
            is_drained: false,
        }
    }

    pub fn id(&self) -> Option<u64> {
        match self.storage {
            Storage::Durable(id) => Some(id),
            _ => None,
        }
    }

    pub fn is_durable(&self) -> bool {
        !matches!(self.storage, Storage::Temporary(_))
    }

    /// The oldest offset that retention must keep for it.
    pub fn needed_from(&self) -> u64 {
        let read = self
            .session
            .as_ref()
            .filter(|_| !self.is_durable())
            .map(|it| it.dispatcher.next_offset());
        let consumers = self.session.iter().flat_map(|session| session.consumers.values());
        let read = read.map(|read| consumers.filter_map(|it| it.unfolding).fold(read, u64::min));
        self.cursor.floor().max(read.unwrap_or(0))
    }

    pub fn is_abandoned(&self) -> bool {
        self.session.is_none()
            && matches!(self.storage, Storage::Temporary(until) if Instant::now() >= until)
    }

    pub fn evict_all(&mut self, cause: &Error) {
        for consumer in
            self.session.take().into_iter().flat_map(|session| session.consumers.into_values())
        {
            consumer.status.send_modify(|status| status.evicted = Some(cause.clone()));
        }
        if let Storage::Temporary(until) = &mut self.storage {
            *until = Instant::now() + READER_LINGER;
        }
    }

    pub fn evict_legacy(&mut self, cause: &Error) {
        let consumers = self.session.iter().flat_map(|session| &session.consumers);
        let legacy: Vec<_> = consumers
            .filter(|(_, it)| it.options.client.is_legacy)
            .map(|(&token, _)| token)
            .collect();
        for consumer in legacy.into_iter().filter_map(|token| self.remove_consumer(token)) {
            consumer.status.send_modify(|status| status.evicted = Some(cause.clone()));
        }
    }

    fn remove_consumer(&mut self, token: Token) -> Option<AttachedConsumer> {
        let session = self.session.as_mut()?;
        let consumer = session.consumers.remove(&token)?;
        session.instances.remove(&consumer.options.attachment.instance);
        session.to_tell_of_end.remove(&token);
        let was_active = session.dispatcher.active();
        session.dispatcher.leave(token);
        session.announce_roles([was_active, session.dispatcher.active()]);
        self.session.take_if(|session| session.consumers.is_empty());
        Some(consumer)
    }
}

impl Session {
    fn check_newcomer(&self, new: &ConsumerOptions) -> Result<()> {
        let name = &new.subscription;
        // All members agree on it.
        let is_sticky = self.dispatcher.members().next().map(|it| !it.sticky_ranges.is_empty());
        if self.dispatcher.kind != new.kind {
            Err(Error::busy(format!(
                "subscription {name:?} has {} consumers",
                type_name(self.dispatcher.kind)
            )))
        } else if matches!(new.kind, SubscriptionType::Exclusive | SubscriptionType::Stream) {
            Err(Error::busy(format!("subscription {name:?} already has a consumer")))
        } else if self.instances.contains_key(&new.attachment.instance) {
            Err(Error::unavailable("the consumer has attached again since"))
        } else if self.read_compacted != new.read_compacted {
            Err(Error::busy(format!("the consumers of {name:?} differ on reading compacted")))
        } else if is_sticky == Some(new.sticky_ranges.is_empty()) {
            Err(Error::busy(format!("the consumers of {name:?} differ on using sticky ranges")))
        } else if new.sticky_ranges.iter().any(|it| self.dispatcher.is_taken(&slots(it))) {
            Err(Error::new(
                ErrorKind::AlreadyExists,
                format!("another consumer of {name:?} has some of those slots"),
            ))
        } else {
            Ok(())
        }
    }

    /// Tells those of these Failover consumers whose role has changed.
    fn announce_roles(&self, tokens: impl IntoIterator<Item = Option<Token>>) {
        if self.dispatcher.kind != SubscriptionType::Failover {
            return;
        }
        for token in tokens.into_iter().flatten() {
            let Some(consumer) = self.consumers.get(&token) else { continue };
            let role = Some(self.dispatcher.active() == Some(token));
            consumer
                .status
                .send_if_modified(|status| std::mem::replace(&mut status.is_active, role) != role);
        }
    }
}

/// Of a sticky range that has been checked.
fn slots(range: &RangeInclusive<i64>) -> RangeInclusive<u16> {
    *range.start() as u16..=*range.end() as u16
}

/// As Pulsar spells it.
pub fn type_name(kind: SubscriptionType) -> &'static str {
    match kind {
        SubscriptionType::Exclusive => "Exclusive",
        SubscriptionType::Shared => "Shared",
        SubscriptionType::Failover => "Failover",
        SubscriptionType::KeyShared => "Key_Shared",
        SubscriptionType::Stream => "Stream",
    }
}

pub fn no_such_subscription(name: &str) -> Error {
    Error::not_found(format!("subscription {name:?} does not exist"))
}

impl SegmentHandle {
    /// Returns whether this call made it.
    pub async fn create_subscription(&self, name: &str, start: Target) -> Result<bool> {
        check_label("subscription name", name)?;
        let (name, start) = (Arc::<str>::from(name), self.resolve(start).await?);
        self.ask(move |segment, reply| {
            if segment.is_volatile {
                return drop(
                    reply
                        .send(Err(Error::invalid("a non-persistent topic keeps no subscriptions"))),
                );
            }
            let is_new = !segment.subscriptions.contains_key(&name);
            if is_new {
                if let Err(error) = segment.check_room_for_subscription() {
                    return drop(reply.send(Err(error)));
                }
                segment.add_subscription(name.clone(), true, segment.cursor_at(start));
            }
            segment.when_created(&name, move |_| _ = reply.send(Ok(is_new)));
        })
        .await
    }

    pub async fn delete_subscription(&self, name: &str, force: bool) -> Result<()> {
        let name = name.to_owned();
        self.ask(move |segment, reply| segment.delete_subscription(&name, None, force, reply)).await
    }
}

impl Segment {
    pub(super) fn attach_consumer(
        &mut self,
        token: Token,
        options: ConsumerOptions,
        status: watch::Sender<Status>,
        reply: Reply<Progress>,
    ) {
        let name = options.subscription.clone();
        match self.admit_consumer(token, options, status) {
            Ok(progress) => self.when_created(&name, move |_| _ = reply.send(Ok(progress))),
            Err(error) => _ = reply.send(Err(error)),
        }
    }

    fn admit_consumer(
        &mut self,
        token: Token,
        options: ConsumerOptions,
        status: watch::Sender<Status>,
    ) -> Result<Progress> {
        self.check_protocol(&options.client)?;
        let name = options.subscription.clone();
        let is_durable = options.is_durable && !self.is_volatile;
        // What an earlier load of a non-persistent topic held is gone.
        let resume =
            options.resume.filter(|it| !self.is_volatile || it.generation >= self.first_generation);
        if resume.is_some_and(|resume| resume.offset > self.data.log.view().end()) {
            return Err(Error::unavailable("the consumer has heard from a later owner"));
        }
        if !self.subscriptions.contains_key(&name) {
            if is_durable {
                self.check_room_for_subscription()?;
            }
            let cursor = match resume {
                Some(_) if is_durable => return Err(no_such_subscription(&name)),
                Some(resume) if options.kind == SubscriptionType::Exclusive => {
                    Cursor::starting_at(resume.offset)
                }
                _ if self.is_volatile => self.cursor_at(Target::Latest),
                _ => self.cursor_at(options.start.clone()),
            };
            self.add_subscription(name.clone(), is_durable, cursor).generation =
                resume.map_or(self.first_generation, |resume| resume.generation);
        }

        let (partition, max_unacked) = (self.key.partition(), self.broker.settings.max_unacked);
        // Pulsar's clients send no acks on a non-persistent topic.
        let is_silent = self.is_volatile && options.client.is_legacy;
        let limit = match self.is_volatile {
            true => UnackedLimit::Forgets(max_unacked.min(MAX_VOLATILE_UNACKED)),
            false => UnackedLimit::Stops(max_unacked),
        };
        let hides_deletions_below = self.deletions_needless_below(&options);
        let subscription = self.subscriptions.get_mut(&name).expect("it was just added");
        if subscription.is_durable() != is_durable {
            return Err(Error::invalid(format!(
                "subscription {name:?} cannot be both durable and a reader's"
            )));
        }
        let instance = options.attachment.instance;
        let replaced = subscription.session.as_ref().and_then(|session| {
            let token = *session.instances.get(&instance)?;
            options
                .attachment
                .replaces(session.consumers[&token].options.attachment)
                .then_some(token)
        });
        if let Some(old) = replaced.and_then(|token| subscription.remove_consumer(token)) {
            old.status.send_modify(|it| {
                it.evicted = Some(Error::unavailable("the consumer has attached again"))
            });
        }
        subscription.session.as_ref().map_or(Ok(()), |session| session.check_newcomer(&options))?;

        let generation = subscription.generation;
        let resume = resume.filter(|it| {
            it.generation == generation && options.kind == SubscriptionType::Exclusive
        });
        let offset = subscription.cursor.floor().max(resume.map_or(0, |resume| resume.offset));
        let session = subscription.session.get_or_insert_with(|| Session {
            dispatcher: Dispatcher::new(options.kind, partition, limit, offset),
            consumers: HashMap::new(),
            read_compacted: options.read_compacted,
            hides_deletions_below,
            instances: HashMap::new(),
            to_tell_of_end: BTreeSet::new(),
            ahead: Held::default(),
            recalled: Held::default(),
            is_reading: false,
            is_released: false,
        });
        let was_active = session.dispatcher.active();
        session.instances.insert(instance, token);
        session.dispatcher.join(geminga_proto::build!(Member {
            token,
            instance,
            is_silent,
            name: options.name.clone(),
            priority: options.priority,
            sticky_ranges: options.sticky_ranges.iter().map(slots).collect(),
        }));
        session.consumers.insert(
            token,
            AttachedConsumer { options, status, fetch: None, unfolding: None, knows_end: false },
        );
        session.announce_roles([was_active, session.dispatcher.active(), Some(token)]);
        self.attended.insert(name.clone());
        self.dispatch(&name);
        Ok(Progress { generation, offset })
    }

    pub(super) fn detach_consumer(&mut self, name: &Arc<str>, token: Token) {
        let removed = self.subscriptions.get_mut(name).and_then(|it| it.remove_consumer(token));
        // A consumer that was evicted comes here too, once its front end lets go of it.
        let subscription = self.subscriptions.get(name);
        if subscription.is_none_or(|it| it.session.is_none()) {
            self.attended.remove(name);
        }
        if removed.is_none() {
            return;
        }
        self.active_at = unix_millis();
        if subscription.is_some_and(|it| it.session.is_none() && !it.is_durable()) {
            self.subscriptions.remove(name);
        }
        self.dispatch(name);
    }

    fn check_room_for_subscription(&self) -> Result<()> {
        if self.subscriptions.len() >= MAX_SUBSCRIPTIONS {
            return Err(Error::busy(format!(
                "a topic may have at most {MAX_SUBSCRIPTIONS} subscriptions"
            )));
        }
        self.broker.catalog.check_room()
    }

    /// The cursor exists at once, so that retention respects it while its key is being written.
    fn add_subscription(
        &mut self,
        name: Arc<str>,
        is_durable: bool,
        cursor: Cursor,
    ) -> &mut Subscription {
        let number = self.broker.unique_number();
        let storage = if is_durable {
            Storage::Creating(Vec::new())
        } else {
            Storage::Temporary(Instant::now())
        };
        if is_durable {
            let key = self.key.subscriptions_prefix() + &name;
            let record = records::Subscription { start: cursor.floor(), ..Default::default() };
            // The topic's new version makes a concurrent addition of partitions see it.
            let txn = self.guard.clone().put(key, record.to_stored()).touch(self.key.topic_key());
            let name = name.clone();
            self.write_metadata(txn, move |segment, stat| {
                segment.on_created(&name, number, record.id(stat))
            });
        }
        self.subscriptions.entry(name).or_insert(Subscription::new(number, storage, cursor))
    }

    fn on_created(&mut self, name: &str, number: u64, id: u64) {
        let Some(subscription) = self.subscriptions.get_mut(name).filter(|it| it.number == number)
        else {
            return;
        };
        let creating = std::mem::replace(&mut subscription.storage, Storage::Durable(id));
        // A start inside a batch is more than its key holds.
        if subscription.cursor.unacked_in(subscription.cursor.floor()).is_some() {
            let records = subscription.to_records();
            self.save(records);
        }
        self.note_drained(name);
        if let Storage::Creating(waiting) = creating {
            waiting.into_iter().for_each(|job| job(self));
        }
    }

    /// Runs `job` now, unless the subscription's key is still being written.
    pub(super) fn when_created(
        &mut self,
        name: &str,
        job: impl FnOnce(&mut Self) + Send + 'static,
    ) {
        match self.subscriptions.get_mut(name).map(|subscription| &mut subscription.storage) {
            Some(Storage::Creating(waiting)) => waiting.push(Box::new(job)),
            _ => job(self),
        }
    }

    pub(super) fn delete_subscription(
        &mut self,
        name: &str,
        asker: Option<Token>,
        force: bool,
        reply: Reply<()>,
    ) {
        let name = name.to_owned();
        self.when_created(&name.clone(), move |segment| {
            let Some(subscription) = segment.subscriptions.get_mut(&*name) else {
                return drop(reply.send(Err(no_such_subscription(&name))));
            };
            let mut consumers =
                subscription.session.iter().flat_map(|session| session.consumers.keys());
            if !force && consumers.any(|&token| Some(token) != asker) {
                return drop(
                    reply.send(Err(Error::busy(format!("subscription {name:?} has consumers")))),
                );
            }
            subscription.evict_all(&Error::not_found(format!("subscription {name:?} was deleted")));
            if !segment.subscriptions.remove(&*name).is_some_and(|it| it.is_durable()) {
                return drop(reply.send(Ok(())));
            }
            let key = segment.key.subscriptions_prefix() + &name;
            let txn = segment.guard.clone().delete(key).touch(segment.key.topic_key());
            segment.write_metadata(txn, |_, _| _ = reply.send(Ok(())));
        });
    }
}
