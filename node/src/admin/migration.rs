//! Making a regular topic scalable, unless that would cut off its clients.

use geminga_proto::buckets::INITIAL_BUCKETS;
use geminga_proto::v1::{self, ScalableLayout};
use geminga_proto::{Error, Result};

use super::Admin;
use crate::broker::Need;
use crate::catalog::with_quorum;
use crate::model::Topic;

const CLIENTS_NAMED: usize = 20;

impl Admin {
    pub async fn migrate_to_scalable(&self, request: v1::MigrateRequest) -> Result<ScalableLayout> {
        self.require(Need::admin_of(request.topic.parse()?)).await?;
        if !self.broker.settings.migration_enabled {
            return Err(Error::unsupported(
                "migration is turned off (scalable_topics.migration_enabled)",
            ));
        }
        let (topic, intent) =
            with_quorum(self.catalog().declare_migration(&request.topic.parse()?)).await?;
        let migrate = async {
            if !request.force {
                self.require_none_to_cut_off(&topic).await?;
            }
            self.catalog().migrate(&topic.name, intent).await
        };
        match migrate.await {
            Ok(topic) => self.seal_parents(topic).await,
            // If this fails too, the intent lapses.
            Err(error) => {
                with_quorum(self.catalog().withdraw_migration(&topic, intent)).await.and(Err(error))
            }
        }
    }

    /// An owner catches up before it answers, so from then on it sees the intent and admits no more.
    async fn require_none_to_cut_off(&self, topic: &Topic) -> Result<()> {
        let has_facade = self.broker.policies_of(topic)?.classic_clients();
        let mut clients = Vec::new();
        let mut kept_producers = 0;
        for stats in self.loaded_stats(topic).await? {
            for it in stats.publishers.iter().filter(|it| it.is_legacy && !it.follows_layout) {
                // Nothing shows whether one that encrypts also makes batches.
                let kind = match (has_facade && it.access_mode == "Shared", it.encrypts) {
                    (true, false) => {
                        kept_producers += 1;
                        continue;
                    }
                    (true, true) => "encrypting producer",
                    (false, _) => "producer",
                };
                clients.push(format!("{kind} {:?} at {}", it.producer_name, it.address));
            }
            for (name, subscription) in &stats.subscriptions {
                let is_shared = matches!(subscription.r#type.as_str(), "Shared" | "Key_Shared");
                let carries_on = has_facade && is_shared && subscription.is_durable;
                let consumers = subscription
                    .consumers
                    .iter()
                    .filter(|it| it.is_legacy && !it.follows_layout && !carries_on);
                clients.extend(consumers.map(|it| {
                    format!("consumer {:?} of {name:?} at {}", it.consumer_name, it.address)
                }));
            }
        }
        let lanes = kept_producers * topic.record.partitions.max(INITIAL_BUCKETS) as usize;
        let room = self.broker.lanes_per_topic();
        if lanes > room {
            return Err(Error::busy(format!(
                "the classic producers of {} would need {lanes} attachments, and limits.memory_bytes and limits.max_producers leave it {room}",
                topic.name
            )));
        }
        clients.sort();
        clients.dedup();
        match clients.len() {
            0 => Ok(()),
            count => Err(Error::busy(format!(
                "{} has clients of Pulsar's protocol, {count} in all, which forcing would disconnect: {}",
                topic.name,
                clients[..count.min(CLIENTS_NAMED)].join(", ")
            ))),
        }
    }
}
