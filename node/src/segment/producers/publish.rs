//! Publishing: appending and receipts.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use geminga_proto::entry::Entry;
use geminga_proto::{Error, ErrorKind, Position, Result, TransactionId};

use super::duplicates::DupStatus;
use super::{LastSequence, Producer, Producers, admissible};
use crate::model::Extent;
use crate::model::records::Envelope;
use crate::segment::context::Context;
use crate::segment::effect::Entries;
use crate::segment::pending::AfterData;
use crate::segment::transactions::Known;
use crate::segment::{Answer, ClientId, Effect, Ticket, Write};

/// The producer table is saved before a load would have to replay more than this.
const REPLAY_ENTRIES: u64 = 2000;
const REPLAY_BYTES: u64 = 8 << 20;

/// Checked entries from one producer.
pub struct Publish {
    pub id: ClientId,
    pub name: Arc<str>,
    pub entries: Vec<Entry>,
    /// Why the entry after those was refused, if it was.
    pub refusal: Option<Error>,
}

#[derive(Clone, Copy, Debug)]
pub struct Receipt {
    pub sequence_id: u64,
    /// `None` for a duplicate.
    pub position: Option<Position>,
}

#[derive(Debug)]
pub struct Published {
    pub receipts: Vec<Receipt>,
    /// By their places among those: the entries that were not stored, as their transaction takes no more.
    pub passed_over: BTreeMap<usize, Error>,
    /// Why the receipts stop short. No later entry is stored.
    pub refusal: Option<Error>,
}

/// A publish that awaits its quorum.
pub struct PendingReceipts {
    ticket: Ticket,
    name: Arc<str>,
    appended: Appended,
    refusal: Option<Error>,
    /// The log's totals with these entries included.
    extent: Extent,
    since: Duration,
}

#[derive(Default)]
struct Appended {
    /// Each entry's sequence id, and its offset unless it is a duplicate whose place is not known.
    offsets: Vec<(u64, Option<u64>)>,
    passed_over: BTreeMap<usize, Error>,
    /// Of the last message that it completed, and of the last in each transaction that defers those.
    last: Option<LastSequence>,
    deferred: BTreeMap<TransactionId, LastSequence>,
    publish_time: Option<u64>,
}

impl Producers {
    pub fn publish(
        &mut self,
        cx: &mut Context,
        known: &mut Known,
        ticket: Ticket,
        publish: Publish,
    ) {
        let Publish { id, name, entries, refusal } = publish;
        let mut appended =
            Appended { offsets: Vec::with_capacity(entries.len()), ..Appended::default() };
        let mut stored = Vec::with_capacity(entries.len());
        let producer = self.attached.get_mut(&name).filter(|producer| producer.id == id);
        let is_attached = producer.is_some();
        let failure = match producer {
            Some(producer) => entries
                .iter()
                .try_for_each(|it| producer.append(cx, known, it, &mut appended, &mut stored))
                .err(),
            None => Some(self.evicted.get(&id).cloned().unwrap_or_else(super::resuming::detached)),
        };
        stored.iter().for_each(|entry| cx.traffic.count_entry(entry.len()));
        cx.emit(Effect::AppendData(Entries(stored)));
        let (extent, since) = (cx.data.appended, cx.now.steady);
        let refusal = failure.clone().or(refusal);
        let pending =
            PendingReceipts { ticket, name: name.clone(), appended, refusal, extent, since };
        // A duplicate's receipt waits too, so it never precedes its original's.
        cx.after_data(AfterData::Receipts(Box::new(pending)));
        // Evicted, or a later send could raise its sequence id past the one that was refused.
        if let Some(cause) = failure.filter(|_| is_attached) {
            self.evict(cx, &name, cause);
            self.admit_waiting(cx);
        }
    }

    pub fn send_receipts(&mut self, cx: &mut Context, pending: PendingReceipts) {
        let PendingReceipts { ticket, name, appended, refusal, extent, since } = pending;
        let receipts = appended.offsets.into_iter().map(|(sequence_id, offset)| Receipt {
            sequence_id,
            position: offset.and_then(|offset| cx.data.index.position(offset)),
        });
        let published =
            Published { receipts: receipts.collect(), passed_over: appended.passed_over, refusal };
        cx.reply(ticket, Ok(Answer::Published(published)));

        for (id, last) in appended.deferred {
            cx.data.sends.confirm(id, name.clone(), last);
        }
        appended.last.into_iter().for_each(|last| self.table.set(name.clone(), last));
        self.cover(cx, extent, appended.publish_time, since);
    }

