//! The rules whose point is *when* something happens, with the time and each outcome given by hand.

mod transactions;

use std::sync::Arc;

use bytes::Bytes;
use geminga_proto::entry::{self, Compression, Entry, Message, Origin};
use geminga_proto::v1::policies::backlog_quota::Action;
use geminga_proto::v1::{AccessMode, Policies, SubscriptionType};
use geminga_proto::{Error, ErrorKind};
use geminga_raft::Stat;

use super::*;
use crate::model::SegmentKey;
use crate::settings::Settings;

const PRODUCER: ClientId = 1;
const CONSUMER: ClientId = 2;
const SECOND: Duration = Duration::from_secs(1);
const DAY: Duration = Duration::from_secs(24 * 3600);

struct Bench {
    segment: Segment,
    now: Now,
    /// Every entry appended, which also stands for the cache.
    data: Vec<Bytes>,
    state_end: u64,
}

impl Cache for Vec<Bytes> {
    fn get(&self, offset: u64) -> Option<Bytes> {
        self.as_slice().get(offset as usize).cloned()
    }

    fn next_held(&self, offset: u64) -> Option<u64> {
        Some(offset)
    }
}

impl Bench {
    fn new(policies: Policies) -> Self {
        let now = Now { wall: 1_800_000_000_000, steady: Duration::ZERO };
        Self::load(policies, now, Vec::new())
    }

    /// With no state log, so all of `data` is replayed.
    fn load(policies: Policies, now: Now, data: Vec<Bytes>) -> Self {
        let (mut restored, index) = (Restored::default(), LogIndex::volatile(7, data.len() as u64));
        (0..).zip(&data).for_each(|(offset, it)| restored.replay_data(offset, it).unwrap());
        restored.finish(&index);
        let load = Load {
            config: Arc::new(Config::from(&Settings::default())),
            key: Arc::new(SegmentKey::new("t".parse().unwrap(), 1)),
            topic: TopicState { policies, ..TopicState::default() },
            record: Default::default(),
            revision: 1,
            data: index,
            state_end: 0,
            compacted: None,
            active_at: now.wall,
            idle_since: Default::default(),
            needs_outcomes_after: None,
        };
        let mut bench = Self { segment: restored.into_segment(now, load), now, data, state_end: 0 };
        let effects = bench.step(Input::Started);
        if effects.iter().any(|it| matches!(it, Effect::Search(_))) {
            bench.step(Input::Found(Ok(Found { offset: 0, broker_time: None })));
        }
        bench
    }

    fn step(&mut self, input: Input) -> Vec<Effect> {
        let effects = self.segment.step(self.now, input, &self.data);
        for effect in &effects {
            match effect {
                Effect::AppendData(entries) => self.data.extend(entries.0.clone()),
                Effect::AppendState(entries) => self.state_end += entries.0.len() as u64,
                _ => {}
            }
        }
        effects
    }

    fn ask(&mut self, request: Request) -> Vec<Effect> {
        self.step(Input::Request(0, request))
    }

    fn confirm_data(&mut self) -> Vec<Effect> {
        self.step(Input::DataConfirmed(LogIndex::volatile(7, self.data.len() as u64)))
    }

    fn confirm_state(&mut self) -> Vec<Effect> {
        self.step(Input::StateConfirmed(self.state_end))
    }

    fn pass(&mut self, time: Duration) {
        self.now = Now { wall: self.now.wall_in(time), steady: self.now.steady + time };
    }

    /// How long it is until the deadline.
    fn time_left(&self) -> Option<Duration> {
        self.segment.deadline(self.now).map(|deadline| deadline - self.now.steady)
    }

    fn wait_for_deadline(&mut self) -> Vec<Effect> {
        self.pass(self.time_left().expect("it has a deadline"));
        self.step(Input::Timer)
    }

    fn attach_producer(&mut self, resume: Option<Resume>) -> Vec<Effect> {
        let options = ProducerOptions {
            name: "p".into(),
            attachment: Attachment { instance: 5, attempt: 0 },
            resume,
            access: AccessMode::Shared,
            topic_epoch: None,
            routing: Routing::ClientsOwn,
            lane: None,
            deduplication: Some(true),
            has_schema: false,
            encrypts: false,
            client: ClientInfo::default(),
        };
        self.ask(Request::AttachProducer(PRODUCER, Box::new(options)))
    }

    fn publish(&mut self, message: Message) -> Vec<Effect> {
        let origin = Origin { producer_name: "p", publish_time: self.now.wall };
        let entries =
            vec![Entry::parse(entry::pack(origin, Compression::None, &[message])).unwrap()];
        self.ask(Request::Publish(Publish {
            id: PRODUCER,
            name: "p".into(),
            entries,
            refusal: None,
        }))
    }

    /// Leaves it waiting for entries.
    fn attach_consumer(&mut self) -> ConsumerRef {
        let options = consumer_options(SubscriptionType::Shared);
        self.attach_consumer_with(CONSUMER, options)
    }

