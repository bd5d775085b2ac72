//! A producer's attachment, as a front end holds it.

use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use geminga_proto::entry::{self, Entry, METADATA_ALLOWANCE};
use geminga_proto::v1::{AccessMode, Policies};
use geminga_proto::{
    Domain, Error, ErrorKind, Position, Result, TopicName, check_label, unix_millis,
};
use geminga_storage::LogView;
use tokio::sync::{SetOnce, oneshot};

use super::access::{AttachedProducer, Candidate};
use super::chunks::EarlyChunks;
use super::handle::attached_in_time;
use super::marks::Mark;
use super::measure::trimmed_meanwhile;
use super::publish::Publish;
use super::route::Routing;
use super::{Attachment, ClientInfo, SegmentHandle, envelope};
use crate::auth::RENEWAL_TIME;
use crate::broker::{Slot, TopicShare, UNCONFIRMED_BYTES};

/// What an entry costs beyond its own bytes while it awaits its quorum.
const ENTRY_OVERHEAD: usize = 384;
const SEARCH_STEP: u64 = 1024;
/// Keeps the answer to an attachment well within a frame.
const MAX_MISSED_RECEIPTS: usize = 500_000;

pub struct ProducerOptions {
    pub name: Arc<str>,
    pub attachment: Attachment,
    pub resume: Option<Resume>,
    pub access: AccessMode,
    /// From its last attachment.
    pub topic_epoch: Option<u64>,
    pub routing: Routing,
    /// Rather than only when the topic's policy says so.
    pub always_deduplicate: bool,
    pub client: ClientInfo,
}

impl ProducerOptions {
    pub(super) fn deduplicates(&self, policies: &Policies) -> bool {
        self.always_deduplicate || policies.deduplication == Some(true)
    }
}

/// What a producer knew when its last attachment broke.
#[derive(Clone, Copy, Debug)]
pub struct Resume {
    /// The lowest sequence id without a receipt.
    pub sequence_id: u64,
    pub log_end: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Receipt {
    pub sequence_id: u64,
    /// `None` for a duplicate.
    pub position: Option<Position>,
}

pub struct Published {
    pub receipts: Vec<Receipt>,
    /// Why the receipts stop short. No later entry is stored.
    pub refusal: Option<Error>,
}

pub struct Attached {
    /// Then the producer is not attached after all.
    pub is_sealed: bool,
    pub last_sequence_id: Option<u64>,
    pub missed: Vec<Receipt>,
    pub outcome_unknown: bool,
    pub log_end: u64,
    pub topic_epoch: Option<u64>,
}

/// Detaches when dropped. Entries that were accepted are still stored.
pub struct Producer {
    segment: SegmentHandle,
    name: Arc<str>,
    token: u64,
    evicted: Arc<SetOnce<Error>>,
    /// Once one send is refused so are all later ones, or the mark would pass an unstored send.
    refusal: Option<Error>,
    _slot: Slot,
    unconfirmed_bytes: TopicShare,
    /// From then on it keeps its place for a moment when dropped, as its client is about to return.
    pub token_expires_at: Option<u64>,
}

impl SegmentHandle {
    /// If the producer has to wait for exclusive access, `on_queued` runs first.
    pub async fn attach_producer(
        &self,
        options: ProducerOptions,
        on_queued: impl Future<Output = ()>,
    ) -> Result<(Producer, Attached)> {
        check_label("producer name", &options.name)?;
        options.client.check()?;
        let _slot = self.broker.producer_slots.take(self.key.topic_id, &options.client.address)?;
        let (resume, token, evicted) =
            (options.resume, self.broker.unique_number(), Arc::<SetOnce<Error>>::default());
        // Made first, so that it detaches even if this future is dropped.
        let producer = Producer {
            segment: self.clone(),
            name: options.name.clone(),
            token,
            evicted: evicted.clone(),
            refusal: None,
            _slot,
            unconfirmed_bytes: self.broker.unconfirmed_bytes.share_of(self.key.topic_id),
            token_expires_at: None,
        };
        let (queued, is_queued) = oneshot::channel();
        let mut attach = pin!(self.ask(move |segment, reply| {
            let producer = AttachedProducer {
                token,
                options,
                evicted,
                accepted: None,
                resending_below: None,
                repeating: Default::default(),
                route: Default::default(),
            };
            segment.attach_producer(Candidate { producer, queued: Some(queued), reply });
        }));
        let (mut attached, mark, log, early) = tokio::select! {
            attached = attached_in_time(&mut attach) => attached?,
            Ok(()) = is_queued => {
                on_queued.await;
                attach.await?
            }
        };
        if let (Some(mark), Some(resume), false) = (mark, resume, attached.outcome_unknown) {
            attached.missed = find_receipts(&log, &early, mark, resume).await?;
        }
        Ok((producer, attached))
    }
}

impl Producer {
    /// Queues entries, waiting while the topic or the node has too much unconfirmed. The future
    /// that it returns gives their receipts.
    pub async fn publish(
        &mut self,
        entries: Vec<Bytes>,
    ) -> impl Future<Output = Result<Published>> + use<> {
        let weight: usize = entries.iter().map(|entry| ENTRY_OVERHEAD + entry.len()).sum();
        let budget = self.unconfirmed_bytes.take(weight).await;

        let mut accepted =
            Vec::with_capacity(entries.len().min(UNCONFIRMED_BYTES / ENTRY_OVERHEAD));
        let mut entries = entries.into_iter();
        while let Some(bytes) = entries.next().filter(|_| self.refusal.is_none()) {
            match self.check(bytes) {
                Ok(entry) => accepted.push(entry),
                Err(error) => self.refusal = Some(error),
            }
        }

        let publish = Publish {
            name: self.name.clone(),
            token: self.token,
            evicted: self.evicted.clone(),
            entries: accepted,
            budget,
            refusal: self.refusal.clone(),
        };
        self.segment.ask(|segment, reply| segment.publish(publish, reply))
    }

