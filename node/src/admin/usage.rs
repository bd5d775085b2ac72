//! What namespaces store. Owners give their loaded segments' sizes, and the summaries those of the closed ones.

use std::collections::BTreeSet;

use geminga_proto::transport::Channel;
use geminga_proto::v1::admin_client::AdminClient;
use geminga_proto::v1::{TopicStats, Usage, UsageRequest, usage};
use geminga_proto::{Error, Namespace, Result};
use geminga_raft::FeatureLevel;

use super::Admin;
use crate::broker::{Broker, Need};
use crate::catalog::counts_as;
use crate::cluster::forwarded;
use crate::model::{SegmentKey, Topic, records};
use crate::quota::Payer;
use crate::runtime::SegmentHandle;

pub(super) const MAX_NAMESPACES: usize = 1000;

fn payer_for(namespaces: &[Namespace]) -> Payer {
    match namespaces {
        [only] => Payer::from(only),
        _ => Payer::operators("usage"),
    }
}

impl Admin {
    /// When forwarded, it measures what is loaded here.
    pub async fn get_usage(&self, request: UsageRequest) -> Result<Usage> {
        if !(1..=MAX_NAMESPACES).contains(&request.namespaces.len()) {
            return Err(Error::invalid(format!("name from 1 to {MAX_NAMESPACES} namespaces")));
        }
        let names = BTreeSet::from_iter(request.namespaces).into_iter().map(|it| it.parse());
        let namespaces: Vec<Namespace> = names.collect::<Result<_>>()?;
        for namespace in &namespaces {
            self.require(Need::List(namespace.clone())).await?;
        }
        self.broker.metadata.require_level(FeatureLevel::V2, "measuring namespaces")?;
        if self.is_forwarded {
            return self.measure_loaded(&namespaces).await;
        }
        let catalog = self.current_catalog().await?;
        namespaces.iter().try_for_each(|it| catalog.namespace_stat(it).map(drop))?;
        self.measure(namespaces).await
    }

    pub(super) async fn measure(&self, namespaces: Vec<Namespace>) -> Result<Usage> {
        let began_at = self.broker.metadata.revision();
        let asked = &namespaces;
        let ask = |node: Option<AdminClient<Channel>>| async move {
            let Some(mut node) = node else { return self.measure_loaded(asked).await };
            let namespaces = asked.iter().map(Namespace::to_string).collect();
            Ok(node.get_usage(forwarded(UsageRequest { namespaces })).await?.into_inner())
        };
        let (shares, is_whole) = self.ask_every_node(ask).await;
        let broker = self.broker.clone();
        let payer = payer_for(&namespaces);
        let add_up = move || {
            let mut total = Usage::default();
            total.is_partial = !is_whole || shares.iter().any(|it| it.is_partial);
            for namespace in namespaces {
                let name = namespace.to_string();
                let mut used = usage::Namespace::default();
                let loaded = shares.iter().filter_map(|it| it.namespaces.get(&name));
                used.storage_bytes = loaded.map(|it| it.storage_bytes).sum();
                for topic in broker.topics_in(Some(namespace)) {
                    used.topics += counts_as(&topic.record);
                    for key in topic.segments() {
                        let bytes = closed_bytes(&broker, &key, began_at);
                        used.storage_bytes += bytes.unwrap_or(0) + compacted_bytes(&broker, &key);
                        total.is_partial |= bytes.is_none();
                    }
                }
                total.namespaces.insert(name, used);
            }
            Ok(total)
        };
        self.broker.workers.run(&payer, 0, add_up).await
    }

    async fn measure_loaded(&self, namespaces: &[Namespace]) -> Result<Usage> {
        let wanted = BTreeSet::from_iter(namespaces.iter().map(Namespace::to_string));
        let name = move |topic: &Topic, _: &SegmentHandle| {
            wanted.get(topic.name.namespace().as_str()).cloned()
        };
        let mut usage = Usage::default();
        let take = |name, stats: TopicStats| {
            usage.namespaces.entry(name).or_default().storage_bytes += stats.storage_size
        };
        let is_whole = self.report_loaded(&payer_for(namespaces), name, take).await?;
        usage.is_partial = !is_whole;
        Ok(usage)
    }
}

fn compacted_bytes(broker: &Broker, key: &SegmentKey) -> u64 {
    let record = broker.catalog.read::<records::Compaction>(&key.compaction_key());
    record.ok().flatten().map_or(0, |(it, _)| it.bytes)
}

/// 0 if an owner answers for it. `None` if nobody knows, or if it was closed after the revision
/// `began_at`, as its owner may then have counted it.
fn closed_bytes(broker: &Broker, key: &SegmentKey, began_at: u64) -> Option<u64> {
    if broker.metadata.get(&key.owner_key()).is_some() {
        return broker.ownership.owner(key).ok()?.map(|_| 0);
    }
    let (summary, stat) = broker.catalog.summary(key).ok()?;
    summary
        .measures
        .filter(|_| stat.is_none_or(|it| it.version <= began_at))
        .map(|it| it.storage_size)
}