    fn attach_consumer_with(&mut self, id: ClientId, options: ConsumerOptions) -> ConsumerRef {
        self.ask(Request::AttachConsumer(id, Box::new(options)));
        if id == CONSUMER {
            self.step(Input::MetadataWritten(Stat { version: 9, created: 9, ctime: 0, mtime: 0 }));
        }
        let consumer = ConsumerRef { subscription: "s".into(), id };
        let permits = Permits { messages: 10, bytes: 1000 };
        self.ask(Request::Fetch { consumer: consumer.clone(), permits, knows_end: false });
        consumer
    }
}

fn consumer_options(kind: SubscriptionType) -> ConsumerOptions {
    ConsumerOptions {
        subscription: "s".into(),
        kind,
        start: Target::Earliest,
        is_durable: true,
        name: String::new(),
        priority: 0,
        sticky_ranges: Vec::new(),
        is_unordered: false,
        buckets: None,
        read_compacted: false,
        expects_bytes: false,
        subscription_properties: Default::default(),
        is_replicated: false,
        attachment: Attachment { instance: 6, attempt: 0 },
        resume: None,
        client: ClientInfo::default(),
    }
}

fn numbered(sequence_id: u64) -> Message {
    Message::new("payload").with_sequence_id(sequence_id)
}

fn answers(effects: Vec<Effect>) -> Vec<Answer> {
    let answers = effects.into_iter().filter_map(|effect| match effect {
        Effect::Reply(_, answer) => Some(answer.unwrap()),
        _ => None,
    });
    answers.collect()
}

#[test]
fn a_message_is_receipted_and_sent_only_once_stored_and_so_is_its_ack() {
    let mut bench = Bench::new(Policies::default());
    bench.attach_producer(None);
    let consumer = bench.attach_consumer();
    assert!(answers(bench.publish(numbered(0))).is_empty());
    assert!(answers(bench.publish(numbered(0))).is_empty(), "a duplicate waits for its original");

    let answered = answers(bench.confirm_data());
    let [Answer::Published(first), Answer::Published(again), Answer::Entries(sent, None)] =
        &answered[..]
    else {
        panic!("{answered:?}");
    };
    assert_eq!(
        (first.receipts[0].position, again.receipts[0].position),
        (Some(sent[0].position), None)
    );

    let ack = Ack::new(None, vec![(sent[0].position, Default::default())]);
    assert!(answers(bench.ask(Request::Ack(consumer, ack))).is_empty());
    assert!(matches!(answers(bench.confirm_state())[..], [Answer::Done]));
}

#[test]
fn the_cache_serves_a_segment_only_while_its_subscriptions_keep_up() {
    struct HeldFrom(u64);
    impl Cache for HeldFrom {
        fn get(&self, _: u64) -> Option<Bytes> {
            None
        }

        fn next_held(&self, offset: u64) -> Option<u64> {
            Some(offset.max(self.0))
        }
    }

    let mut bench = Bench::new(Policies::default());
    bench.attach_producer(None);
    assert!(!bench.segment.is_served_by(&HeldFrom(0)), "nobody has subscribed yet");
    let consumer = bench.attach_consumer();
    bench.publish(numbered(0));
    bench.confirm_data();
    assert!(bench.segment.is_served_by(&HeldFrom(0)));
    assert!(!bench.segment.is_served_by(&HeldFrom(1)), "an unacked entry has left the cache");
    bench.step(Input::ConsumerLeft(consumer));
    assert!(!bench.segment.is_served_by(&HeldFrom(0)), "nothing new is cached without consumers");
}

/// The offsets that were delivered.
fn delivered(effects: Vec<Effect>) -> Vec<u64> {
    let each = answers(effects).into_iter().flat_map(|answer| match answer {
        Answer::Entries(sent, _) => sent,
        _ => Vec::new(),
    });
    each.map(|it| it.offset).collect()
}

#[test]
fn a_dispatch_rate_lets_its_share_through_in_each_period_whatever_the_wall_clock_does() {
    let rate = geminga_proto::v1::policies::Rate::new(Some(2), None, 10);
    let mut bench = Bench::new(Policies::default().with_dispatch_rate(rate));
    bench.attach_producer(None);
    let consumer = bench.attach_consumer();
    let fetch = |bench: &mut Bench| {
        let (consumer, permits) = (consumer.clone(), Permits { messages: 10, bytes: 1000 });
        delivered(bench.ask(Request::Fetch { consumer, permits, knows_end: false }))
    };
    (0..5).for_each(|number| drop(bench.publish(numbered(number))));
    assert_eq!(delivered(bench.confirm_data()), [0, 1]);
    bench.now.wall -= 3_600_000;
    for (period, expected) in [(1, vec![2, 3]), (2, vec![4])] {
        assert!(fetch(&mut bench).is_empty());
        let mut waits = std::iter::repeat_with(|| delivered(bench.wait_for_deadline())).take(3);
        assert_eq!(waits.find(|it| !it.is_empty()), Some(expected));
        assert_eq!(bench.now.steady, period * 10 * SECOND);
    }
    assert_eq!(bench.time_left(), None);
}

