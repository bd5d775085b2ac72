//! The segment's side of publishing: deduplication, envelopes and receipts.

use std::sync::Arc;
use std::time::Instant;

use geminga_proto::entry::Entry;
use geminga_proto::{Error, Result, unix_millis};
use tokio::sync::SetOnce;

use super::access::AttachedProducer;
use super::chunks::Chunks;
use super::handle::Reply;
use super::marks::{Extent, Mark};
use super::{Published, Receipt, Segment, envelope};
use crate::broker::Taken;
use crate::records::Envelope;

/// The marks are saved before a reload would have to replay more than this.
const REPLAY_ENTRIES: u64 = 2000;
const REPLAY_BYTES: u64 = 8 << 20;
/// Java's producer may have a chunked message under way on each of its threads.
const MAX_REPEATING: usize = 256;

/// Checked entries from one producer.
pub struct Publish {
    pub name: Arc<str>,
    pub token: u64,
    pub evicted: Arc<SetOnce<Error>>,
    pub entries: Vec<Entry>,
    /// Why the entry after those was refused, if it was.
    pub refusal: Option<Error>,
    pub budget: Taken,
}

#[derive(Default)]
struct Appended {
    /// Each entry's sequence id, and its offset unless it is a duplicate whose place is not known.
    offsets: Vec<(u64, Option<u64>)>,
    /// Of the last message that it completed: the producer's new mark, and the publish time.
    last: Option<(Mark, u64)>,
}

enum Novelty {
    New,
    /// It is receipted, and not stored again.
    Repeat(Option<u64>),
}

impl Segment {
    pub(super) fn publish(&mut self, publish: Publish, reply: Reply<Published>) {
        let mut appended = Appended::default();
        let refusal = self.append(&publish, &mut appended).err().or(publish.refusal);
        let Publish { name, budget, .. } = publish;
        let (extent, started) = (self.appended, Instant::now());
        // A duplicate's receipt waits here too, so it never precedes its original's.
        self.data.when_confirmed(move |segment| {
            drop(budget);
            let log = segment.data.log.view();
            let receipts = appended.offsets.into_iter().map(|(sequence_id, offset)| Receipt {
                sequence_id,
                position: offset.and_then(|offset| log.position(offset)),
            });
            _ = reply.send(Ok(Published { receipts: receipts.collect(), refusal }));
            segment.traffic.count_write(
                &segment.broker.totals,
                extent.entries - segment.marks.covered.entries,
                started.elapsed(),
            );
            if let Some((mark, publish_time)) = appended.last {
                segment.marks.set(name, mark);
                segment.last_publish.set(publish_time);
            }
            segment.advance_marks(extent);
        });
    }

    /// A refusal detaches the producer, so that its mark never passes an unstored send.
    fn append(&mut self, publish: &Publish, appended: &mut Appended) -> Result<()> {
        let (room, exists) = (self.require_room(), self.require_topic());
        let Some(producer) =
            self.producers.get_mut(&publish.name).filter(|it| it.token == publish.token)
        else {
            return Err(publish
                .evicted
                .get()
                .cloned()
                .unwrap_or_else(|| Error::unavailable("the producer is detached")));
        };
        self.broker_time = self.broker_time.max(unix_millis());
        let (broker_time, instance) = (self.broker_time, producer.options.attachment.instance);
        let (deduplicates, route) = (producer.options.deduplicates(&self.policies), producer.route);
        appended.offsets.reserve(publish.entries.len());
        let append_one = |entry: &Entry| {
            exists.clone()?;
            let sequence_id = entry.last_sequence_id();
            if let Novelty::Repeat(offset) = producer.judge(entry, deduplicates, &self.chunks)? {
                appended.offsets.push((sequence_id, offset));
                return Ok(());
            }
            room.clone()?;
            let Extent { entries: offset, messages, bytes, incomplete_bytes } = self.appended;
            let links =
                entry.chunk().map(|chunk| self.chunks.append(offset, chunk, entry, broker_time));
            let envelope = Envelope {
                broker_time,
                first_index: messages,
                first_byte: bytes,
                incomplete_bytes,
                message_count: if entry.completes_message() { entry.message_count() } else { 0 },
                producer_instance: instance,
                growths: route.growths,
                key_hash: route.key_hash.into(),
                key_slot: entry.key_slot().map(u32::from),
                deliver_at: entry.deliver_at(),
                links: links.transpose()?.flatten(),
            };
            self.data.log.append(envelope::wrap(&envelope, entry.bytes()));
            self.appended = Extent::after(offset, &envelope, entry.bytes().len());
            appended.offsets.push((sequence_id, Some(offset)));
            // A message's chunks share one sequence id, so only the last may move the mark.
            if entry.completes_message() {
                let sequence_id =
                    sequence_id.max(producer.accepted.filter(|_| deduplicates).unwrap_or(0));
                producer.accepted = Some(sequence_id);
                appended.last = Some((
                    Mark { sequence_id, offset, instance, broker_time, route },
                    entry.publish_time(),
                ));
            }
            Ok(())
        };
        publish.entries.iter().try_for_each(append_one).inspect_err(|refusal: &Error| {
            _ = publish.evicted.set(refusal.clone());
            self.detach_producer(&publish.name, publish.token);
        })
    }

    /// A deletion fences the open ledger too, but duplicates and non-persistent topics need none.
    fn require_topic(&self) -> Result<()> {
        match self.broker.metadata.get(&self.key.topic_key()) {
            Some(topic) if topic.stat.created == self.key.topic_id => Ok(()),
            _ => Err(Error::not_found(format!("{} was deleted", self.key.name()))),
        }
    }

    fn advance_marks(&mut self, extent: Extent) {
        let (before, saved) =
            (std::mem::replace(&mut self.marks.covered, extent), self.marks.saved);
        self.chunks.confirm(extent.entries);
        self.traffic.count_in(
            &self.broker.totals,
            extent.messages - before.messages,
            extent.bytes - before.bytes,
        );
        if extent.entries - saved.entries >= REPLAY_ENTRIES
            || extent.bytes - saved.bytes >= REPLAY_BYTES
        {
            self.save_marks();
        }
    }
}

impl AttachedProducer {
    fn judge(&mut self, entry: &Entry, deduplicates: bool, chunks: &Chunks) -> Result<Novelty> {
        let is_duplicate = deduplicates && Some(entry.first_sequence_id()) <= self.accepted;
        let Some(chunk) = entry.chunk() else {
            let has_new = Some(entry.last_sequence_id()) > self.accepted;
            // Dropping such a batch would take its new messages with it. Pulsar's clients could
            // only send it again, so theirs is stored whole.
            if is_duplicate && has_new && self.options.always_deduplicate {
                return Err(Error::invalid("a batch repeats some sequence ids but not all"));
            }
            return Ok(if is_duplicate && !has_new { Novelty::Repeat(None) } else { Novelty::New });
        };
        let completed = || self.resending_below.and_then(|end| chunks.find_in_whole(chunk, end));
        if let Some(offset) = chunks.find_in_open(chunk).or_else(completed) {
            return Ok(Novelty::Repeat(Some(offset)));
        }
        // Only a first chunk is judged by its id. A later one's message may have been abandoned.
        if is_duplicate && chunk.index == 0 {
            self.repeating.truncate(MAX_REPEATING - 1);
            self.repeating.push_front(chunk.message);
        }
        if self.repeating.contains(&chunk.message) {
            return Ok(Novelty::Repeat(None));
        }
        self.resending_below = None;
        Ok(Novelty::New)
    }
}
