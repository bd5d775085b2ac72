//! Admin calls on the policies of namespaces and topics.

use geminga_proto::v1::policies::backlog_quota::Action;
use geminga_proto::v1::policies::inactive_topics::Mode;
use geminga_proto::v1::policies::{BacklogQuota, Persistence};
use geminga_proto::v1::scope::Target;
use geminga_proto::v1::{self, Empty, Policies, Policy};
use geminga_proto::{Error, Result, build};
use geminga_storage::{ack_quorum, wanted_copies};

use super::{Admin, done};
use crate::broker::Need;
use crate::model::policies::{ALL, SUBSCRIBE_PERIOD_SECONDS, check_policies, offloads};
use crate::settings;

impl Admin {
    pub async fn get_policies(&self, request: v1::Scope) -> Result<Policies> {
        match self.administered(Some(request)).await? {
            Target::Namespace(namespace) => {
                self.current_catalog().await?.namespace_policies(&namespace.parse()?)
            }
            Target::Topic(topic) => {
                Ok(self.topic(&topic).await?.record.policies.unwrap_or_default())
            }
        }
    }

    pub async fn get_applied_policies(&self, request: v1::Scope) -> Result<Policies> {
        let stored = match self.administered(Some(request)).await? {
            Target::Namespace(namespace) => {
                self.current_catalog().await?.namespace_policies(&namespace.parse()?)?
            }
            Target::Topic(topic) => self.catalog().policies_of(&self.topic(&topic).await?)?,
        };
        Ok(stored.or(self.default_policies()))
    }

    /// What holds where no policy is set, written as policies.
    fn default_policies(&self) -> Policies {
        let settings = &self.broker.settings;
        let inactive = &settings.inactive_topics;
        let deletion = inactive.deleting(&Policies::default()).map(|rule| match rule.mode {
            settings::Mode::CaughtUp => Mode::DeleteWhenSubscriptionsCaughtUp,
            _ => Mode::DeleteWhenNoSubscriptions,
        });
        let no_limit = v1::policies::Rate::new(Some(0), Some(0), 1);
        let mut policies = (settings.default_policies)
            .with_retention(Some(settings.retention.as_secs()), None)
            .with_ttl(0)
            .with_backlog_bytes(BacklogQuota::UNLIMITED, Action::HoldProducers)
            .with_backlog_seconds(BacklogQuota::UNLIMITED, Action::HoldProducers)
            .with_inactive_topics(
                deletion,
                Some(inactive.max_duration.unwrap_or(inactive.frequency).as_secs()),
            )
            .with_encryption_required(false)
            .with_classic_clients(false)
            .with_max_message_size(settings.max_message_size as u64)
            .with_max_unacked_per_consumer(if settings.max_unacked == u64::MAX {
                0
            } else {
                settings.max_unacked
            })
            .with_max_unacked_per_subscription(0)
            .with_dispatch_rate(no_limit)
            .with_subscription_dispatch_rate(no_limit)
            .with_replicator_dispatch_rate(no_limit)
            .with_publish_rate(Some(0), Some(0))
            .with_subscribe_rate(v1::policies::SubscribeRate::new(
                Some(0),
                SUBSCRIBE_PERIOD_SECONDS,
            ))
            .with_max_producers(0)
            .with_max_consumers(0)
            .with_max_consumers_per_subscription(0)
            .with_max_subscriptions(0)
            .with_max_topics(0)
            .with_storage_quota(0)
            .with_compaction_threshold(0)
            .with_delayed_delivery(true, 0);
        policies.persistence = Some(self.persistence());
        policies
    }

    /// What the cluster gives with the nodes that it has now.
    fn persistence(&self) -> Persistence {
        let copies = wanted_copies(&self.broker.metadata.roster());
        build!(Persistence {
            ensemble: copies as u32,
            write_quorum: copies as u32,
            ack_quorum: ack_quorum(copies) as u32
        })
    }

    pub async fn update_policies(&self, request: v1::UpdatePoliciesRequest) -> Result<Empty> {
        let target = self.administered(request.target).await?;
        self.check_policies(request.set)?;
        let known =
            |&number: &i32| Policy::try_from(number).ok().filter(|&it| it != Policy::Unspecified);
        let cleared: Option<Vec<_>> = request.clear.iter().map(known).collect();
        let cleared = cleared.ok_or_else(|| Error::unsupported("a policy to clear is unknown"))?;
        let set = request.set.unwrap_or_default();
        if set.storage_quota_bytes.is_some() || cleared.contains(&Policy::StorageQuota) {
            self.require(Need::SuperUser).await?;
        }
        let change = |old: Policies| set.or(cleared.iter().copied().fold(old, Policies::without));
        match target {
            Target::Namespace(namespace) => {
                done(self.catalog().update_namespace_policies(&namespace.parse()?, change)).await
            }
            Target::Topic(_) if set.auto_create_topics.is_some() => {
                Err(Error::invalid("the automatic creation of topics is a namespace's policy"))
            }
            Target::Topic(_) if set.max_topics.or(set.storage_quota_bytes).is_some() => {
                Err(Error::invalid("max-topics and storage-quota are a namespace's policies"))
            }
            Target::Topic(topic) => {
                done(self.catalog().update_topic_policies(&topic.parse()?, change)).await
            }
        }
    }

    /// Also refuses what this cluster cannot give.
    pub fn check_policies(&self, policies: Option<Policies>) -> Result<()> {
        check_policies(policies)?;
        let policies = policies.unwrap_or_default();
        for declared in ALL {
            let what = format!("that {} policy", declared.name);
            self.broker.metadata.require_level(declared.level_for(&policies), &what)?;
        }
        if offloads(&policies) {
            self.broker.storage.require_object_store()?;
        }
        let (asked, given) = (policies.persistence.unwrap_or_default(), self.persistence());
        let largest = self.broker.settings.max_message_size as u64;
        for (what, asked, most) in [
            ("write quorum", asked.write_quorum.into(), given.write_quorum.into()),
            ("ensemble", asked.ensemble.into(), given.ensemble.into()),
            ("ack quorum", asked.ack_quorum.into(), given.ack_quorum.into()),
            ("largest message (broker.max_message_size)", policies.max_message_size(), largest),
        ] {
            if asked > most {
                return Err(Error::invalid(format!(
                    "this cluster's {what} is {most}, so it cannot give {asked}"
                )));
            }
        }
        Ok(())
    }
}