    /// One request's entries, which were appended at `since`, are confirmed and end at `extent`.
    pub fn cover(
        &mut self,
        cx: &mut Context,
        extent: Extent,
        publish_time: Option<u64>,
        since: Duration,
    ) {
        self.last_publish_time = publish_time.or(self.last_publish_time);
        let before = std::mem::replace(&mut self.table.covered, extent);
        cx.data.chunks.confirm(extent.entries);
        self.save_if_behind_by(cx, REPLAY_ENTRIES, REPLAY_BYTES);

        let write = Write {
            entries: extent.entries - before.entries,
            messages: extent.messages - before.messages,
            bytes: extent.bytes - before.bytes,
            took: cx.now.steady.saturating_sub(since),
        };
        cx.traffic.count_write(write);
        cx.emit(Effect::Count(write));
    }
}

impl Producer {
    fn append(
        &mut self,
        cx: &mut Context,
        known: &mut Known,
        entry: &Entry,
        appended: &mut Appended,
        stored: &mut Vec<Bytes>,
    ) -> Result<()> {
        let deduplicates = self.options.deduplicates(&cx.topic.policies);
        let sequence_id = entry.last_sequence_id();
        let role = self.options.client.role.as_deref();
        match entry.transaction().map_or(Ok(()), |id| known.check(cx, id, role)) {
            Err(cause) if self.may_pass_over(entry, &cause) => {
                appended.passed_over.insert(appended.offsets.len(), cause);
                appended.offsets.push((sequence_id, None));
                return Ok(());
            }
            checked => checked?,
        }
        if let DupStatus::Duplicate(offset) = self.dup_status(entry, deduplicates, &cx.data)? {
            appended.offsets.push((sequence_id, offset));
            return Ok(());
        }
        cx.require_disk_room()?;
        cx.require_room_in_namespace()?;
        admissible::check(cx, entry)?;
        if let Some(id) = entry.transaction().filter(|_| entry.completes_message()) {
            known.charge(cx, id, 1, None)?;
        }
        let (instance, route) = (self.options.attachment.instance, self.route);
        let deferring_to = self.deferring_to(entry);
        let sender = Envelope {
            producer_instance: instance,
            growths: route.growths,
            key_hash: route.key_hash.into(),
            lane: self.options.lane.map(|it| it.0),
            fingerprint: deferring_to.map(|_| entry.fingerprint()),
            ..Envelope::default()
        };
        let (offset, bytes) = cx.data.append(entry, sender, cx.now)?;
        stored.push(bytes);
        self.traffic.count(entry);
        cx.traffic.has_chunks |= entry.chunk().is_some();
        appended.offsets.push((sequence_id, Some(offset)));
        // A message's chunks share one sequence id, so only the last may count as stored.
        if entry.completes_message() {
            self.note_skipped(entry, deduplicates);
            self.highest = self.highest.filter(|_| deduplicates).max(Some(sequence_id));
            let mark = self.mark_for(entry, &cx.data).filter(|_| deduplicates);
            let sequence_id = sequence_id.max(mark.unwrap_or(0));
            let broker_time = cx.data.broker_time;
            let last = LastSequence { sequence_id, offset, instance, broker_time, route };
            appended.publish_time = Some(entry.publish_time());
            match deferring_to {
                Some(id) => {
                    cx.data.sends.accept(id, &self.options.name, sequence_id);
                    appended.deferred.insert(id, last);
                }
                None => (self.accepted, appended.last) = (Some(sequence_id), Some(last)),
            }
        }
        Ok(())
    }

    /// Whether later entries may be stored after this one has been refused for its transaction.
    ///
    /// If the SDK lost the answer, it would take the entry for stored, which is harmless only if the
    /// transaction is aborted. Go cannot be told of one send's failure, so it gets a receipt for it. But
    /// its batch may be plain messages under the id of an earlier one.
    fn may_pass_over(&self, entry: &Entry, cause: &Error) -> bool {
        let client = &self.options.client;
        match cause.kind() {
            ErrorKind::TransactionAborted => !(client.is_go() && entry.is_batch()),
            ErrorKind::TransactionCommitted | ErrorKind::PermissionDenied => {
                client.is_legacy && !client.is_go()
            }
            _ => false,
        }
    }
}

impl fmt::Debug for Publish {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ids = self.entries.iter().map(|it| it.first_sequence_id()..=it.last_sequence_id());
        write!(f, "{} {:?} {:?}", self.id, self.name, Vec::from_iter(ids))?;
        self.refusal.as_ref().map_or(Ok(()), |refusal| write!(f, ", then {refusal}"))
    }
}
