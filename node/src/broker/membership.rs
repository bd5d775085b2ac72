//! The members of a stream subscription or a checkpoint group. Their assignments are one metadata
//! record, which any node that hosts one of them brings up to date by compare-and-swap, so no
//! controller has to be elected or fail over. That a segment has one consumer at a time is up to
//! its owner.

use std::sync::Arc;
use std::time::Duration;

use geminga_proto::{Domain, Error, Result, check_label, unix_millis, v1};
use geminga_raft::{FeatureLevel, Txn};

use super::Broker;
use crate::catalog::{KeyWatch, with_quorum};
use crate::model::Topic;
use crate::model::keys::{GroupKind, group_passes_for_a_ledger};
use crate::model::records::Group;
use crate::model::records::group::Member;
use crate::services::groups::{self, Assigned, MAX_MEMBERS, MAX_READER_NAME_BYTES};

const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// How often a group is checked for drained segments and lapsed members.
const GROUP_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Membership {
    broker: Arc<Broker>,
    topic: Topic,
    kind: GroupKind,
    group: String,
    name: String,
    instance: u64,
    /// Pulsar's clients do not say their instance, so the newest to join under a name has it.
    is_pulsars: bool,
}

/// Marks the member absent when dropped.
pub struct Presence {
    membership: Membership,
    changes: [KeyWatch; 2],
    /// A change that was given up on may still commit.
    may_be_writing: bool,
}

impl Membership {
    pub fn new(
        broker: Arc<Broker>,
        topic: Topic,
        member: &v1::watch_layout_request::Member,
    ) -> Result<Self> {
        let options = member.subscription.clone().unwrap_or_default();
        if options.temporary {
            return Err(Error::invalid("a stream subscription is durable"));
        }
        let name = match options.consumer_name.is_empty() {
            true => format!("{:016x}", member.instance),
            false => options.consumer_name,
        };
        let (kind, group, instance) = (GroupKind::Stream, options.name, member.instance);
        Self { broker, topic, kind, group, name, instance, is_pulsars: false }.checked()
    }

    pub fn of_pulsar(
        broker: Arc<Broker>,
        topic: Topic,
        kind: GroupKind,
        group: String,
        name: String,
    ) -> Result<Self> {
        if kind == GroupKind::Checkpoint && name.len() > MAX_READER_NAME_BYTES {
            return Err(Error::invalid(format!(
                "in a checkpoint group, a consumer's name has at most {MAX_READER_NAME_BYTES} bytes"
            )));
        }
        Self { broker, topic, kind, group, name, instance: rand::random(), is_pulsars: true }
            .checked()
    }

    fn checked(self) -> Result<Self> {
        check_label("subscription name", &self.group)?;
        check_label("consumer name", &self.name)?;
        let topic = &self.topic.name;
        match topic.partition().is_some() || topic.domain() == Domain::NonPersistent {
            true => Err(Error::invalid(
                "a stream subscription is durable, and of a whole persistent or scalable topic",
            )),
            false => Ok(self),
        }
    }

    fn key(&self) -> String {
        self.topic.group_key(self.kind, &self.group)
    }

    /// Creates the subscription first, on every segment, as consumers attach only to their own.
    pub async fn subscribe_and_join(self, start: Option<v1::Place>) -> Result<Presence> {
        let metadata = &self.broker.metadata;
        // It would stop repair on an older node. A group that is there already does no more harm.
        if group_passes_for_a_ledger(&self.group) && metadata.get(&self.key()).is_none() {
            let what = format!("a stream subscription named {:?}", self.group);
            metadata.require_level(FeatureLevel::V2, &what)?;
        }
        self.broker
            .ensure_subscription(&self.topic, &self.group, start, Default::default())
            .await?;
        self.join().await
    }

    pub async fn join(self) -> Result<Presence> {
        self.broker.catalog.catch_up().await?;
        if self.broker.metadata.get(&self.key()).is_none() && self.is_pulsars {
            self.broker.catalog.check_room()?;
        }
        let changes = [self.topic.key(), self.key()].map(|key| self.broker.watchers.watch(key));
        let mut presence = Presence { membership: self, changes, may_be_writing: false };
        let join = |this: &Self, group: &mut Group| match this.rival_in(group) {
            true if !this.is_pulsars => Err(Error::busy(format!(
                "another consumer of {:?} is named {:?}",
                this.group, this.name
            ))),
            _ => this.enter(group),
        };
        presence.update(join).await?;
        Ok(presence)
    }

