//! The entries that have come from other clusters. Each stream has a *mark*, which says how far it has
//! been stored. Marks are saved beside the producer table, and brought up to date by the same replay.

mod storing;
mod stream;

use std::collections::BTreeMap;
use std::ops::Range;

use geminga_proto::Result;
use geminga_proto::entry::Entry;
use geminga_proto::v1::{Mark, TopicStats};

pub use storing::{Copied, CopyRequest, Store, on_copied, take};
pub use stream::Holder;

use crate::model::links::IMPORTED;
use crate::model::records::{self, Origin};
use crate::model::time::rfc3339;
use stream::Stream;

/// Beyond it, the stream that has been silent for longest is forgotten.
const MAX_STREAMS: usize = 1000;
/// For the offsets of all streams. The acks of messages whose offsets are forgotten stay in their cluster.
const MAX_BYTES: usize = 4 << 20;
/// Offsets are compressed again once they have grown by this much.
const GROWTH_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Copies {
    streams: BTreeMap<u64, Stream>,
    compressed_bytes: usize,
}

impl Copies {
    pub fn get(&self, stream: u64) -> Option<&Stream> {
        self.streams.get(&stream)
    }

    /// An import's entries are not among them, as they count as this cluster's own.
    pub fn of_peers(&self) -> impl Iterator<Item = (u64, &Stream)> {
        self.streams.range(IMPORTED + 1..).map(|(&id, stream)| (id, stream))
    }

    pub fn marks(&self) -> BTreeMap<u64, Mark> {
        self.of_peers().map(|(id, stream)| (id, stream.confirmed)).collect()
    }

    /// Whether `entries` messages, which are all that the log has, may come from several clusters.
    pub fn are_mixed(&self, entries: u64) -> bool {
        let mut each = self.of_peers().map(|(_, it)| it.local_offsets().len());
        each.next().is_some_and(|copies| copies < entries || each.next().is_some())
    }

    pub fn replay(&mut self, offset: u64, origin: Origin, entry: &Entry) {
        let stream = self.streams.entry(origin.stream).or_default();
        if stream.cluster.is_empty() && origin.stream != IMPORTED {
            stream.cluster = entry.replicated_from().unwrap_or_default().to_owned();
        }
        if entry.completes_message() {
            stream.add(offset, origin.mark.unwrap_or_default());
            stream.confirmed = stream.appended;
            stream.is_unsaved = true;
        }
    }

    pub fn restore(&mut self, record: records::Copies) -> Result<()> {
        self.streams.entry(record.stream).or_default().restore(record)
    }

    pub fn has_unsaved(&self) -> bool {
        self.streams.values().any(|it| it.is_unsaved)
    }

    /// Records of the entries in `range`, which are confirmed: for `all` streams, or those that have changed.
    pub fn save(&mut self, range: Range<u64>, all: bool) -> Vec<records::Copies> {
        let record = |(&id, stream): (&u64, &mut Stream)| {
            (std::mem::take(&mut stream.is_unsaved) || all)
                .then(|| stream.to_record(id, range.clone()))
        };
        self.streams.iter_mut().filter_map(record).collect()
    }

    /// Forgets the offsets below `needed_from`, and whatever is over the limits.
    pub fn keep_house(&mut self, needed_from: u64) {
        self.streams.values_mut().for_each(|it| it.forget_below(needed_from));
        self.compressed_bytes = self.compressed_bytes.min(self.bytes());
        if self.bytes() > self.compressed_bytes + GROWTH_BYTES {
            self.streams.values_mut().for_each(Stream::compress);
            while self.bytes() > MAX_BYTES
                && let Some(largest) = self.streams.values_mut().max_by_key(|it| it.bytes())
            {
                largest.forget_older_half();
            }
            self.compressed_bytes = self.bytes();
        }
        while self.streams.len() > MAX_STREAMS
            && let Some((silent, _)) = self
                .of_peers()
                .filter(|(_, it)| it.holder.is_none())
                .min_by_key(|(_, it)| it.last_offset())
        {
            self.streams.remove(&silent);
        }
    }

    fn bytes(&self) -> usize {
        self.streams.values().map(Stream::bytes).sum()
    }

    pub fn tick_meters(&mut self, seconds: u32) {
        self.streams.values_mut().for_each(|it| it.traffic.tick(seconds));
    }

    pub fn add_to(&self, stats: &mut TopicStats) {
        for (_, stream) in self.of_peers() {
            let it = stats.replicators.entry(stream.cluster.clone()).or_default();
            it.msg_rate_in += stream.traffic.messages.per_second;
            it.msg_throughput_in += stream.traffic.bytes.per_second;
            it.msg_dropped_in = it.msg_dropped_in.saturating_add(stream.dropped);
            if let Some(Holder { address, since, .. }) = &stream.holder {
                it.inbound_connection = Some(address.clone());
                it.inbound_connected_since = Some(rfc3339(*since));
            }
        }
    }
}
