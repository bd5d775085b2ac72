//! Makes a run's copies and their index, once it is known which messages survive.

use std::ops::Range;

use bytes::Bytes;
use geminga_proto::Result;
use geminga_proto::unacked::Unacked;
use geminga_proto::versioned::Versioned;
use prost::Message;
use roaring::RoaringTreemap;

use super::deletions::Wanted;
use super::sieve::Survivors;
use crate::model::envelope;
use crate::model::records::acks::Batch;
use crate::model::records::{CompactedEntry, CompactedIndex};
use crate::segment::{Stored, View};

/// What is to be appended to the compacted log.
pub enum Addition {
    Ready(Bytes),
    /// The early chunk at this offset, which has yet to be read.
    Chunk(u64),
}

pub fn copy_of(offset: u64, stored: Bytes) -> Bytes {
    CompactedEntry { offset, entry: stored.into() }.to_stored()
}

pub struct Copier {
    source: View<'static>,
    survivors: Survivors,
    next_number: u64,
    /// The early chunks of the messages to keep, and how many of them have been copied.
    early: RoaringTreemap,
    early_copied: u64,
    kept: RoaringTreemap,
    only_deletions: RoaringTreemap,
    index: CompactedIndex,
    /// The index's batches, encoded as they come, which takes a quarter of the memory. Protobuf
    /// reads two messages end to end as one.
    batches: Vec<u8>,
    pub additions: Vec<Addition>,
}

impl Copier {
    pub fn new(source: View<'static>, survivors: Survivors, wanted: Wanted) -> Self {
        Self {
            source,
            survivors,
            next_number: 0,
            early: RoaringTreemap::new(),
            early_copied: 0,
            kept: RoaringTreemap::new(),
            only_deletions: RoaringTreemap::new(),
            index: CompactedIndex { deletions_wanted: wanted.0, ..CompactedIndex::default() },
            batches: Vec::new(),
            additions: Vec::new(),
        }
    }

    /// About what it holds, which grows with what is kept.
    pub fn bytes(&self) -> usize {
        let bitmaps =
            [&self.early, &self.kept, &self.only_deletions].map(|it| it.serialized_size());
        self.survivors.bytes() + bitmaps.iter().sum::<usize>() + self.batches.len()
    }

    pub fn begin_pass(&mut self) {
        self.next_number = 0;
    }

    fn next_numbers(&mut self, count: u32) -> Range<u64> {
        self.next_number += u64::from(count);
        self.next_number - u64::from(count)..self.next_number
    }

    /// It takes a pass of its own, since other entries may lie between a message's chunks.
    pub fn find_chunks(&mut self, Stored { offset, bytes: stored, .. }: Stored) -> Result<()> {
        let (envelope, _) = envelope::unwrap(&stored)?;
        let number = self.next_numbers(envelope.message_count).start;
        if let Some(links) = envelope.links.filter(|_| self.survivors.kept.contains(number)) {
            self.early.extend(links.distances.iter().map(|distance| offset - distance));
        }
        Ok(())
    }

    pub fn copy(&mut self, Stored { offset, bytes: stored, .. }: Stored) -> Result<()> {
        let size = envelope::unwrap(&stored)?.0.message_count;
        let numbers = self.next_numbers(size);
        let (mut kept, mut live) = (Unacked::all(size), Unacked::all(size));
        for (number, index) in numbers.zip(0..) {
            if !self.survivors.kept.contains(number) {
                kept.ack(index..index + 1);
            } else if self.survivors.deletions.contains(number) {
                live.ack(index..index + 1);
            }
        }
        live.intersect(&kept);
        if kept.is_empty() {
            return Ok(());
        }
        let mut batches = CompactedIndex::default();
        if kept.count() < size {
            batches.partial.push(Batch::new(offset, &kept));
        }
        if live.is_empty() {
            self.only_deletions.insert(offset);
        } else if live != kept {
            batches.without_deletions.push(Batch::new(offset, &live));
        }
        batches.encode(&mut self.batches).expect("a Vec grows as needed");
        while let Some(chunk) = self.early.select(self.early_copied).filter(|&it| it < offset) {
            self.early_copied += 1;
            self.add(chunk, Addition::Chunk(chunk));
        }
        self.add(offset, Addition::Ready(copy_of(offset, stored)));
        Ok(())
    }

    fn add(&mut self, offset: u64, addition: Addition) {
        let position = self.source.position(offset);
        self.index.ledgers.extend(position.map(|it| (offset - it.entry, it.ledger)));
        self.kept.insert(offset);
        self.additions.push(addition);
    }

    pub fn into_index(self) -> Bytes {
        let serialize = |offsets: RoaringTreemap| {
            let mut stored = Vec::new();
            if !offsets.is_empty() {
                offsets.serialize_into(&mut stored).expect("a Vec grows as needed");
            }
            stored
        };
        let index = CompactedIndex {
            kept: serialize(self.kept),
            early_chunks: serialize(self.early),
            only_deletions: serialize(self.only_deletions),
            ..self.index
        };
        [&index.to_stored()[..], &self.batches[..]].concat().into()
    }
}
