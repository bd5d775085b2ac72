//! What an admin does to a topic that is in use. None of it may disturb a message.

use geminga_client::Place;
use geminga_client::admin::policies::Rate;
use geminga_client::admin::{Policies, RankBy, Scope};
use geminga_proto::v1::admin_client::AdminClient;
use geminga_proto::{Result, build, v1};
use rand::{random_bool, random_range};

use super::{AUDIT, Stream};
use crate::sim::plan::pick;
use crate::sim::workloads::{User, check};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Unload,
    Grow,
    Split,
    Merge,
    Rebucket,
    Migrate,
    AutoScale,
    Compact,
    Offload,
    Retention,
    Rates,
    CompactionThreshold,
    OtherSubscription,
    Look,
}

impl Change {
    pub const ALL: &[Self] = &[
        Self::Unload,
        Self::Grow,
        Self::Split,
        Self::Merge,
        Self::Rebucket,
        Self::Migrate,
        Self::AutoScale,
        Self::Compact,
        Self::Offload,
        Self::Retention,
        Self::Rates,
        Self::CompactionThreshold,
        Self::OtherSubscription,
        Self::Look,
    ];
}

impl Stream<'_> {
    pub(super) async fn administer(&self) {
        let pace = pick(&[800, 3000]);
        while self.user.world.is_storming() && !self.changes.is_empty() {
            self.user.world.pause(pace).await;
            let change = pick(&self.changes);
            // Many do not apply to the topic as it is now, and are refused.
            _ = self.user.call(&format!("{change:?}"), self.make(change)).await;
        }
    }

    async fn make(&self, change: Change) -> Result<()> {
        let User { admin, topic, .. } = self.user;
        let set = |policies| admin.set_policies(Scope::Topic(topic), policies);
        match change {
            Change::Unload => admin.unload_topic(topic).await,
            Change::Grow if (1..6).contains(&self.most_partitions.get()) => {
                let count = self.most_partitions.get() + 1;
                self.most_partitions.set(count);
                admin.grow_topic(topic, count).await.map(|()| self.least_partitions.set(count))
            }
            Change::Grow => Ok(()),
            Change::Split | Change::Merge => {
                let active = admin.scalable_layout(topic).await?.active();
                let index = random_range(0..active.len());
                match (change, active.get(index + 1)) {
                    (Change::Merge, Some(next)) => {
                        admin.merge_segments(topic, active[index].id, next.id).await.map(drop)
                    }
                    _ if active.len() < 4 => {
                        admin.split_segment(topic, active[index].id).await.map(drop)
                    }
                    _ => Ok(()),
                }
            }
            Change::Rebucket => {
                let layout = admin.scalable_layout(topic).await?;
                // Each makes a sealed segment, which every client must then visit.
                match layout.segments.len() {
                    ..8 => admin
                        .rebucket_segment(topic, pick(&layout.active()).id, random_range(1..4))
                        .await
                        .map(drop),
                    _ => Ok(()),
                }
            }
            Change::Migrate => admin.migrate_to_scalable(topic, random_bool(0.7)).await.map(drop),
            Change::AutoScale => set(Policies::default().with_auto_scale(1..=3, 3, 1, 2)).await,
            Change::Compact => admin.compact_topic(topic).await,
            Change::Offload if random_bool(0.5) => {
                admin.offload_topic(topic, pick(&[0, 300])).await
            }
            Change::Offload => {
                set(Policies::default().with_offload_threshold_bytes(pick(&[None, Some(0)]))).await
            }
            Change::Retention => {
                let (seconds, bytes) =
                    (pick(&[None, Some(0), Some(2)]), pick(&[None, Some(0), Some(500)]));
                set(Policies::default().with_retention(seconds, bytes)).await
            }
            Change::Rates => {
                let rate = || Rate::new(pick(&[None, Some(30)]), pick(&[None, Some(10_000)]), 1);
                let policies = Policies::default().with_dispatch_rate(rate());
                let Rate { messages, bytes, .. } = rate();
                let policies = policies.with_publish_rate(messages, bytes);
                set(policies.with_subscription_dispatch_rate(rate())).await
            }
            Change::CompactionThreshold => {
                set(Policies::default().with_compaction_threshold(pick(&[0, 1, 5000]))).await
            }
            Change::OtherSubscription => match random_range(0..3) {
                0 => {
                    admin
                        .create_subscription(
                            topic,
                            "other",
                            pick(&[Place::Earliest, Place::Latest]),
                        )
                        .await
                }
                1 => admin.seek(topic, "other", pick(&[Place::Earliest, Place::Latest])).await,
                _ => admin.delete_subscription(topic, "other", true).await,
            },
            Change::Look => self.look().await,
        }
    }

    async fn look(&self) -> Result<()> {
        let user @ User { admin, topic, namespace, .. } = self.user;
        let least = self.model.borrow().receipted_count();
        let stats = admin.stats(topic).await?;
        let most = self.model.borrow().sent_count();
        if self.has_audit {
            let backlog = stats.subscriptions.get(AUDIT).map(|it| it.msg_backlog);
            check!(
                user,
                (Some(least)..=Some(most)).contains(&backlog),
                "a backlog of {backlog:?} is not within {least} to {most}"
            );
        }
        admin.list_topics(namespace).await?;
        admin.topic(topic).await?;
        let search = build!(v1::SearchTopicsRequest { namespace: namespace.clone() });
        let found =
            AdminClient::new(user.world.channel()).search_topics(search).await?.into_inner();
        check!(user, found.topics.len() == 1, "a search found {found:?}");
        _ = admin.partitioned_stats(topic).await;
        _ = admin.explain(topic, "s0").await;
        _ = admin.rank_subscriptions(Some(namespace), RankBy::Age, 0).await;
        _ = admin.usage(&[namespace]).await;
        admin.internal_stats(topic).await?;
        admin.peek(topic, "s0", 1).await.map(drop)
    }
}
