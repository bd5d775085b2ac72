//! Decides which messages a run keeps. It knows them by number, counting from 0 in each pass.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use geminga_proto::Result;
use geminga_proto::entry::Entry;
use geminga_proto::unacked::Unacked;
use roaring::RoaringTreemap;

use super::deletions::{Deletions, Outcome};
use super::latest::Latest;
use crate::model::envelope;
use crate::segment::Stored;

/// A job gives its thread back once it has unpacked this much.
const BYTES_PER_JOB: usize = 8 << 20;

#[derive(Default)]
pub struct Survivors {
    pub kept: RoaringTreemap,
    /// Those of `kept` that only readers which have begun are shown.
    pub deletions: RoaringTreemap,
    pub has_chunks: bool,
}

impl Survivors {
    pub fn bytes(&self) -> usize {
        self.kept.serialized_size() + self.deletions.serialized_size()
    }
}

pub struct Sieve {
    latest: Latest,
    deletions: Deletions,
    /// A larger batch is kept whole, rather than decompressed.
    max_batch_bytes: usize,
    next_number: u64,
    pub survivors: Survivors,
}

impl Sieve {
    pub fn new(latest: Latest, max_batch_bytes: usize, deletions: Deletions) -> Self {
        let survivors = Survivors::default();
        Self { latest, deletions, max_batch_bytes, next_number: 0, survivors }
    }

    /// Takes entries for a while, within `room` bytes. Returns the room that the next one needs.
    pub fn take_from(&mut self, entries: &mut VecDeque<Stored>, room: usize) -> Result<usize> {
        let mut unpacked = 0;
        while let Some(Stored { offset, bytes: stored, kept: present }) = entries.front() {
            let (envelope, entry) = envelope::unwrap(stored)?;
            let entry = Entry::parse(entry)?;
            let is_unpacked = entry.is_batch() && entry.plain_size() <= self.max_batch_bytes;
            let needed = if is_unpacked { entry.unpacking_bytes() } else { 0 };
            if needed > room || unpacked > BYTES_PER_JOB {
                return Ok(needed);
            }
            unpacked += needed;
            self.survivors.has_chunks |= envelope.links.is_some();
            let numbers = self.next_number..self.next_number + u64::from(envelope.message_count);
            self.next_number = numbers.end;
            if !numbers.is_empty() {
                self.take(*offset, &entry, numbers, present);
            }
            entries.pop_front();
        }
        Ok(0)
    }

    fn take(&mut self, offset: u64, entry: &Entry, numbers: Range<u64>, present: &Unacked) {
        let is_present =
            |number: u64| present.is_empty() || present.contains((number - numbers.start) as u32);
        let judge = |number, key: Option<Bytes>, is_deletion| {
            let outcome =
                if is_deletion { self.deletions.outcome_at(offset) } else { Outcome::Kept };
            key.map(|key| self.latest.version(&key, number, outcome))
        };
        let judged = if !entry.is_batch() {
            let is_deletion = entry.chunk().is_none() && entry.plain_size() == 0;
            Some(vec![judge(numbers.start, entry.key(), is_deletion)])
        } else if entry.plain_size() <= self.max_batch_bytes {
            let judge_all = |messages| {
                let judge = |(number, it): (_, Result<geminga_proto::entry::Message>)| {
                    it.map(|it| judge(number, it.key, it.payload.is_empty()))
                };
                numbers.clone().zip(messages).map(judge).collect()
            };
            entry.each_message().and_then(judge_all).ok()
        } else {
            None
        };
        let Some(judged) = judged else {
            // Its keys are unknown, as in an encrypted batch, so any later deletion may be for one.
            self.deletions.shown_from = self.deletions.shown_from.min(offset);
            return self.survivors.kept.extend(numbers.clone().filter(|&it| is_present(it)));
        };
        for (number, verdict) in numbers.clone().zip(judged).filter(|(it, _)| is_present(*it)) {
            match verdict {
                None => _ = self.survivors.kept.insert(number),
                Some(Some(version)) => self.latest.note(version),
                Some(None) => {}
            }
        }
    }

    /// Returns whether another pass is needed.
    pub fn finish_pass(&mut self) -> bool {
        self.next_number = 0;
        let Survivors { kept, deletions, .. } = &mut self.survivors;
        self.latest.finish_pass(|version| {
            if !version.has_outcome(Outcome::Dropped) {
                kept.insert(version.number());
            }
            if version.has_outcome(Outcome::KeptForEarlierReaders) {
                deletions.insert(version.number());
            }
        })
    }
}
