//! The upkeep of a scalable topic: finishing a change that a crash cut short, pruning, and the
//! automatic splits and merges.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use geminga_proto::v1::policies::AutoScale;
use geminga_proto::v1::{self, SegmentInfo};
use geminga_proto::{Error, Result, unix_millis};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::catalog::{is_bad_record, or_report, with_quorum};
use crate::clock::ago;
use crate::model::Topic;
use crate::model::auto_scale::thresholds;
use crate::runtime::{Owners, Runtime};

#[derive(Debug, PartialEq)]
enum Step {
    Split(u64),
    Merge(u64, u64),
}

/// A segment's rates, in the order of [`thresholds`].
type Load = (SegmentInfo, [f64; 4]);
type Pair = (u64, u64);
type ColdSince = HashMap<u64, BTreeMap<Pair, Instant>>;

/// By topic id, since when neighbours have been cold in every pass of the sweeper.
#[derive(Clone, Default)]
pub struct ColdPairs(Arc<Mutex<Passes>>);

#[derive(Default)]
struct Passes {
    this: ColdSince,
    last: ColdSince,
}

impl ColdPairs {
    pub fn begin_pass(&self) {
        let Passes { this, last } = &mut *self.0.lock();
        *last = std::mem::take(this);
    }

    /// Returns the first of them that has been cold for `window`.
    fn note(&self, topic_id: u64, pairs: Vec<Pair>, window: Duration) -> Option<Pair> {
        let Passes { this, last } = &mut *self.0.lock();
        let before = last.remove(&topic_id).unwrap_or_default();
        let since = |pair: &Pair| before.get(pair).copied().unwrap_or_else(Instant::now);
        this.insert(topic_id, pairs.iter().map(|pair| (*pair, since(pair))).collect());
        pairs.into_iter().find(|pair| since(pair).elapsed() >= window)
    }
}

pub async fn tend(runtime: &Arc<Runtime>, cold: &ColdPairs, topic: &Topic) -> Result<()> {
    let owners = Owners::new(runtime.clone());
    // One segment's trouble holds up none of the others.
    let sealed = owners.seal_segments(topic, |_| true).await;
    prune(runtime, topic).await?;
    scale(&owners, cold, topic).await.and(sealed)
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

async fn scale(owners: &Owners, cold: &ColdPairs, topic: &Topic) -> Result<()> {
    let (runtime, active) = (&owners.runtime, topic.layout()?.active());
    let policy = runtime.catalog.policies_of(topic)?.auto_scale;
    let Some(policy) = policy.filter(|it| !it.is_off) else { return Ok(()) };
    let is_past =
        |seconds| active.iter().all(|it| it.creation_time <= ago(Duration::from_secs(seconds)));
    let may_split = is_past(policy.cooldown_seconds);
    let may_merge = is_past(policy.merge_cooldown_seconds.unwrap_or(policy.cooldown_seconds));
    if !may_split && !may_merge {
        return Ok(());
    }
    let keys = active.iter().map(|segment| topic.segment_key(segment.id)).collect();
    let stats = owners.stats_of(keys, &v1::TopicRequest::default()).await?;
    let rates = stats
        .iter()
        .map(|it| [it.msg_rate_in, it.msg_throughput_in, it.msg_rate_out, it.msg_throughput_out]);
    let loads = Vec::from_iter(active.iter().copied().zip(rates));
    let window = Duration::from_secs(policy.merge_window_seconds);
    let pair = cold.note(topic.stat.created, to_merge(&loads, policy), window);
    let split = to_split(&loads, policy).filter(|_| may_split).map(Step::Split);
    let merge = pair.filter(|_| may_merge).map(|(first, second)| Step::Merge(first, second));
    let Some(step) = split.or(merge) else { return Ok(()) };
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

/// Above 1 if any rate is above that at which a segment is split.
fn heat(rates: [f64; 4], policy: &AutoScale) -> f64 {
    let each = rates.into_iter().zip(thresholds(policy));
    each.filter_map(|(rate, (split, _))| Some(rate / split? as f64)).fold(0.0, f64::max)
}

/// `loads` has the active segments in the order of their slots.
fn to_split(loads: &[Load], policy: AutoScale) -> Option<u64> {
    let count = loads.len() as u32;
    let splittable = loads.iter().filter(|(it, _)| it.last_slot > it.first_slot);
    let (hottest, _, id) = splittable
        .map(|(it, rates)| (heat(*rates, &policy), it.last_slot - it.first_slot, it.id))
        .max_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)))?;
    (count < policy.min_segments || (count < policy.max_segments && hottest > 1.0)).then_some(id)
}