    pub async fn leave(&self) -> Result<()> {
        self.broker.catalog.catch_up().await?;
        let leave = |group: &mut Group| {
            group.members.retain(|name, it| *name != self.name || it.instance != self.instance);
            Ok(())
        };
        self.update(leave).await.map(drop)
    }

    fn own_in<'a>(&self, group: &'a mut Group) -> Option<&'a mut Member> {
        group.members.get_mut(&self.name).filter(|it| it.instance == self.instance)
    }

    /// Whether another instance is present under its name.
    fn rival_in(&self, group: &Group) -> bool {
        let holder = group.members.get(&self.name).filter(|it| it.instance != self.instance);
        holder.is_some_and(|it| groups::is_present(&self.broker, it))
    }

    fn enter(&self, group: &mut Group) -> Result<()> {
        if group.members.len() >= MAX_MEMBERS && !group.members.contains_key(&self.name) {
            return Err(Error::busy(format!("the subscription has {MAX_MEMBERS} consumers")));
        }
        let session = (*self.broker.session.current().borrow())
            .ok_or_else(|| Error::unavailable("the node's session has expired"))?;
        let member = Member {
            instance: self.instance,
            host: Some(session.into()),
            absent_since: None,
            shares_buckets: self.is_pulsars && self.kind == GroupKind::Stream,
        };
        group.members.insert(self.name.clone(), member);
        Ok(())
    }

    async fn update(&self, change: impl Fn(&mut Group) -> Result<()>) -> Result<(Topic, Group)> {
        groups::update(&self.broker, &self.topic, self.kind, &self.group, change).await
    }
}

impl Presence {
    /// The topic, and this member's segments. One of Pulsar's has none while a newer has its name.
    pub async fn assignment(&mut self) -> Result<(Topic, Vec<Assigned>)> {
        let stay = |this: &Membership, group: &mut Group| {
            match this.own_in(group).map(|it| it.absent_since) {
                Some(None) => Ok(()),
                // An earlier session of the same consumer has just ended.
                Some(Some(_)) => this.enter(group),
                None if !this.is_pulsars => {
                    Err(Error::unavailable("the consumer is no longer a member"))
                }
                None if this.rival_in(group) => Ok(()),
                None => this.enter(group),
            }
        };
        let (topic, mut group) = self.update(stay).await?;
        let share = match self.membership.own_in(&mut group) {
            Some(_) => groups::share_of(&group, &self.membership.name, &topic.segment_infos()),
            None => Vec::new(),
        };
        Ok((topic, share))
    }

    /// Returns when the assignment may have changed. Cancel-safe.
    pub async fn changed(&mut self) {
        let [topic, group] = &mut self.changes;
        tokio::select! {
            () = topic.changed() => {}
            () = group.changed() => {}
            () = tokio::time::sleep(GROUP_INTERVAL) => {}
        }
    }

    pub async fn leave(self) -> Result<()> {
        if self.may_be_writing {
            settle_writes(&self.membership.broker).await?;
        }
        self.membership.leave().await
    }

    async fn update(
        &mut self,
        change: impl Fn(&Membership, &mut Group) -> Result<()>,
    ) -> Result<(Topic, Group)> {
        let was_unsure = std::mem::replace(&mut self.may_be_writing, true);
        let updated = self.membership.update(|group| change(&self.membership, group)).await?;
        self.may_be_writing = was_unsure;
        Ok(updated)
    }
}

/// A node's writes apply in order, so no earlier one commits after this.
async fn settle_writes(broker: &Broker) -> Result<()> {
    with_quorum(broker.metadata.commit(Txn::new())).await.map(drop)
}

impl Drop for Presence {
    fn drop(&mut self) {
        let (this, may_be_writing) = (self.membership.clone(), self.may_be_writing);
        tokio::spawn(async move {
            let depart = |group: &mut Group| {
                let member = this.own_in(group);
                member.into_iter().for_each(|it| _ = it.absent_since.get_or_insert(unix_millis()));
                Ok(())
            };
            let mark_absent = async || {
                if may_be_writing {
                    settle_writes(&this.broker).await?;
                }
                this.update(depart).await
            };
            while mark_absent().await.is_err_and(|error| error.is_retryable()) {
                // A store that has stopped refuses at once, and the node could then never exit.
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        });
    }
}
