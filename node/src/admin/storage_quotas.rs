//! Measures the namespaces that have storage quotas, over and over, so that segments can enforce them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use geminga_proto::Namespace;
use geminga_raft::blocking;
use tokio::time::{Instant, sleep};

use super::Admin;
use super::usage::MAX_NAMESPACES;
use crate::broker::Broker;
use crate::catalog::Catalog;
use crate::model::policies::limit;

/// Between two measures of the namespaces that have quotas.
const SHORTEST_REST: Duration = Duration::from_secs(2);
/// It also rests this many times as long as the last measure took.
const REST_FACTOR: u32 = 10;
/// A partial measure lowers what is known only once in so many rounds.
const ROUNDS_OF_DOUBT: u64 = 4;
const LONGEST_REST: Duration = Duration::from_secs(300);

/// Tells this node's segments what their namespaces store, for as long as it is polled. What cannot
/// be measured soon counts as nothing, so a fault never stops producers for good.
pub async fn watch_storage_quotas(broker: Arc<Broker>) {
    let admin = Admin::of_node(broker.clone());
    let mut rest = SHORTEST_REST;
    for round in 0.. {
        sleep(rest).await;
        let began = Instant::now();
        let catalog = broker.catalog.clone();
        let quotas = blocking(move || quotas_in(&catalog)).await;
        let mut stored = Vec::new();
        let mut full = BTreeSet::new();
        for some in quotas.chunks(MAX_NAMESPACES) {
            let usage = admin.measure(some.iter().map(|it| it.0.clone()).collect()).await;
            let is_trusted =
                round % ROUNDS_OF_DOUBT == 0 || usage.as_ref().is_ok_and(|it| !it.is_partial);
            let usage = usage.unwrap_or_default().namespaces;
            for (namespace, quota) in some {
                let bytes = usage.get(namespace.as_str()).map_or(0, |it| it.storage_bytes);
                let bytes = if is_trusted { bytes } else { bytes.max(broker.stored_by(namespace)) };
                stored.push((namespace.to_string(), bytes));
                full.extend((bytes > *quota).then_some(namespace.as_str()));
            }
        }
        *broker.stored_by_namespace.write() = stored.into_iter().collect();
        metrics::gauge!("geminga_namespaces_over_quota").set(full.len() as f64);
        if !full.is_empty() {
            let mut segments = tokio_stream::iter(broker.loaded_segments());
            while let Some(segment) = segments.next().await {
                if full.contains(segment.key.topic.namespace().as_str()) {
                    segment.end_ledger();
                }
            }
        }
        rest = (began.elapsed() * REST_FACTOR).clamp(SHORTEST_REST, LONGEST_REST);
    }
}

fn quotas_in(catalog: &Catalog) -> Vec<(Namespace, u64)> {
    let with_quota = |namespace: Namespace| {
        let quota = limit(catalog.namespace_policies(&namespace).ok()?.storage_quota_bytes)?;
        Some((namespace, quota))
    };
    catalog.all_namespaces("quotas").filter_map(with_quota).collect()
}
