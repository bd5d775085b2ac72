//! The segment's side of publishing: names, deduplication and receipts.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use geminga_proto::entry::Entry;
use geminga_proto::{Error, ErrorKind, unix_millis};
use geminga_storage::LogView;
use tokio::sync::OwnedSemaphorePermit;

use super::handle::Reply;
use super::marks::{Extent, Mark};
use super::producer::Attached;
use super::{Attachment, Receipt, Resume, Segment, envelope};
use crate::records::Envelope;

/// The marks are saved before a reload would have to replay more than this.
const REPLAY_ENTRIES: u64 = 2000;
const REPLAY_BYTES: usize = 8 << 20;

pub struct AttachedProducer {
    token: u64,
    attachment: Attachment,
    /// The highest sequence id appended, confirmed or not.
    accepted: Option<u64>,
}

impl Segment {
    pub(super) fn attach_producer(
        &mut self,
        name: Arc<str>,
        token: u64,
        attachment: Attachment,
        resume: Option<Resume>,
        reply: Reply<(Attached, Option<Mark>, LogView)>,
    ) {
        if self.producers.get(&name).is_some_and(|holder| !attachment.replaces(holder.attachment)) {
            let message = format!("another producer is using the name {name:?}");
            _ = reply.send(Err(Error::new(ErrorKind::Busy, message)));
            return;
        }
        self.producers.insert(name.clone(), AttachedProducer { token, attachment, accepted: None });
        // What the name's last holder sent must be decided before the mark can be told.
        self.data.when_confirmed(move |segment| {
            let mark = segment.marks.get(&name);
            let last_sequence_id = mark.map(|mark| mark.sequence_id);
            if let Some(producer) = segment.producers.get_mut(&name).filter(|it| it.token == token)
            {
                producer.accepted = last_sequence_id;
            }
            let is_unknown = |resume: Resume| {
                !segment.marks.can_vouch(&name, attachment.instance, resume.log_end)
            };
            let attached = Attached {
                last_sequence_id,
                missed: Vec::new(),
                outcome_unknown: resume.is_some_and(is_unknown),
                log_end: segment.marks.covered.entries,
            };
            _ = reply.send(Ok((attached, mark, segment.data.log.view().clone())));
        });
    }

    pub(super) fn detach_producer(&mut self, name: &str, token: u64) {
        if self.producers.get(name).is_some_and(|producer| producer.token == token) {
            self.producers.remove(name);
        }
    }

    pub(super) fn publish(
        &mut self,
        name: Arc<str>,
        token: u64,
        entries: Vec<Entry>,
        budget: Option<OwnedSemaphorePermit>,
        reply: Reply<Vec<Receipt>>,
    ) {
        let Some(producer) = self.producers.get_mut(&name).filter(|it| it.token == token) else {
            _ = reply.send(Err(Error::unavailable("the producer has attached again elsewhere")));
            return;
        };
        // Dropping such an entry as a duplicate would take its new messages with it.
        let mut highest = producer.accepted;
        let straddles = |entry: &Entry| {
            let before = highest;
            highest = highest.max(Some(entry.last_sequence_id()));
            Some(entry.first_sequence_id()) <= before && highest > before
        };
        if entries.iter().any(straddles) {
            self.producers.remove(&name);
            _ = reply.send(Err(Error::invalid("a batch repeats some sequence ids but not all")));
            return;
        }
        self.broker_time = self.broker_time.max(unix_millis());
        let (broker_time, instance) = (self.broker_time, producer.attachment.instance);
        let (mut offsets, mut mark, mut bytes) = (Vec::with_capacity(entries.len()), None, 0);
        for entry in entries {
            let sequence_id = entry.last_sequence_id();
            if Some(entry.first_sequence_id()) <= producer.accepted {
                offsets.push((sequence_id, None));
                continue;
            }
            let offset = self.data.log.next_offset();
            let envelope = Envelope {
                broker_time,
                first_index: self.next_message_index,
                message_count: entry.message_count(),
                producer_instance: instance,
            };
            self.data.log.append(envelope::wrap(&envelope, entry.bytes()));
            self.next_message_index += u64::from(entry.message_count());
            producer.accepted = Some(sequence_id);
            mark = Some(Mark { sequence_id, offset, instance, broker_time });
            offsets.push((sequence_id, Some(offset)));
            bytes += entry.bytes().len();
        }

        let extent =
            Extent { entries: self.data.log.next_offset(), messages: self.next_message_index };
        let started = Instant::now();
        // A duplicate's receipt waits here too, so it never precedes its original's.
        self.data.when_confirmed(move |segment| {
            drop(budget);
            let log = segment.data.log.view();
            let receipts = offsets.into_iter().map(|(sequence_id, offset)| Receipt {
                sequence_id,
                position: offset.and_then(|offset| log.position(offset)),
            });
            _ = reply.send(Ok(receipts.collect()));
            metrics::histogram!("geminga_publish_seconds").record(started.elapsed());
            if let Some(mark) = mark {
                segment.advance_marks(name, mark, extent, bytes);
            }
        });
    }

    fn advance_marks(&mut self, name: Arc<str>, mark: Mark, extent: Extent, bytes: usize) {
        metrics::counter!("geminga_messages_in_total")
            .increment(extent.messages - self.marks.covered.messages);
        metrics::counter!("geminga_bytes_in_total").increment(bytes as u64);
        self.marks.set(name, mark);
        self.marks.covered = extent;
        self.bytes_to_replay += bytes;
        if extent.entries - self.marks.saved.entries >= REPLAY_ENTRIES
            || self.bytes_to_replay >= REPLAY_BYTES
        {
            self.save_marks();
        }
    }

    pub(super) fn on_entries_confirmed(&mut self, entries: Vec<Bytes>) {
        let consuming: Vec<_> = (self.subscriptions.iter())
            .filter(|(_, subscription)| subscription.has_consumers())
            .map(|(name, _)| name.clone())
            .collect();
        if !consuming.is_empty() {
            let first = self.data.log.view().end() - entries.len() as u64;
            self.broker.cache.insert(self.number, first, entries);
        }
        consuming.iter().for_each(|name| self.dispatch(name));
    }
}