/// The neighbours that could be, coldest first.
fn to_merge(loads: &[Load], policy: AutoScale) -> Vec<Pair> {
    let count = loads.len() as u32;
    let judge = |pair: &[Load]| {
        let [first, second] = [pair[0].1, pair[1].1];
        let together: [f64; 4] = std::array::from_fn(|it| first[it] + second[it]);
        let is_below = |rates: [f64; 4]| {
            let mut each = rates.into_iter().zip(thresholds(&policy));
            each.all(|(rate, (_, merge))| merge.is_none_or(|merge| rate < merge as f64))
        };
        let is_cold = if policy.judges_each {
            is_below(first) && is_below(second)
        } else {
            is_below(together)
        };
        let heat = heat(together, &policy);
        (count > policy.max_segments || (count > policy.min_segments && is_cold && heat <= 1.0))
            .then_some((heat, (pair[0].0.id, pair[1].0.id)))
    };
    let mut pairs = Vec::from_iter(loads.windows(2).filter_map(judge));
    pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
    pairs.into_iter().map(|(_, pair)| pair).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn basic() -> AutoScale {
        v1::Policies::default().with_auto_scale(2..=4, 100, 10, 1).auto_scale.unwrap()
    }

    fn step_by(policy: AutoScale, measure: usize, rates: &[f64]) -> Option<Step> {
        let active = v1::ScalableLayout::new(rates.len() as u32, 0).unwrap().active();
        let only = |&rate: &f64| std::array::from_fn(|it| if it == measure { rate } else { 0.0 });
        let loads = Vec::from_iter(active.into_iter().zip(rates.iter().map(only)));
        let merge = to_merge(&loads, policy).first().map(|it| Step::Merge(it.0, it.1));
        to_split(&loads, policy).map(Step::Split).or(merge)
    }

    #[test]
    fn the_hottest_is_split_and_the_coldest_pair_merged_within_the_bounds() {
        let step = |rates: &[f64]| step_by(basic(), 0, rates);
        assert_eq!(step(&[101.0, 500.0, 0.0]), Some(Step::Split(1)));
        assert_eq!(step(&[50.0, 4.0, 5.0]), Some(Step::Merge(1, 2)));
        assert_eq!(step(&[0.0]), Some(Step::Split(0)));
        assert_eq!(step(&[500.0, 200.0, 200.0, 500.0, 500.0]), Some(Step::Merge(1, 2)));
        for steady in [&[500.0; 4][..], &[0.0; 2], &[100.0, 5.0, 5.0]] {
            assert_eq!(step(steady), None);
        }
    }

    #[test]
    fn any_measure_splits_and_any_holds_a_merge_off() {
        let mut policy = basic();
        (policy.split_above_bytes, policy.merge_below_bytes) = (Some(1000), Some(100));
        policy.split_above_dispatched = Some(1000);
        policy.split_above_dispatched_bytes = Some(1000);
        for measure in 1..4 {
            assert_eq!(step_by(policy, measure, &[0.0, 1001.0]), Some(Step::Split(1)));
            assert_eq!(step_by(policy, measure, &[600.0; 3]), None);
        }
        assert_eq!(step_by(policy, 1, &[60.0; 3]), None);
        policy.judges_each = true;
        assert_eq!(step_by(policy, 1, &[60.0; 3]), Some(Step::Merge(0, 1)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_pair_must_be_cold_in_every_pass_of_the_window() {
        let (cold, window) = (ColdPairs::default(), Duration::from_secs(2));
        let mut merged = Vec::new();
        for pairs in [&[(0, 1), (1, 2)][..], &[(1, 2)], &[(0, 1), (1, 2)], &[(0, 1)], &[(0, 1)]] {
            cold.begin_pass();
            merged.push(cold.note(7, pairs.to_vec(), window));
            tokio::time::advance(window / 2).await;
        }
        assert_eq!(merged, [None, None, Some((1, 2)), None, Some((0, 1))]);
    }
}
