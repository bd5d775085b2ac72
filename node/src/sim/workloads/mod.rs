//! What clients and admins do, and what they must see. Each workload has a topic of its own, and
//! checks that against a model.

mod bank;
mod cursor;
mod damage;
mod dead_letters;
mod deduplication;
mod expiry;
mod fencing;
mod idle;
mod object_store;
mod quotas;
mod recreation;
mod replication;
mod schemas;
mod stream;
mod table;
mod tenancy;
mod volatile;

use std::time::Duration;

use futures::future::{OptionFuture, join_all};
use geminga_client::admin::{Policies, Scope};
use geminga_client::{Admin, Client, Consumer, ConsumerBuilder, Message, Producer, Received};
use geminga_proto::v1::TopicStats;
use geminga_proto::{ErrorKind, MessageId, Result};

use super::world::World;
use expiry::Limit;

/// It shares no factor with the length of [`Workload::ALL`], so an extra workload meets each of those.
const EXTRA_PERIOD: u64 = 23;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Workload {
    Stream,
    Cursor,
    Table,
    Expiry(Limit),
    Fencing,
    Recreation,
    Volatile,
    Tenancy,
    Idle,
    Damage,
    Deduplication,
    DeadLetters,
    Bank,
    Replication,
    Schemas,
    Quotas,
}

impl Workload {
    /// Some are listed several times, and so drawn more often. Streams have by far the most ways to
    /// go wrong.
    pub const ALL: &[Self] = &[
        Self::Stream,
        Self::Stream,
        Self::Stream,
        Self::Stream,
        Self::Stream,
        Self::Stream,
        Self::Cursor,
        Self::Table,
        Self::Expiry(Limit::BacklogAge),
        Self::Expiry(Limit::BacklogSize),
        Self::Expiry(Limit::SubscriptionAge),
        Self::Expiry(Limit::Retention),
        Self::Fencing,
        Self::Recreation,
        Self::Volatile,
        Self::Tenancy,
        Self::Idle,
        Self::Damage,
        Self::Deduplication,
        Self::DeadLetters,
        Self::Bank,
        Self::Bank,
        Self::Bank,
        Self::Replication,
        Self::Replication,
    ];

    /// These are never drawn. A seed has one if its number leaves that remainder of
    /// [`EXTRA_PERIOD`], so adding one changes no other seed.
    const EXTRA: &[(Self, u64)] = &[(Self::Schemas, 13), (Self::Quotas, 15)];

    /// The workloads that the seed is sure to have.
    pub fn of_seed(seed: u64) -> impl Iterator<Item = Self> {
        let extra = Self::EXTRA.iter().filter(move |it| it.1 == seed % EXTRA_PERIOD);
        let in_turn = Self::ALL[seed as usize % Self::ALL.len()];
        std::iter::once(in_turn).chain(extra.map(|it| it.0))
    }

    pub fn each_once() -> Vec<Self> {
        let mut each = Self::ALL.to_vec();
        each.dedup();
        each.extend(Self::EXTRA.iter().map(|it| it.0));
        each
    }

    async fn round(self, user: &User) -> Result<()> {
        match self {
            Self::Stream => stream::run(user).await,
            Self::Cursor => cursor::run(user).await,
            Self::Table => table::run(user).await,
            Self::Expiry(limit) => expiry::run(user, limit).await,
            Self::Fencing => fencing::run(user).await,
            Self::Recreation => recreation::run(user).await,
            Self::Volatile => volatile::run(user).await,
            Self::Tenancy => tenancy::run(user).await,
            Self::Idle => idle::run(user).await,
            Self::Damage => damage::run(user).await,
            Self::Deduplication => deduplication::run(user).await,
            Self::DeadLetters => dead_letters::run(user).await,
            Self::Bank => bank::run(user).await,
            Self::Replication => replication::run(user).await,
            Self::Schemas => schemas::run(user).await,
            Self::Quotas => quotas::run(user).await,
        }
    }

    /// A round that meets an error no longer knows what to expect, and gives way to a new one on a
    /// new topic. After the faults, one must get to its end.
    async fn run(self, world: World, number: usize) {
        let client = world.client();
        for round in 0.. {
            let name = format!("{self:?}{number}r{round}x").to_lowercase().replace(['(', ')'], "");
            let (namespace, topic) = (format!("public/{name}"), format!("public/{name}/{name}"));
            let user = User {
                world: world.clone(),
                admin: client.admin(),
                client: client.clone(),
                namespace,
                topic,
            };
            let since = world.now();
            let round = async {
                user.create("create the namespace", async || {
                    user.admin.create_namespace(&user.namespace).await
                })
                .await;
                self.round(&user).await
            };
            match world.watch_over(&user.topic, round).await {
                Ok(()) if !world.is_storming() => return,
                Ok(()) => {}
                Err(error) => {
                    let is_excused = !world.is_calm_since(since.saturating_sub(RECOVERY_TIME));
                    assert!(is_excused, "{}: with nothing wrong, it met {error:?}", user.topic);
                }
            }
            world.pause(500).await;
        }
    }
}

/// This long after a fault, no call has an excuse to fail.
const RECOVERY_TIME: Duration = Duration::from_secs(35);

/// Stands in for a topic's name, in work that is about the whole cluster.
const CLUSTER: &str = "the cluster";