#[test]
fn a_message_is_stuck_once_it_has_been_the_oldest_for_long_even_with_several_consumers_in_turn() {
    let causes = |bench: &Bench| {
        Vec::from_iter(
            bench.segment.explain("s").unwrap().0.findings.into_iter().map(|it| it.cause),
        )
    };
    let mut bench = Bench::new(Policies::default());
    bench.attach_producer(None);
    let consumer = bench.attach_consumer();
    (0..2).for_each(|number| drop(bench.publish(numbered(number))));
    bench.confirm_data();
    bench.pass(20 * SECOND);
    bench.step(Input::ConsumerLeft(consumer));
    assert_eq!(causes(&bench), ["NO_CONSUMER"]);
    let consumer = bench.attach_consumer();
    assert!(causes(&bench).is_empty());
    bench.pass(10 * SECOND);
    bench.step(Input::Looked { is_use: false });
    assert_eq!(causes(&bench), ["STUCK_MESSAGE"]);

    let first = geminga_proto::Position { ledger: 7, entry: 0 };
    bench.ask(Request::Ack(consumer, Ack::new(None, vec![(first, Default::default())])));
    assert!(causes(&bench).is_empty(), "the next has only just become the oldest");
}

#[test]
fn an_idle_segment_has_no_deadline_even_with_clients_attached() {
    let mut bench = Bench::new(Policies::default());
    assert_eq!(bench.time_left(), None);
    bench.attach_producer(None);
    bench.attach_consumer();
    bench.publish(numbered(0));
    bench.confirm_data();
    assert!(bench.wait_for_deadline().is_empty());
    assert_eq!(bench.time_left(), None);
    bench.step(Input::Looked { is_use: false });
    assert_eq!(bench.time_left(), None);
}

#[test]
fn a_delayed_message_is_sent_at_its_time_and_nothing_wakes_the_segment_before() {
    let mut bench = Bench::new(Policies::default());
    bench.attach_producer(None);
    bench.attach_consumer();
    let due = bench.now.wall_in(3 * DAY);
    bench.publish(numbered(0).with_deliver_at(due));
    assert!(matches!(answers(bench.confirm_data())[..], [Answer::Published(_)]));
    assert!(bench.wait_for_deadline().is_empty());
    assert!(matches!(answers(bench.wait_for_deadline())[..], [Answer::Entries(..)]));
    assert_eq!(bench.now.wall, due);
}

#[test]
fn a_write_that_is_never_confirmed_fails_the_segment_at_the_timeout() {
    let mut bench = Bench::new(Policies::default());
    bench.attach_producer(None);
    bench.publish(numbered(0));
    assert!(bench.wait_for_deadline().is_empty());
    assert!(matches!(bench.wait_for_deadline()[..], [Effect::Fail(_)]));
    assert_eq!(bench.now.steady, Settings::default().write_timeout);
}

#[test]
fn a_producer_that_was_quiet_for_days_is_still_known_just_after_a_failover() {
    let mut bench = Bench::new(Policies::default());
    bench.attach_producer(None);
    bench.publish(numbered(4));
    bench.confirm_data();
    bench.pass(3 * DAY);

    for (is_late, is_unknown) in [(false, false), (true, true)] {
        let mut next = Bench::load(Policies::default(), bench.now, bench.data.clone());
        if is_late {
            assert_eq!(next.time_left(), Some(SECOND));
            next.wait_for_deadline();
        }
        next.confirm_state();
        let answered = answers(next.attach_producer(Some(Resume { sequence_id: 5, log_end: 0 })));
        let [Answer::ProducerAttached(attached, _)] = &answered[..] else { panic!("{answered:?}") };
        assert_eq!(attached.outcome_unknown, is_unknown);
    }
}

#[test]
fn a_quota_judges_the_backlog_of_one_moment_and_its_removal_needs_no_read() {
    let quota = Policies::default().with_backlog_bytes(1, Action::FailProducers);
    let mut bench = Bench::new(quota);
    bench.attach_producer(None);
    bench.attach_consumer();
    bench.publish(numbered(0));
    bench.confirm_data();
    let search = bench.wait_for_deadline();
    assert!(matches!(search[..], [Effect::Search(Search::BacklogWithin { from: 0, end: 1, .. })]));
    let effects = bench.step(Input::Found(Ok(Found { offset: 1, broker_time: None })));
    let [Effect::Evict(PRODUCER, cause)] = &effects[..] else { panic!("{effects:?}") };
    assert_eq!(cause.kind(), ErrorKind::QuotaExceeded);

    let policies = Policies::default().with_ttl(60);
    bench.step(Input::TopicChanged(Box::new(TopicState { policies, ..TopicState::default() })));
    bench.wait_for_deadline();
    bench.step(Input::Found(Err(Error::corrupt("an entry cannot be read"))));
    assert!(matches!(answers(bench.attach_producer(None))[..], [Answer::ProducerAttached(..)]));
}
