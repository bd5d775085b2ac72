//! The topics of a run, and the clients that use them until they are told to stop.

mod admin;
mod changing;
mod consuming;
mod limits;
mod producing;
mod registers;
mod schemas;
mod strangers;
pub mod websocket;

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use geminga_client::admin::policies::Rate;
use geminga_client::admin::{Policies, Scope};
use geminga_client::{Admin, SubscriptionType};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::bank::{self, OpenBank};
use super::clients::Library::{Go, Java, Java5, Python, Sdk};
use super::clients::Style::{Batched, Chunked, Delayed, Plain};
use super::clients::{CLASSIC_TOPIC, Clients, Library, Style, Subscription};
use super::history::Kind::{self, Exclusive, Failover, KeyShared, Reader, Shared, Stream};
use super::{GaveUp, audit};
use crate::PATIENCE;

/// Before a client that was refused asks again.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(300);
/// The clients of an idle topic come for the first part of each period.
const VISIT: Duration = Duration::from_millis(1500);
const VISIT_PERIOD: Duration = Duration::from_secs(8);

/// With the bytes after which a partition or a segment is compacted again.
const COMPACTED: [(&str, u64); 2] = [("partitioned", 64 << 10), ("scalable", 512 << 10)];

/// How much a run uses. Each has all that the one before it has.
#[derive(Clone, Copy, PartialEq)]
pub enum Breadth {
    /// What the last release can serve.
    Released,
    /// What the check of a restored cluster can account for.
    Restorable,
    /// The cluster must demand tokens.
    Everything,
}

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    /// With this many partitions; 0 is a plain topic.
    Regular(u32),
    /// Its clients leave for long enough that it is closed.
    Idle,
    Scalable,
    /// Regular at first.
    Migrating(u32),
}

struct Topic {
    name: &'static str,
    shape: Shape,
    producers: &'static [(Library, Style)],
    /// Each with its number of consumers.
    subscriptions: &'static [(Library, Kind, usize)],
}

/// A role that begins with one of Pulsar's clients takes the next each time that it returns.
const TOPICS: [Topic; 6] = [
    Topic {
        name: "plain",
        shape: Shape::Regular(0),
        producers: &[(Sdk, Plain), (Sdk, Chunked), (Python, Chunked)],
        subscriptions: &[
            (Sdk, Exclusive, 1),
            (Java, Exclusive, 1),
            (Go, Shared, 2),
            (Python, Reader, 1),
        ],
    },
    Topic {
        name: "partitioned",
        shape: Shape::Regular(2),
        producers: &[(Sdk, Batched), (Java, Batched), (Go, Plain)],
        subscriptions: &[
            (Sdk, Failover, 2),
            (Sdk, KeyShared, 2),
            (Python, Failover, 2),
            (Go, KeyShared, 2),
        ],
    },
    Topic {
        name: "scalable",
        shape: Shape::Scalable,
        producers: &[(Sdk, Batched), (Sdk, Chunked)],
        subscriptions: &[(Sdk, Stream, 2), (Sdk, Shared, 2), (Sdk, KeyShared, 2), (Sdk, Reader, 1)],
    },
    Topic {
        name: "migrating-plain",
        shape: Shape::Migrating(0),
        producers: &[(Sdk, Chunked), (Python, Plain)],
        subscriptions: &[(Sdk, Exclusive, 1)],
    },
    Topic {
        name: CLASSIC_TOPIC,
        shape: Shape::Migrating(2),
        producers: &[(Sdk, Batched), (Go, Chunked), (Java5, Plain)],
        subscriptions: &[
            (Sdk, Stream, 2),
            (Sdk, Reader, 1),
            (Python, KeyShared, 2),
            (Java5, Stream, 1),
        ],
    },
    Topic {
        name: "idle",
        shape: Shape::Idle,
        producers: &[(Sdk, Plain)],
        subscriptions: &[(Sdk, Shared, 1)],
    },
];

/// The type of the tellers' subscription. The seed picks one.
const TELLERS: [SubscriptionType; 5] = [
    SubscriptionType::Shared,
    SubscriptionType::Failover,
    SubscriptionType::KeyShared,
    SubscriptionType::Stream,
    SubscriptionType::Exclusive,
];

