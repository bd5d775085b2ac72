//! Acks in the terms that every cluster understands: by stream, and by the offsets at its origin.

use std::collections::BTreeMap;
use std::ops::Range;

use geminga_proto::entry::MAX_BATCH_MESSAGES;
use geminga_proto::unacked::Unacked;
use geminga_proto::v1::subscription_update::{self, acks};
use geminga_proto::{Error, Result};
use roaring::RoaringTreemap;

use crate::model::links::IMPORTED;
use crate::segment::data_log::DataLog;
use crate::segment::offsets::{from_bytes, from_runs, runs_from, runs_in, to_bytes};

/// Beyond it the oldest are forgotten, and their messages may be delivered in two clusters.
pub const MAX_BYTES: usize = 3 << 19;

/// Unlike a cursor's, these have no floor, which could cover messages that were never here.
#[derive(Clone, Debug, Default)]
pub struct AckSet {
    pub entries: RoaringTreemap,
    pub batches: BTreeMap<u64, Unacked>,
}

impl AckSet {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.batches.is_empty()
    }

    /// It leaves the batches that are now wholly acked, since finding them takes a look at all.
    fn gather(&mut self, other: Self) {
        self.entries |= other.entries;
        for (offset, unacked) in other.batches {
            self.batches.entry(offset).and_modify(|it| it.intersect(&unacked)).or_insert(unacked);
        }
    }

    fn merge(&mut self, other: Self) {
        self.gather(other);
        self.batches.retain(|&offset, unacked| {
            if unacked.is_empty() {
                self.entries.insert(offset);
            }
            !self.entries.contains(offset)
        });
    }

    fn take_below(&mut self, end: u64) -> Self {
        let later = self.batches.split_off(&end);
        let entries = from_runs(runs_in(&self.entries, 0..end));
        self.entries.remove_range(..end);
        Self { entries, batches: std::mem::replace(&mut self.batches, later) }
    }

    fn translated<R: Iterator<Item = Range<u64>>>(
        &self,
        partners: impl Fn(Range<u64>) -> R,
    ) -> Self {
        let batch = |(&offset, unacked): (&u64, &Unacked)| {
            Some((partners(offset..offset + 1).next()?.start, unacked.clone()))
        };
        Self {
            entries: from_runs(runs_from(&self.entries, 0).flat_map(&partners)),
            batches: self.batches.iter().filter_map(batch).collect(),
        }
    }

    fn bytes(&self) -> usize {
        let batches =
            self.batches.values().map(|it| 2 * size_of::<u64>() + size_of_val(it.words()));
        self.entries.serialized_size() + batches.sum::<usize>()
    }

    fn forget_older_half(&mut self) {
        self.entries.remove_range(..=self.entries.select(self.entries.len() / 2).unwrap_or(0));
        (0..self.batches.len().div_ceil(2)).for_each(|_| _ = self.batches.pop_first());
    }
}

/// This segment's own stream, and how far its peers are known to have it.
#[derive(Clone, Copy)]
pub struct Own {
    pub stream: u64,
    pub copied_below: u64,
}

#[derive(Clone, Debug, Default)]
pub struct OriginAcks(BTreeMap<u64, AckSet>);

impl OriginAcks {
    pub fn of(data: &DataLog, own: u64, mut local: AckSet) -> Self {
        let mut acks = Self::default();
        for (id, stream) in data.copies.of_peers() {
            acks.add(id, local.translated(|run| stream.to_origin(run)));
            local.entries -= stream.local_offsets();
            local.batches.retain(|&offset, _| !stream.local_offsets().contains(offset));
        }
        acks.add(own, local);
        acks
    }

    fn add(&mut self, stream: u64, acks: AckSet) {
        if !acks.is_empty() {
            self.0.entry(stream).or_default().merge(acks);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn forget(&mut self, stream: u64) {
        self.0.remove(&stream);
    }

    pub fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(stream, acks)| self.add(stream, acks));
        self.keep_within_limit();
    }

    pub fn keep_within_limit(&mut self) {
        let bytes = |all: &Self| all.0.values().map(AckSet::bytes).sum::<usize>();
        if bytes(self) <= MAX_BYTES {
            return;
        }
        self.0.values_mut().for_each(|it| _ = it.entries.optimize());
        while bytes(self) > MAX_BYTES / 4 * 3
            && let Some(largest) = self.0.values_mut().max_by_key(|it| it.bytes())
        {
            tracing::warn!(
                "a replicated subscription has too many scattered acks, and forgets the oldest"
            );
            largest.forget_older_half();
            self.0.retain(|_, it| !it.is_empty());
        }
    }

    /// Takes out those whose messages are here or will never come, and gives their offsets here.
    pub fn take_arrived(&mut self, data: &DataLog, own: Own) -> AckSet {
        let mut local = AckSet::default();
        self.0.retain(|&id, acks| {
            match data.copies.get(id) {
                _ if id == own.stream => local.merge(acks.take_below(own.copied_below)),
                Some(stream) => {
                    let arrived = acks.take_below(stream.origin_end(data.index.end()));
                    local.merge(arrived.translated(|run| stream.to_local(run)));
                }
                None => {}
            }
            !acks.is_empty()
        });
        local
    }

    pub fn to_wire(&self) -> Vec<subscription_update::Acks> {
        let batch =
            |(&offset, it): (&u64, &Unacked)| acks::Batch { offset, unacked: it.words().to_vec() };
        let describe = |(&stream, it): (&u64, &AckSet)| subscription_update::Acks {
            stream,
            below: 0,
            entries: to_bytes(it.entries.clone()).into(),
            batches: it.batches.iter().map(batch).collect(),
        };
        self.0.iter().map(describe).collect()
    }

    pub fn from_wire(each: Vec<subscription_update::Acks>) -> Result<Self> {
        let mut by_stream = BTreeMap::<u64, AckSet>::new();
        for subscription_update::Acks { stream, entries, batches, .. } in each {
            let entries = from_bytes(&entries, "a set of acks")?;
            let is_unfit = |it: &acks::Batch| {
                it.offset == u64::MAX || it.unacked.len() * 64 > MAX_BATCH_MESSAGES as usize
            };
            if stream == IMPORTED || batches.iter().any(is_unfit) {
                return Err(Error::corrupt("a set of acks names what no stream can have"));
            }
            let batches =
                batches.into_iter().map(|it| (it.offset, Unacked::from_words(it.unacked)));
            by_stream
                .entry(stream)
                .or_default()
                .gather(AckSet { entries, batches: batches.collect() });
        }
        let mut all = Self::default();
        by_stream.into_iter().for_each(|(stream, acks)| all.add(stream, acks));
        Ok(all)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With a look at all earlier batches for each part, this would take billions of steps.
    #[test]
    fn a_stream_may_come_in_very_many_parts() {
        const PARTS: u64 = 100_000;
        let part = |offset, unacked| subscription_update::Acks {
            stream: 1,
            batches: vec![acks::Batch { offset, unacked: vec![unacked] }],
            ..Default::default()
        };
        let parts = (0..PARTS).map(|offset| part(offset, 0b01)).chain([part(7, 0b10)]);
        let all = OriginAcks::from_wire(parts.collect()).unwrap();
        assert_eq!(Vec::from_iter(&all.0[&1].entries), [7]);
        assert_eq!(all.0[&1].batches.len() as u64, PARTS - 1);
    }
}
