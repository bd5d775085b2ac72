//! Giving a topic more segments. They have its subscriptions from the start, so that none misses a
//! message.
//!
//! Subscriptions that do not fit in the transaction that replaces the topic's record are *staged*
//! before it, under segments that nobody can see yet. Every step is conditional on the topic's
//! version, which each change of its subscriptions raises, and on the staging key, which each step
//! writes. So the last one commits only if what is staged is exactly what the topic has.

use std::collections::BTreeMap;
use std::time::Duration;

use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Result, TopicName};
use geminga_raft::{FeatureLevel, Txn};
use tokio::time::Instant;

use super::{Catalog, counts_as, with_quorum};
use crate::clock::ago;
use crate::model::{MAX_PARTITIONS, Properties, SegmentKey, Topic, properties, records};
use crate::quota;

/// How long a change starts over, when others keep getting in first.
const PATIENCE: Duration = Duration::from_secs(10);
/// What nobody has added to for this long is removed. That only makes its change start again.
const STAGING_LIFE: Duration = Duration::from_secs(10);
/// About what a record takes in memory, beyond its key.
const RECORD_BYTES: usize = 205;

/// What a subscription has on a new segment.
pub(super) struct Inherited {
    properties: Properties,
    pub is_replicated: bool,
}

/// By the subscriptions' names.
type Wanted = BTreeMap<String, Inherited>;