    fn check(&self, bytes: Bytes) -> Result<Entry> {
        let limit = self.segment.broker.settings.max_message_size;
        let entry = Entry::parse(bytes)?.without_properties();
        if entry.payload_size() > limit {
            return Err(entry::too_large(entry.payload_size(), limit));
        }
        if entry.bytes().len() - entry.payload_size() > METADATA_ALLOWANCE {
            let message =
                format!("a message's metadata is over the limit of {METADATA_ALLOWANCE} bytes");
            return Err(Error::new(ErrorKind::MessageTooLarge, message));
        }
        if entry.chunk().is_some() && self.segment.key.topic.domain() == Domain::NonPersistent {
            return Err(Error::unsupported("a non-persistent topic takes no chunked messages"));
        }
        // A reload rebuilds each name's mark from the names in the entries.
        if entry.producer_name() != &*self.name {
            return Err(Error::invalid(format!(
                "an entry does not carry the producer's name, {}",
                self.name
            )));
        }
        Ok(entry)
    }

    pub fn topic(&self) -> &TopicName {
        self.segment.key.name()
    }

    pub fn refusal(&self) -> Option<&Error> {
        self.refusal.as_ref()
    }

    /// Returns when the producer has been evicted, or the segment is no longer served here.
    pub async fn ended(&self) -> Error {
        tokio::select! {
            cause = self.evicted.wait() => cause.clone(),
            cause = self.segment.ended() => cause,
        }
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        let (segment, name, token) = (self.segment.clone(), self.name.clone(), self.token);
        let detach = move || segment.tell(move |segment| segment.detach_producer(&name, token));
        match self.token_expires_at.is_some_and(|at| at <= unix_millis()) {
            true => drop(tokio::spawn(tokio::time::sleep(RENEWAL_TIME).map(|()| detach()))),
            false => detach(),
        }
    }
}

/// Reads back from a producer's last entry to find where its unreceipted ones were stored.
async fn find_receipts(
    log: &LogView,
    early: &EarlyChunks,
    mark: Mark,
    resume: Resume,
) -> Result<Vec<Receipt>> {
    let lowest = log.start().max(resume.log_end);
    let mut receipts = Vec::new();
    let mut end = mark.offset + 1;
    let mut is_complete = mark.sequence_id < resume.sequence_id;
    while !is_complete && end > lowest && receipts.len() < MAX_MISSED_RECEIPTS {
        let start = end.saturating_sub(SEARCH_STEP).max(lowest);
        let mut visit = |offset, stored: Bytes| -> Result<()> {
            let (envelope, entry) = envelope::unwrap(&stored)?;
            if envelope.producer_instance == mark.instance && !early.contains(offset) {
                let entry = Entry::parse(entry)?;
                is_complete |= entry.first_sequence_id() <= resume.sequence_id;
                let sequence_id = entry.last_sequence_id();
                if sequence_id >= resume.sequence_id {
                    receipts.push(Receipt { sequence_id, position: log.position(offset) });
                }
            }
            Ok(())
        };
        let mut offset = early.skip(start..end);
        while offset < end {
            // Retention may be removing these entries just now; the next attachment will know.
            for stored in log.read(offset..end).await.map_err(trimmed_meanwhile)? {
                visit(offset, stored)?;
                offset += 1;
            }
            offset = early.skip(offset..end);
        }
        end = start;
    }
    receipts.sort_unstable_by_key(|receipt| receipt.sequence_id);
    Ok(receipts)
}