pub async fn run_all(world: World) {
    let workloads = world.plan.workloads.iter().enumerate();
    let tasks =
        workloads.map(|(number, it)| tokio::task::spawn_local(it.run(world.clone(), number)));
    let admin = world.client().admin();
    let backups =
        world.plan.has_tiering().then(|| object_store::back_up_now_and_then(&world, &admin));
    tokio::join!(
        join_all(tasks),
        OptionFuture::from(backups),
        world.watch_over(CLUSTER, remove_a_node(&world, &admin))
    );

    let regains_copies = world.eventually(CLUSTER, async || {
        let status = world.insist(CLUSTER, "status", async || admin.cluster_status().await).await;
        let is_whole = status.under_replicated_ledgers == 0
            && status.nodes.iter().all(|it| it.live && it.state == "active");
        (!is_whole).then(|| format!("{status:?}"))
    });
    world.watch_over(CLUSTER, regains_copies).await;
    if world.plan.has_tiering() {
        world
            .watch_over(object_store::SUBJECT, object_store::empty_the_store(&world, &admin))
            .await;
    }
}

/// Removes a node, if a fault asks for that.
async fn remove_a_node(world: &World, admin: &Admin) {
    while world.is_storming() && world.node_to_remove().is_none() {
        world.pause(200).await;
    }
    let Some(node) = world.node_to_remove() else { return };
    let remove = async || admin.remove_node(node, false).await;
    world.delete(CLUSTER, &format!("remove node {node}"), remove).await;
}

/// One round's way to the cluster.
pub struct User {
    pub world: World,
    pub client: Client,
    pub admin: Admin,
    pub namespace: String,
    pub topic: String,
}

impl User {
    pub async fn call<T>(
        &self,
        what: &str,
        call: impl IntoFuture<Output = Result<T>>,
    ) -> Result<T> {
        self.world.call(&self.topic, what, call).await
    }

    pub async fn call_once<T>(
        &self,
        what: &str,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.world.call_once(&self.topic, what, call).await
    }

    pub async fn insist<T>(&self, what: &str, call: impl AsyncFnMut() -> Result<T>) -> T {
        self.world.insist(&self.topic, what, call).await
    }

    pub async fn create<T>(&self, what: &str, call: impl AsyncFnMut() -> Result<T>) {
        self.world.create(&self.topic, what, call).await;
    }

    pub async fn delete(&self, what: &str, call: impl AsyncFnMut() -> Result<()>) {
        self.world.delete(&self.topic, what, call).await;
    }

    pub async fn eventually(&self, objection: impl AsyncFnMut() -> Option<String>) {
        self.world.eventually(&self.topic, objection).await;
    }

    pub async fn create_topic(&self) {
        self.create("create", async || self.admin.create_topic(&self.topic).await).await;
    }

    /// From the earliest message.
    pub async fn create_subscription(&self, name: &str) {
        let create = async || {
            self.admin.create_subscription(&self.topic, name, geminga_client::Place::Earliest).await
        };
        self.create(&format!("create subscription {name}"), create).await;
    }

    pub async fn set_namespace_policies(&self, policies: Policies) {
        let set =
            async || self.admin.set_policies(Scope::Namespace(&self.namespace), policies).await;
        self.insist(&format!("set {policies:?}"), set).await;
    }

    pub async fn stats(&self) -> TopicStats {
        self.insist("stats", async || self.admin.stats(&self.topic).await).await
    }

    pub async fn backlog(&self, subscription: &str) -> u64 {
        let stats = self.stats().await;
        let found = stats.subscriptions.get(subscription);
        found
            .unwrap_or_else(|| panic!("{}: subscription {subscription} is gone", self.topic))
            .msg_backlog
    }

    pub async fn producer(&self) -> Result<Producer> {
        self.call("create a producer", self.client.producer(&self.topic).create()).await
    }

    pub async fn send(&self, producer: &Producer, message: Message) -> Result<Option<MessageId>> {
        let what = format!("send {:?} {:?}", message.key, message.payload);
        Ok(self.call(&what, producer.send(message)).await?.id)
    }

    /// Tries again while the subscription is busy, as an earlier consumer may not have been seen to
    /// leave yet.
    pub async fn subscribe(&self, builder: ConsumerBuilder) -> Result<Consumer> {
        loop {
            match self.call("subscribe", builder.clone().subscribe()).await {
                Err(error) if error.kind() == ErrorKind::Busy => self.world.pause(500).await,
                outcome => return outcome,
            }
        }
    }

    /// For a message that must come.
    pub async fn receive(&self, consumer: &mut Consumer) -> Result<Received> {
        self.call("receive", consumer.receive()).await
    }

    /// How often the topic has been loaded, from a position in the trace on. Nodes rebalance even
    /// in a calm, so any topic may move.
    pub fn loads_since(&self, position: usize) -> usize {
        super::trace::lines_with(&format!("{}}}: loaded", self.topic), position).len()
    }

    pub async fn maybe_unload(&self) {
        if rand::random_bool(0.3) {
            _ = self.call("unload", self.admin.unload_topic(&self.topic)).await;
        }
    }
}

/// Fails the seed, naming the topic first so that its part of the trace is shown.
macro_rules! check {
    ($user:expr, $holds:expr, $($message:tt)*) => {
        assert!($holds, "{}: {}", $user.topic, format_args!($($message)*))
    };
}

macro_rules! check_eq {
    ($user:expr, $seen:expr, $expected:expr, $what:expr) => {{
        let (seen, expected) = (&$seen, &$expected);
        assert!(
            seen == expected,
            "{}: {} is {seen:?}, and should be {expected:?}",
            $user.topic,
            $what
        )
    }};
}

use {check, check_eq};