impl Catalog {
    /// Replaces a whole topic's record, and returns the topic as it then is. `plan` gives the new
    /// record, and what else is to be in the same transaction.
    pub(super) async fn reshape(
        &self,
        name: &TopicName,
        plan: impl Fn(&Topic) -> Result<(records::Topic, Txn)>,
    ) -> Result<Topic> {
        let mut topic = with_quorum(self.current(name)).await?;
        let mut first_conflict = None;
        loop {
            topic.require_whole()?;
            let (record, along) = plan(&topic)?;
            let more = counts_as(&record).saturating_sub(counts_as(&topic.record));
            let claim = self.claim_topics(name.namespace(), more).await?;
            let swap = along.and(claim.condition.clone()).put(topic.key(), record.to_stored());
            let mut added = Topic { record, ..topic.clone() }.segments();
            let newest = topic.newest_segment();
            added.retain(|key| key.id > newest);
            let wanted = self.subscriptions_to_inherit(&topic);
            if self.commit_staged(&topic, &added, &wanted, swap).await? {
                return self.existing(name);
            }
            if first_conflict.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                return Err(Error::unavailable(format!("{name} keeps changing")));
            }
            topic = self.existing(name)?;
        }
    }

    /// Removes what was staged for a change that was never made.
    pub async fn clear_staging(&self, topic: &Topic) -> Result<()> {
        let key = topic.staging_key();
        if self.metadata.get(&key).is_none_or(|staging| staging.stat.mtime > ago(STAGING_LIFE)) {
            return Ok(());
        }
        let newest = topic.newest_segment() as u32;
        let to_come = (1..=MAX_PARTITIONS).map(|offset| {
            SegmentKey::new(topic.name.with_partition(Some(newest + offset)), topic.stat.created)
        });
        let to_come = Vec::from_iter(to_come);
        // The touch stops a change that last saw no staging key from taking this for the same state.
        let last = Txn::new().delete(key).touch(topic.key());
        self.commit_staged(topic, &to_come, &Wanted::new(), last).await.map(drop)
    }

    /// Commits `last` once `segments`, which the topic lacks, have just the `wanted` subscriptions.
    /// Returns `false` if anything has changed since `topic` was read.
    async fn commit_staged(
        &self,
        topic: &Topic,
        segments: &[SegmentKey],
        wanted: &Wanted,
        last: Txn,
    ) -> Result<bool> {
        let staging = topic.staging_key();
        let begin = |version| {
            Txn::new().if_version(topic.key(), topic.stat.version).if_version(&staging, version)
        };
        let reserved = last.bytes() + begin(u64::MAX).put(&staging, []).bytes();
        let mut step = begin(self.metadata.get(&staging).map_or(0, |it| it.stat.version));
        let mut bytes = reserved;
        let mut is_first_step = true;
        for segment in segments {
            for change in self.differences(segment, wanted) {
                if bytes + change.bytes() > Txn::MAX_BYTES {
                    match std::mem::take(&mut is_first_step) {
                        // Only removing needs no room.
                        _ if wanted.is_empty() => {}
                        true => self.check_staging(topic, segments, wanted)?,
                        // Other topics may be staging too.
                        false => self.check_room()?,
                    }
                    match with_quorum(self.metadata.commit(step.put(&staging, []))).await? {
                        Ok(stat) => (step, bytes) = (begin(stat.version), reserved),
                        Err(_) => return Ok(false),
                    }
                }
                bytes += change.bytes();
                step = step.and(change);
            }
        }
        Ok(with_quorum(self.metadata.commit(step.and(last))).await?.is_ok())
    }

    /// What it takes for the segment to have just the `wanted` subscriptions.
    fn differences(&self, segment: &SegmentKey, wanted: &Wanted) -> Vec<Txn> {
        let staged = BTreeMap::from_iter(self.stored_subscriptions(segment));
        let unwanted = staged.keys().filter(|name| !wanted.contains_key(*name));
        let deletions = unwanted.map(|name| Txn::new().delete(segment.subscription_key(name)));
        let put = |((name, wanted), index): ((&String, &Inherited), u32)| {
            let Inherited { properties, is_replicated } = wanted;
            let ordinal = match staged.get(name) {
                Some(record)
                    if record.properties == *properties
                        && record.is_replicated == *is_replicated =>
                {
                    return None;
                }
                Some(record) => record.ordinal,
                // A transaction holds fewer keys than there are ordinals.
                None => index % (1 << 16),
            };
            let record = records::Subscription {
                ordinal,
                properties: properties.clone(),
                is_replicated: *is_replicated,
                ..Default::default()
            };
            Some(Txn::new().put(segment.subscription_key(name), record.to_stored()))
        };
        // The new ones are numbered without gaps.
        let (old, new): (Vec<_>, Vec<_>) =
            wanted.iter().partition(|(name, _)| staged.contains_key(*name));
        deletions.chain(new.into_iter().chain(old).zip(0..).filter_map(put)).collect()
    }

    /// With the properties that each has on its newest segment.
    pub(super) fn subscriptions_to_inherit(&self, topic: &Topic) -> Wanted {
        let all = topic.segments().into_iter().flat_map(|key| self.stored_subscriptions(&key));
        all.map(|(name, records::Subscription { properties, is_replicated, .. })| {
            (name, Inherited { properties, is_replicated })
        })
        .collect()
    }

    /// One whose record cannot be read gets a default record, since it must not be left out.
    fn stored_subscriptions(
        &self,
        segment: &SegmentKey,
    ) -> impl Iterator<Item = (String, records::Subscription)> + use<> {
        let prefix = segment.subscriptions_prefix();
        self.metadata.list(&prefix).into_iter().map(move |(key, stored)| {
            (
                key[prefix.len()..].to_owned(),
                Versioned::from_stored(&stored.value).unwrap_or_default(),
            )
        })
    }

    /// Refuses, before anything is staged, what the feature level or the metadata's limit rules out.
    fn check_staging(&self, topic: &Topic, segments: &[SegmentKey], wanted: &Wanted) -> Result<()> {
        let what = format!(
            "giving {} new partitions or segments the {} subscriptions of {}",
            segments.len(),
            wanted.len(),
            topic.name
        );
        // An older node would add segments without a look at what is staged for them.
        self.metadata.require_level(FeatureLevel::V2, &what)?;
        let name_bytes = wanted
            .iter()
            .map(|(name, it)| name.len() + properties::size(&it.properties))
            .sum::<usize>();
        let name_bytes = name_bytes.div_ceil(wanted.len());
        let missing_bytes = |segment: &SegmentKey| {
            let prefix = segment.subscriptions_prefix();
            let missing = wanted.len().saturating_sub(self.metadata.list(&prefix).len());
            missing * (RECORD_BYTES + prefix.len() + name_bytes)
        };
        let needed: usize = segments.iter().map(missing_bytes).sum();
        let limit = self.memory.bulk_metadata_bytes();
        if self.bulk_bytes(self.metadata.size()) + needed <= limit {
            return self.check_room();
        }
        Err(Error::busy(format!(
            "{what} takes {needed} bytes, which would put the metadata over its limit of {limit} ({})",
            quota::SETTING
        )))
    }
}
