//! The upkeep of a scalable topic: finishing a change that a crash cut short, pruning, and the
//! automatic splits and merges.

use std::sync::Arc;
use std::time::Duration;

use geminga_proto::v1::policies::AutoScale;
use geminga_proto::v1::{self, SegmentInfo};
use geminga_proto::{Error, Result, unix_millis};

use crate::catalog::{is_bad_record, or_report, with_quorum};
use crate::clock::ago;
use crate::model::Topic;
use crate::runtime::{Owners, Runtime};

#[derive(Debug, PartialEq)]
enum Step {
    Split(u64),
    Merge(u64, u64),
}

pub async fn tend(runtime: &Arc<Runtime>, topic: &Topic) -> Result<()> {
    let owners = Owners::new(runtime.clone());
    // One segment's trouble holds up none of the others.
    let sealed = owners.seal_segments(topic, |_| true).await;
    prune(runtime, topic).await?;
    scale(&owners, topic).await.and(sealed)
}

async fn prune(runtime: &Runtime, topic: &Topic) -> Result<()> {
    for segment in topic.layout()?.segments.iter().filter(|segment| !segment.is_active()) {
        let key = topic.segment_key(segment.id);
        // Until then, a producer may yet ask it which of its sends were stored.
        let pruning = runtime.catalog.pruning(&key, runtime.settings.producer_expiry);
        let pruning = match pruning {
            Err(error) if !is_bad_record(&error) => return Err(error),
            read => or_report("scaling", &key.prefix(), read).flatten(),
        };
        if let Some(txn) = pruning {
            _ = with_quorum(runtime.metadata.commit(txn)).await?;
        }
    }
    Ok(())
}

async fn scale(owners: &Owners, topic: &Topic) -> Result<()> {
    let (runtime, layout) = (&owners.runtime, topic.layout()?);
    let Some(policy) = runtime.catalog.policies_of(topic)?.auto_scale else { return Ok(()) };
    let active = layout.active();
    if active
        .iter()
        .any(|segment| segment.creation_time > ago(Duration::from_secs(policy.cooldown_seconds)))
    {
        return Ok(());
    }
    let keys = active.iter().map(|segment| topic.segment_key(segment.id)).collect();
    let stats = owners.stats_of(keys, &v1::TopicRequest::default()).await?;
    let rates: Vec<_> = active.iter().copied().zip(stats.iter().map(|it| it.msg_rate_in)).collect();
    let Some(step) = decide(&rates, policy) else { return Ok(()) };
    tracing::info!(topic = %topic.name, ?step, "scaling");
    let change = |now: &mut v1::ScalableLayout| match step {
        _ if now.active() != active => Err(Error::unavailable("the layout has changed meanwhile")),
        Step::Split(id) => now.split(id, unix_millis()),
        Step::Merge(first, second) => now.merge(first, second, unix_millis()),
    };
    let changed = runtime.catalog.change_layout(&topic.name, change).await?;
    // If a parent cannot be sealed now, its children's loads see to that.
    _ = owners.seal_segments(&changed, |_| true).await;
    Ok(())
}

/// `rates` has the active segments in the order of their slots.
fn decide(rates: &[(SegmentInfo, f64)], policy: AutoScale) -> Option<Step> {
    let count = rates.len() as u32;
    let width = |segment: &SegmentInfo| segment.last_slot - segment.first_slot;
    let hottest = rates
        .iter()
        .filter(|(it, _)| width(it) > 0)
        .max_by(|a, b| a.1.total_cmp(&b.1).then(width(&a.0).cmp(&width(&b.0))));
    if let Some((segment, rate)) = hottest
        && (count < policy.min_segments
            || (count < policy.max_segments && *rate > policy.split_above as f64))
    {
        return Some(Step::Split(segment.id));
    }
    let pairs = rates.windows(2).map(|pair| (pair[0].0.id, pair[1].0.id, pair[0].1 + pair[1].1));
    let (first, second, rate) = pairs.min_by(|a, b| a.2.total_cmp(&b.2))?;
    (count > policy.max_segments
        || (count > policy.min_segments && rate < policy.merge_below as f64))
        .then_some(Step::Merge(first, second))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn step(rates: &[f64]) -> Option<Step> {
        let policy = v1::Policies::default().with_auto_scale(2..=4, 100, 10, 1).auto_scale.unwrap();
        let active = v1::ScalableLayout::new(rates.len() as u32, 0).unwrap().active();
        decide(&Vec::from_iter(active.into_iter().zip(rates.iter().copied())), policy)
    }

    #[test]
    fn the_hottest_is_split_and_the_coldest_pair_merged_within_the_bounds() {
        assert_eq!(step(&[101.0, 500.0, 0.0]), Some(Step::Split(1)));
        assert_eq!(step(&[50.0, 4.0, 5.0]), Some(Step::Merge(1, 2)));
        assert_eq!(step(&[0.0]), Some(Step::Split(0)));
        assert_eq!(step(&[500.0, 200.0, 200.0, 500.0, 500.0]), Some(Step::Merge(1, 2)));
        for steady in [&[500.0; 4][..], &[0.0; 2], &[100.0, 5.0, 5.0]] {
            assert_eq!(step(steady), None);
        }
    }
}
