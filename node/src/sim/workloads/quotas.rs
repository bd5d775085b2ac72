//! Limits on rates and counts are reached and hold, and cost no message its place.

use std::time::Duration;

use futures::future::join_all;
use geminga_client::Message;
use geminga_client::admin::Policies;
use geminga_client::admin::policies::Rate;
use geminga_proto::{ErrorKind, MessageId, Result};
use rand::random_range;

use super::{RECOVERY_TIME, User, check, check_eq};
use crate::model::ignore_existing;
use crate::sim::plan::pick;
use crate::sim::trace;

const SUBSCRIPTION: &str = "s";
/// How many seconds' worth of the publish rate are sent at once.
const BURST_SECONDS: u64 = 5;
/// What attaching, storing and reading may add to the time that a rate asks for.
const OVERHEAD: Duration = Duration::from_secs(2);

struct Round<'a> {
    user: &'a User,
    /// The position in the trace from before the topic's first load.
    start: usize,
    /// These two are in messages a second.
    publish_rate: u64,
    dispatch_rate: u64,
    max_producers: u64,
    max_topics: u64,
}

/// When each message of a throttled flow arrived.
struct Flow {
    since: Duration,
    /// The position in the trace at that time.
    start: usize,
    arrivals: Vec<Duration>,
}

pub async fn run(user: &User) -> Result<()> {
    let round = Round {
        user,
        start: trace::length(),
        publish_rate: random_range(3..7),
        dispatch_rate: random_range(3..7),
        max_producers: random_range(1..4),
        max_topics: random_range(2..5),
    };
    let rate = Rate::new(Some(round.dispatch_rate), None, 1);
    let limits = Policies::default()
        .with_publish_rate(Some(round.publish_rate), None)
        .with_max_producers(round.max_producers)
        .with_max_topics(round.max_topics);
    let choices = [limits.with_dispatch_rate(rate), limits.with_subscription_dispatch_rate(rate)];
    user.set_namespace_policies(pick(&choices)).await;
    user.create_topic().await;
    user.create_subscription(SUBSCRIPTION).await;
    let ((), outcome) = tokio::join!(round.race_for_topics(), round.use_the_topic());
    outcome
}

impl Round<'_> {
    /// No topic is deleted, so whatever the faults, the namespace must end up exactly full.
    async fn race_for_topics(&self) {
        let user = self.user;
        let created = join_all((0..=self.max_topics).map(|it| self.create_topic(it))).await;
        let list = async || user.admin.list_topics(&user.namespace).await;
        let listed = Vec::from_iter(user.insist("list", list).await.into_iter().map(|it| it.name));
        check_eq!(user, listed.len() as u64, self.max_topics, format!("the number of {listed:?}"));
        for (topic, is_created) in created {
            let is_listed = listed.iter().any(|it| it.ends_with(&topic));
            check_eq!(user, is_listed, is_created, format!("whether {topic} exists"));
        }
    }

    /// Through a client of its own. Returns the topic's name, and whether there was room for it.
    async fn create_topic(&self, number: u64) -> (String, bool) {
        let user = self.user;
        let (admin, topic) = (user.world.client().admin(), format!("{}-{number}", user.topic));
        let create = async || match admin.create_topic(&topic).await {
            Err(error) if error.kind() == ErrorKind::InvalidArgument => Ok(false),
            created => ignore_existing(created).map(|()| true),
        };
        let is_created = user.insist(&format!("create {topic}"), create).await;
        (topic, is_created)
    }

    async fn use_the_topic(&self) -> Result<()> {
        self.crowd_producers().await?;
        let mut receipted = Vec::new();
        let sent = self.publish(&mut receipted).await;
        self.user.maybe_unload().await;
        self.consume(&receipted).await?;
        match sent {
            // Any topic may move, and the producer's name may expire just then.
            Err(error) if error.kind() == ErrorKind::OutcomeUnknown && self.loads() > 1 => Ok(()),
            outcome => outcome,
        }
    }

    fn loads(&self) -> u64 {
        self.user.loads_since(self.start) as u64
    }

    async fn crowd_producers(&self) -> Result<()> {
        let (user, most) = (self.user, self.max_producers);
        let (since, mut producers) = (user.world.now(), Vec::new());
        for _ in 0..most {
            producers.push(user.producer().await?);
        }
        match user.producer().await {
            Err(error) if error.kind() == ErrorKind::Busy => {}
            outcome => {
                producers.push(outcome?);
                // It may take the place of one that has to reconnect.
                let was_away = !user.world.is_calm_since(since) || self.loads() > 1;
                check!(user, was_away, "it took a producer beyond its limit of {most}");
            }
        }
        let attached = user.stats().await.publishers.len() as u64;
        check!(user, attached <= most, "it has {attached} producers, over its limit of {most}");
        for producer in producers {
            user.call("close", producer.close()).await?;
        }
        Ok(())
    }

    /// Stops at the first send that fails. A throttled producer needs a client of its own.
    async fn publish(&self, receipted: &mut Vec<Option<MessageId>>) -> Result<()> {
        let (user, client) = (self.user, self.user.world.client());
        let create = client.producer(&user.topic).batching(false).create();
        let producer = user.call("create a producer", create).await?;
        let (mut flow, mut receipts) = (Flow::begin(user), Vec::new());
        for number in 0..BURST_SECONDS * self.publish_rate {
            receipts.push(producer.enqueue(Message::new(number.to_string())).await?);
        }
        for receipt in receipts {
            receipted.push(user.call("await a receipt", receipt).await?.id);
            flow.arrivals.push(user.world.now());
        }
        self.check_rate("receipted", &flow, self.publish_rate);
        user.call("close", producer.close()).await
    }

    /// It acks nothing, since waiting for acks would slow it down as a limit does.
    async fn consume(&self, receipted: &[Option<MessageId>]) -> Result<()> {
        let (user, mut flow) = (self.user, Flow::begin(self.user));
        let mut consumer = user.subscribe(user.client.consumer(&user.topic, SUBSCRIPTION)).await?;
        for (number, id) in receipted.iter().enumerate() {
            let (received, payload) = (user.receive(&mut consumer).await?, number.to_string());
            flow.arrivals.push(user.world.now());
            let seen = (Some(received.id), &*received.message.payload);
            check_eq!(user, seen, (*id, payload.as_bytes()), "the next message");
        }
        self.check_rate("delivered", &flow, self.dispatch_rate);
        user.call("close", consumer.close()).await
    }

    fn check_rate(&self, verb: &str, flow: &Flow, rate: u64) {
        let user = self.user;
        // Each load brings a second's worth, and the entry that exceeds an allowance still passes.
        let slack = self.loads() * (rate + 1);
        let is_undisturbed = user.world.is_calm_since(flow.since.saturating_sub(RECOVERY_TIME))
            && user.loads_since(flow.start) == 0;
        for (count, &at) in (1u64..).zip(&flow.arrivals) {
            let took = at - flow.since;
            let time_for = |count: u64| Duration::from_millis(1000 * count / rate);
            let told = format!("{count} were {verb} in {took:?}, at a limit of {rate} a second");
            check!(user, took >= time_for(count.saturating_sub(slack)), "{told}");
            check!(user, took <= time_for(count) + OVERHEAD || !is_undisturbed, "only {told}");
        }
    }
}

impl Flow {
    fn begin(user: &User) -> Self {
        Self { since: user.world.now(), start: trace::length(), arrivals: Vec::new() }
    }
}
