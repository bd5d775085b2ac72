//! Admins, producers and consumers race to bring schemas to one topic, through different nodes.

mod model;
mod pulsar;

use std::cell::RefCell;
use std::collections::BTreeSet;

use futures::future::join_all;
use geminga_client::admin::policies::SchemaCompatibility as Rule;
use geminga_client::admin::{Policies, Schema};
use geminga_client::{Admin, SubscriptionType};
use geminga_proto::entry::Entry;
use geminga_proto::pulsar::Command;
use geminga_proto::{ErrorKind, Result};
use geminga_raft::FeatureLevel;
use rand::random_range;

use super::{User, check};
use crate::sim::plan::pick;
use crate::sim::pulsar_client::{flow, unexpected};
use model::{Model, Record};

/// A subscription that is read only at the end, so that it shows all that is stored.
const ARCHIVE: &str = "archive";

struct Round<'a> {
    user: &'a User,
    model: RefCell<Model<'a>>,
}

pub async fn run(user: &User) -> Result<()> {
    let mut rules = vec![Rule::Full, Rule::Backward, Rule::Forward];
    if user.world.plan.level >= FeatureLevel::V2 {
        rules.extend([Rule::FullTransitive, Rule::BackwardTransitive, Rule::ForwardTransitive]);
    }
    user.set_namespace_policies(Policies::default().with_schema_compatibility(pick(&rules))).await;
    user.create_topic().await;
    user.create_subscription(ARCHIVE).await;
    let round = Round { user, model: RefCell::new(Model::new(user)) };
    join_all((0..3).map(|_| round.act())).await;

    // So every round has a refusal and a message, whatever was drawn.
    for has_numeric_id in [false, true] {
        round.produce(Record::draw(has_numeric_id)).await;
    }
    user.maybe_unload().await;
    user.insist("read the archive", async || round.read_archive().await).await;
    round.read_versions(&user.admin).await;
    Ok(())
}

impl Round<'_> {
    async fn act(&self) {
        let (user, admin) = (self.user, self.user.world.client().admin());
        for _ in 0..random_range(3..9) {
            let record = Record::draw(rand::random());
            match random_range(0..7) {
                0 => self.upload(&admin, record).await,
                1 => self.register(record).await,
                2..4 => self.produce(record).await,
                4 => self.subscribe(record).await,
                5 => self.read_versions(&admin).await,
                _ => user.maybe_unload().await,
            }
            user.world.pause(pick(&[0, 100, 1500])).await;
        }
    }

    async fn upload(&self, admin: &Admin, record: Record) {
        let upload = async || {
            let schema = Schema::new("AVRO", record.definition());
            match admin.upload_schema(&self.user.topic, schema).await {
                Err(error) if error.kind() == ErrorKind::IncompatibleSchema => Ok(None),
                outcome => outcome.map(Some),
            }
        };
        let version = self.user.insist(&format!("upload {record:?}"), upload).await;
        self.model.borrow_mut().on_answer(record, version);
    }

    async fn register(&self, record: Record) {
        let register = async || pulsar::register(self.user, record).await;
        let version = self.user.insist(&format!("register {record:?}"), register).await;
        self.model.borrow_mut().on_answer(record, version);
    }

    async fn produce(&self, record: Record) {
        let produce = async || self.send_one(record).await;
        self.user.insist(&format!("produce with {record:?}"), produce).await;
    }

    /// Each attempt has a producer and a message of its own.
    async fn send_one(&self, record: Record) -> Result<()> {
        let producer = pulsar::Producer::attach(self.user, record).await?;
        self.model.borrow_mut().on_answer(record, producer.as_ref().map(|it| it.version));
        let Some(mut producer) = producer else { return Ok(()) };
        let number = self.user.world.next_operation();
        self.model.borrow_mut().sent.insert(number, producer.version);
        producer.send(number).await?;
        self.model.borrow_mut().receipted.push(number);
        Ok(())
    }

    async fn subscribe(&self, record: Record) {
        let subscribe =
            async || pulsar::subscribe(self.user, record, "s", SubscriptionType::Shared).await;
        let consumer = self.user.insist(&format!("subscribe with {record:?}"), subscribe).await;
        self.model.borrow_mut().on_verdict(record, consumer.is_some());
    }

    /// The list may also have versions whose answers were lost, or that a consumer brought.
    async fn read_versions(&self, admin: &Admin) {
        let user = self.user;
        let confirmed = Vec::from_iter(self.model.borrow().versions.keys().copied());
        let listed = user.insist("list", async || admin.list_schemas(&user.topic).await).await;
        let listed = Vec::from_iter(listed.iter().map(|it| it.version));
        let has_all = confirmed.iter().all(|it| listed.contains(it));
        check!(user, has_all, "it lists the versions {listed:?}, after confirming {confirmed:?}");
        for version in listed {
            let look_up = async || pulsar::look_up(user, version).await;
            let definition = user.insist(&format!("look up version {version}"), look_up).await;
            self.model.borrow_mut().on_look_up(version, definition);
        }
    }

    /// It acks nothing, so each attempt is sent every message.
    async fn read_archive(&self) -> Result<()> {
        let record = Record::draw(self.model.borrow().takes_numeric_ids == Some(true));
        let consumer =
            pulsar::subscribe(self.user, record, ARCHIVE, SubscriptionType::Exclusive).await?;
        self.model.borrow_mut().on_verdict(record, consumer.is_some());
        let mut consumer = consumer.expect("the model allows no refusal of that record");
        consumer.send(flow(1000)).await?;
        let mut awaited = BTreeSet::from_iter(self.model.borrow().receipted.iter().copied());
        while !awaited.is_empty() {
            let frame = consumer.next_frame_in_time().await;
            let frame = frame.map_err(|it| it.context(format!("{awaited:?} have not come")))?;
            match frame.command {
                Command::Delivery(_) => {
                    let entry = Entry::parse(frame.entry)?;
                    let number = entry.first_sequence_id();
                    self.model.borrow().on_delivery(number, entry.schema_version());
                    awaited.remove(&number);
                }
                Command::ActiveConsumerChange(_) => {}
                other => return Err(unexpected(other)),
            }
        }
        Ok(())
    }
}
