//! Producers and consumers of every kind on one topic, while an admin reshapes it.

mod administering;
mod classic;
mod consuming;
mod model;
mod plain_grpc;
mod producing;
mod pulsar;
mod pulsar5;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use futures::future::join_all;
use geminga_client::SubscriptionType;
use geminga_client::admin::Policies;
use geminga_proto::Result;
use geminga_proto::layout::SLOTS;
use geminga_raft::FeatureLevel;
use rand::{random_bool, random_range};

use super::{User, check_eq};
use crate::sim::plan::{pick, some_of};
use administering::Change;
use model::Model;

/// A subscription that is read only at the end, so that it shows all that is stored.
const AUDIT: &str = "audit";

pub struct Stream<'a> {
    user: &'a User,
    model: RefCell<Model<'a>>,
    /// How many it was created with: 0 for a plain topic, and for a scalable one.
    partitions: u32,
    is_scalable: bool,
    changes: Vec<Change>,
    /// How many partitions it is sure to have now.
    least_partitions: Cell<u32>,
    /// How many it may have, since a growth that has failed may still take effect.
    most_partitions: Cell<u32>,
    /// Some messages are sent in chunks, which the simulator's Pulsar consumers cannot join.
    has_chunks: bool,
    has_audit: bool,
    /// The cluster has the feature level that Pulsar 5's clients need.
    has_pulsar_5: bool,
    /// The namespace lets classic clients use scalable topics, which needs the same level.
    serves_classic: bool,
    segments_by_ledger: RefCell<BTreeMap<u64, u64>>,
}

pub async fn run(user: &User) -> Result<()> {
    let (partitions, is_scalable) = pick(&[(0, false), (2, false), (3, false), (0, true)]);
    let changes = some_of(Change::ALL, pick(&[0.0, 0.3, 0.6]));
    let is_undisturbed = changes.is_empty() && user.world.plan.faults.is_empty();
    if is_undisturbed {
        // Until the nodes that were first to start have handed topics over to the others.
        tokio::time::sleep(user.world.plan.settings.rebalance_delay * 2).await;
    }
    let has_pulsar_5 = user.world.plan.level >= FeatureLevel::V2;
    let stream = Stream {
        user,
        model: RefCell::new(Model::new(user, is_undisturbed)),
        partitions,
        is_scalable,
        changes,
        least_partitions: Cell::new(partitions),
        most_partitions: Cell::new(partitions),
        has_chunks: random_bool(0.4),
        has_audit: random_bool(0.6),
        has_pulsar_5,
        serves_classic: has_pulsar_5 && random_bool(0.4),
        segments_by_ledger: RefCell::default(),
    };
    stream.set_up().await;
    let created_at = user.stats().await.topic_creation_time_stamp;

    let kinds = [
        SubscriptionType::Exclusive,
        SubscriptionType::Failover,
        SubscriptionType::Shared,
        SubscriptionType::KeyShared,
        SubscriptionType::Stream,
    ];
    let mut consumers = Vec::new();
    for number in 0..random_range(1..3) {
        let (name, kind) = (format!("s{number}"), pick(&kinds));
        user.create_subscription(&name).await;
        let count = if kind == SubscriptionType::Exclusive { 1 } else { random_range(1..4) };
        let subscription = stream.model.borrow_mut().add_subscription(&name, kind);
        let is_sticky = kind == SubscriptionType::KeyShared && random_bool(0.2);
        for member in 0..count {
            let [first, end] = [member, member + 1].map(|it| it * SLOTS as usize / count);
            let slots = is_sticky.then(|| first as u16..=(end - 1) as u16);
            consumers.push(stream.consume(subscription, member, slots));
        }
    }
    let work = async {
        let producers = join_all((0..random_range(1..4)).map(|number| stream.produce(number)));
        tokio::join!(producers, stream.administer());
        stream.await_deliveries().await;
    };
    tokio::select! {
        () = work => {}
        _ = join_all(consumers) => unreachable!("consumers never stop by themselves"),
    }
    if stream.has_audit {
        stream.audit().await;
    }

    let (stats, model) = (user.stats().await, stream.model.into_inner());
    model.check_order(stream.most_partitions.get() > partitions);
    check_eq!(user, stats.topic_creation_time_stamp, created_at, "the creation time");
    check_eq!(
        user,
        stats.last_publish_time_stamp,
        model.last_publish_time(),
        "the last publish time"
    );
    Ok(())
}

impl Stream<'_> {
    async fn set_up(&self) {
        let user @ User { admin, topic, .. } = self.user;
        let mut policies = Policies::default().with_deduplication(true);
        policies.classic_clients = self.serves_classic.then_some(true);
        if self.has_pulsar_5 {
            let level = async || {
                user.insist("status", async || admin.cluster_status().await).await.feature_level
            };
            user.eventually(async || {
                (level().await < 2).then(|| "the feature level is 1".to_owned())
            })
            .await;
        }
        user.set_namespace_policies(pick(&[policies, policies.with_retention(Some(0), Some(0))]))
            .await;
        let create = async || match self.is_scalable {
            true => admin.create_scalable_topic(topic, random_range(1..3)).await.map(drop),
            false if self.partitions == 0 => admin.create_topic(topic).await,
            false => admin.create_partitioned_topic(topic, self.partitions).await,
        };
        user.create("create", create).await;
        if self.has_audit {
            user.create_subscription(AUDIT).await;
        }
    }

    /// Until every subscription has had each receipted message, and has acked all.
    async fn await_deliveries(&self) {
        let objection = async || {
            let missing = self.model.borrow().first_undelivered();
            if missing.is_some() {
                return missing;
            }
            let (stats, model) = (self.user.stats().await, self.model.borrow());
            let backlog = |name: &str| stats.subscriptions.get(name).map(|it| it.msg_backlog);
            let behind = model.subscription_names().find(|name| backlog(name) != Some(0))?;
            Some(format!("{behind} has a backlog of {:?}", backlog(behind)))
        };
        self.user.eventually(objection).await;
    }

    async fn audit(&self) {
        let (user, backlog) = (self.user, self.user.backlog(AUDIT).await);
        check_eq!(
            user,
            backlog,
            self.model.borrow().stored_count(),
            "the backlog of a subscription that acked nothing"
        );
        let audit = self.model.borrow_mut().add_subscription(AUDIT, SubscriptionType::Exclusive);
        tokio::select! {
            () = self.await_deliveries() => {}
            () = self.consume_briskly(audit) => {}
        }
    }
}