/// What each client's task is given.
struct Role {
    clients: Clients,
    rng: StdRng,
    /// Nothing more is sent or changed, and consumers stay as they are.
    winding_down: CancellationToken,
    stopped: CancellationToken,
    /// On an idle topic, when the first visit began.
    visits_from: Option<Instant>,
    all_nodes_are_new: bool,
}

impl Role {
    /// False once the run is winding down.
    async fn pause(&self, time: Duration) -> bool {
        self.winding_down.run_until_cancelled(sleep(time)).await.is_some()
    }

    fn millis(&mut self, range: std::ops::Range<u64>) -> Duration {
        Duration::from_millis(self.rng.random_range(range))
    }

    /// Waits until the next client is due, and returns when it is to close. Some stay for most of
    /// a run, so that a new attachment cannot cover for one that is stuck.
    async fn next_stay(&mut self) -> Instant {
        if let Some(first) = self.visits_from {
            let periods = first.elapsed().div_duration_f64(VISIT_PERIOD).ceil();
            self.pause((first + VISIT_PERIOD.mul_f64(periods)).duration_since(Instant::now()))
                .await;
            return Instant::now() + VISIT;
        }
        let stay = if self.rng.random_ratio(1, 4) { 60_000..180_000 } else { 2000..20_000 };
        Instant::now() + self.millis(stay)
    }
}

pub struct Workload {
    pub subscriptions: Vec<Arc<Subscription>>,
    pub changed: changing::Changed,
    pub bank: OpenBank,
    breadth: Breadth,
    writers: JoinSet<()>,
    consumers: JoinSet<()>,
    winding_down: CancellationToken,
    stopped: CancellationToken,
}

impl Workload {
    pub fn topics() -> Vec<String> {
        TOPICS.iter().map(|topic| topic.name.to_owned()).collect()
    }

    /// `name` is one of [`Self::topics`].
    pub async fn create_topic(admin: &Admin, name: &str) {
        let topic = TOPICS.into_iter().find(|it| it.name == name).expect("a topic of the workload");
        match topic.shape {
            Shape::Regular(count) | Shape::Migrating(count) => {
                admin.create_partitioned_topic(name, count).await.unwrap()
            }
            Shape::Idle => admin.create_topic(name).await.unwrap(),
            Shape::Scalable => _ = admin.create_scalable_topic(name, 2).await.unwrap(),
        }
    }

