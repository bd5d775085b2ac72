//! The segment's side of publishing: deduplication, envelopes and receipts.

use std::sync::Arc;
use std::time::Instant;

use geminga_proto::entry::Entry;
use geminga_proto::routing::key_slot;
use geminga_proto::{Error, Result, unix_millis};
use tokio::sync::{OwnedSemaphorePermit, SetOnce};

use super::handle::Reply;
use super::marks::{Extent, Mark};
use super::{Receipt, Segment, envelope};
use crate::records::Envelope;

/// The marks are saved before a reload would have to replay more than this.
const REPLAY_ENTRIES: u64 = 2000;
const REPLAY_BYTES: u64 = 8 << 20;

/// An entry's sequence id and, unless it is a duplicate, its offset.
type Appended = (u64, Option<u64>);

/// Checked entries from one producer.
pub struct Publish {
    pub name: Arc<str>,
    pub token: u64,
    pub evicted: Arc<SetOnce<Error>>,
    pub entries: Vec<Entry>,
    pub budget: Option<OwnedSemaphorePermit>,
}

/// A message's chunks share one sequence id, so only the last may move the mark.
pub fn completes_message(entry: &Entry) -> bool {
    entry.chunk().is_none_or(|chunk| chunk.is_last)
}

impl Segment {
    pub(super) fn publish(&mut self, publish: Publish, reply: Reply<Vec<Receipt>>) {
        let (offsets, mark) = match self.append(&publish) {
            Ok(appended) => appended,
            // Behind the receipts of what was accepted before it.
            Err(error) => return self.data.when_confirmed(|_| _ = reply.send(Err(error))),
        };
        let stored =
            publish.entries.iter().zip(&offsets).filter(|(_, (_, offset))| offset.is_some());
        let publish_time = stored
            .map(|(entry, _)| entry)
            .rfind(|entry| completes_message(entry))
            .map(Entry::publish_time);
        let Publish { name, budget, .. } = publish;
        let (extent, started) = (self.appended, Instant::now());
        // A duplicate's receipt waits here too, so it never precedes its original's.
        self.data.when_confirmed(move |segment| {
            drop(budget);
            let log = segment.data.log.view();
            let receipts = offsets.into_iter().map(|(sequence_id, offset)| Receipt {
                sequence_id,
                position: offset.and_then(|offset| log.position(offset)),
            });
            _ = reply.send(Ok(receipts.collect()));
            segment
                .traffic
                .count_write(extent.entries - segment.marks.covered.entries, started.elapsed());
            publish_time.into_iter().for_each(|time| segment.last_publish.set(time));
            mark.into_iter().for_each(|mark| segment.marks.set(name.clone(), mark));
            segment.advance_marks(extent);
        });
    }

    /// Also returns the producer's new mark, if it has one.
    fn append(&mut self, publish: &Publish) -> Result<(Vec<Appended>, Option<Mark>)> {
        let Some(producer) =
            self.producers.get_mut(&publish.name).filter(|it| it.token == publish.token)
        else {
            return Err(publish
                .evicted
                .get()
                .cloned()
                .unwrap_or_else(|| Error::unavailable("the producer is detached")));
        };
        // Dropping such an entry as a duplicate would take its new messages with it. Pulsar's
        // clients expect just that, so only the SDK is refused.
        let mut highest = producer.accepted;
        let straddles = |entry: &Entry| {
            let before = highest;
            highest = highest.max(Some(entry.last_sequence_id()));
            Some(entry.first_sequence_id()) <= before && highest > before
        };
        if producer.options.always_deduplicate && publish.entries.iter().any(straddles) {
            self.producers.remove(&publish.name);
            return Err(Error::invalid("a batch repeats some sequence ids but not all"));
        }

        self.broker_time = self.broker_time.max(unix_millis());
        let (broker_time, instance) = (self.broker_time, producer.options.attachment.instance);
        let deduplicates = producer.options.deduplicates(&self.policies);
        let (mut offsets, mut mark) = (Vec::with_capacity(publish.entries.len()), None);
        for entry in &publish.entries {
            let sequence_id = entry.last_sequence_id();
            if deduplicates && Some(entry.first_sequence_id()) <= producer.accepted {
                offsets.push((sequence_id, None));
                continue;
            }
            let Extent { entries: offset, messages, bytes } = self.appended;
            let envelope = Envelope {
                broker_time,
                first_index: messages,
                first_byte: bytes,
                message_count: entry.message_count(),
                producer_instance: instance,
                key_slot: entry.key_slot().map(u32::from),
                deliver_at: entry.deliver_at(),
                chunk_slot: entry.chunk().map(|chunk| key_slot(chunk.uuid.as_bytes()).into()),
                continues_message: entry.chunk().is_some_and(|chunk| !chunk.is_first),
            };
            self.data.log.append(envelope::wrap(&envelope, entry.bytes()));
            self.appended = Extent::after(offset, &envelope, entry.bytes().len());
            offsets.push((sequence_id, Some(offset)));
            if completes_message(entry) {
                producer.accepted = Some(sequence_id);
                mark = Some(Mark { sequence_id, offset, instance, broker_time });
            }
        }
        Ok((offsets, mark))
    }

    fn advance_marks(&mut self, extent: Extent) {
        let (before, saved) =
            (std::mem::replace(&mut self.marks.covered, extent), self.marks.saved);
        self.traffic.count_in(extent.messages - before.messages, extent.bytes - before.bytes);
        if extent.entries - saved.entries >= REPLAY_ENTRIES
            || extent.bytes - saved.bytes >= REPLAY_BYTES
        {
            self.save_marks();
        }
    }
}