    pub async fn start(clients: &Clients, seed: u64, breadth: Breadth) -> Self {
        let all_nodes_are_new = breadth != Breadth::Released;
        let admin = clients.sdk.admin();
        let deduplicate = Policies::default().with_deduplication(true);
        admin.set_policies(Scope::Namespace("public/default"), deduplicate).await.unwrap();

        let bank = OpenBank::open(clients, TELLERS[seed as usize % TELLERS.len()], false).await;
        let mut this = Self {
            subscriptions: Vec::new(),
            changed: changing::Changed::default(),
            bank,
            breadth,
            writers: JoinSet::new(),
            consumers: JoinSet::new(),
            winding_down: CancellationToken::new(),
            stopped: CancellationToken::new(),
        };
        let (mut seeds, start) = (StdRng::seed_from_u64(!seed), Instant::now());
        let mut role = |shape| Role {
            clients: clients.clone(),
            rng: StdRng::seed_from_u64(seeds.random()),
            winding_down: this.winding_down.clone(),
            stopped: this.stopped.clone(),
            visits_from: (shape == Some(Shape::Idle)).then_some(start),
            all_nodes_are_new,
        };
        // On the classic topic, the last release serves only the SDK.
        let is_served =
            |topic, library| all_nodes_are_new || topic != CLASSIC_TOPIC || library == Sdk;
        // Before any client starts, so that the load cannot make a creation time out.
        let mut subscribed = Vec::new();
        for &Topic { name, shape, subscriptions, .. } in &TOPICS {
            Self::create_topic(&admin, name).await;
            if name == CLASSIC_TOPIC && all_nodes_are_new {
                // Clients reach those rates as they catch up after a fault.
                let classic = (Policies::default().with_classic_clients(true))
                    .with_publish_rate(Some(150), None)
                    .with_subscription_dispatch_rate(Rate::new(Some(200), None, 1));
                admin.set_policies(Scope::Topic(name), classic).await.unwrap();
            }
            for &(library, kind, count) in subscriptions.iter().filter(|it| is_served(name, it.0)) {
                let subscription = Subscription::create(
                    clients,
                    name,
                    &format!("{}-{kind:?}", library.family()),
                    kind,
                )
                .await;
                subscribed
                    .extend(std::iter::repeat_n((shape, subscription.clone(), library), count));
                this.subscriptions.push(subscription);
            }
        }
        if breadth == Breadth::Everything {
            for (topic, bytes) in COMPACTED {
                let threshold = Policies::default().with_compaction_threshold(bytes);
                admin.set_policies(Scope::Topic(topic), threshold).await.unwrap();
            }
            limits::create_topic(&admin).await;
            strangers::grant_too_little(&admin).await;
        }
        for (shape, subscription, library) in subscribed {
            this.consumers.spawn(consuming::run(role(Some(shape)), subscription, library));
        }
        for &Topic { name, shape, producers, .. } in &TOPICS {
            for &(library, style) in producers.iter().filter(|it| is_served(name, it.0)) {
                this.writers.spawn(producing::run(role(Some(shape)), name, library, style));
            }
            this.writers.spawn(admin::watch_creation_time(role(None), name));
            match shape {
                Shape::Scalable => {
                    _ = this.writers.spawn(admin::reshape(role(None), name, 3000..9000))
                }
                Shape::Migrating(_) => _ = this.writers.spawn(admin::migrate(role(None), name)),
                Shape::Regular(_) | Shape::Idle => {}
            }
        }
        let (customer, stop) = (this.bank.bank.clone(), this.winding_down.clone());
        this.writers.spawn(async move {
            customer.order_transfers(bank::ORDER_PAUSE, |_| !stop.is_cancelled()).await
        });
        this.writers.spawn(admin::migrate(role(None), bank::ORDERS));
        this.writers.spawn(admin::reshape(role(None), bank::DEBITS, 5000..20_000));
        let registers = registers::Registers::default();
        for _ in 0..3 {
            this.writers.spawn(registers.clone().run(role(None)));
        }
        if all_nodes_are_new {
            for topic in ["partitioned", "scalable"] {
                this.writers.spawn(websocket::run(role(None), topic));
            }
            for change in [changing::Change::Recreate, changing::Change::Grow] {
                this.writers.spawn(this.changed.clone().run(role(None), change));
            }
        }
        if breadth == Breadth::Everything {
            // It has no Key_Shared subscription, whose order the delays would change.
            this.writers.spawn(producing::run(role(None), "plain", Sdk, Delayed));
            this.writers.spawn(limits::run(role(None)));
            this.writers.spawn(schemas::run(role(None)));
            this.writers.spawn(strangers::run(role(None)));
        }
        this
    }

    /// Records what only [`Breadth::Everything`] leaves in the cluster. Nobody may be sending.
    pub async fn audit_the_rest(&self, clients: &Clients) -> Vec<Result<(), GaveUp>> {
        if self.breadth != Breadth::Everything {
            return Vec::new();
        }
        let views = join_all(COMPACTED.map(|(topic, _)| audit::read_compacted(clients, topic)));
        let (mut waits, limited, versions, backup) = tokio::join!(
            views,
            limits::lift_and_read(clients),
            schemas::read(clients),
            audit::verify_backup(clients),
        );
        waits.extend([limited, versions, backup]);
        waits
    }

    /// Waits until every send and admin call has ended.
    pub async fn stop_writing(&mut self) -> Result<(), GaveUp> {
        self.winding_down.cancel();
        finish(&mut self.writers, "producers and admin calls to end").await
    }

    pub async fn stop_consuming(&mut self) -> Result<(), GaveUp> {
        self.stopped.cancel();
        finish(&mut self.consumers, "consumers to close").await
    }
}

async fn finish(tasks: &mut JoinSet<()>, what: &str) -> Result<(), GaveUp> {
    timeout(PATIENCE, std::mem::take(tasks).join_all())
        .await
        .map(drop)
        .map_err(|_| GaveUp::on(what))
}
