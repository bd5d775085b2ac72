//! A producer's attachment, as a front end holds it.

use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use geminga_proto::entry::{self, Entry, METADATA_ALLOWANCE};
use geminga_proto::{Domain, Error, ErrorKind, Result, TopicName, check_label, unix_millis};
use tokio::sync::{SetOnce, oneshot};

use super::{Broker, UNCONFIRMED_BYTES, attached_in_time};
use crate::auth::RENEWAL_TIME;
use crate::quota::{Slot, TopicShare};
use crate::runtime::{Client, Hold, SegmentHandle, find_receipts};
use crate::segment::{Answer, Attached, ClientId, ProducerOptions, Publish, Published, Request};

/// What an entry costs beyond its own bytes while it awaits its quorum.
const ENTRY_OVERHEAD: usize = 384;

/// Detaches when dropped. Entries that were accepted are still stored.
pub struct Producer {
    segment: SegmentHandle,
    name: Arc<str>,
    id: ClientId,
    evicted: Arc<SetOnce<Error>>,
    /// Once one send is refused so are all later ones, or the name's sequence id would pass it.
    refusal: Option<Error>,
    _slot: Slot,
    unconfirmed_bytes: TopicShare,
    /// If dropped after this time it detaches a moment later, so that its client can return with a new token.
    pub token_expires_at: Option<u64>,
}

impl Broker {
    /// If the producer has to wait for exclusive access, `on_queued` runs first.
    pub async fn attach_producer(
        &self,
        segment: SegmentHandle,
        options: ProducerOptions,
        on_queued: impl Future<Output = ()>,
    ) -> Result<(Producer, Attached)> {
        check_label("producer name", &options.name)?;
        options.client.check()?;
        // One that resumes must attach, to learn which of its sends were stored.
        if !options.has_schema && options.resume.is_none() {
            self.check_schemaless_producer(&segment.key)?;
        }
        let (id, topic_id) = (self.unique_number(), segment.key.topic_id);
        // Made first, so that it detaches even if this future is dropped.
        let producer = Producer {
            _slot: self.producer_slots.take(topic_id, &options.client.address)?,
            segment: segment.clone(),
            name: options.name.clone(),
            id,
            evicted: Arc::default(),
            refusal: None,
            unconfirmed_bytes: self.unconfirmed_bytes.share_of(topic_id),
            token_expires_at: None,
        };
        let (queued, is_queued) = oneshot::channel();
        let client = Client::Producer { evicted: producer.evicted.clone(), queued: Some(queued) };
        let request = Request::AttachProducer(id, Box::new(options));
        let mut attach = pin!(segment.send(request, Hold::Nothing, Some((id, client))));
        let answered = tokio::select! {
            answered = attached_in_time(&mut attach) => answered?,
            Ok(()) = is_queued => {
                on_queued.await;
                attach.await?
            }
        };
        let (mut attached, search) = match answered.answer {
            Answer::ProducerAttached(attached, search) => (attached, search),
            other => return Err(other.unexpected()),
        };
        if let Some(search) = search {
            attached.missed = find_receipts(&segment, *search).await?;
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

        let (name, refusal) = (self.name.clone(), self.refusal.clone());
        let publish = Publish { id: self.id, name, entries: accepted, refusal };
        let answered = self.segment.send(Request::Publish(publish), Hold::Budget(budget), None);
        answered.map(|answered| match answered?.answer {
            Answer::Published(published) => Ok(published),
            other => Err(other.unexpected()),
        })
    }

    fn check(&self, bytes: Bytes) -> Result<Entry> {
        let limit = self.segment.runtime.settings.max_message_size;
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
        // A reload rebuilds the producer table from the names in the entries.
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

    /// Has all later sends refused.
    pub fn refuse(&mut self, cause: Error) {
        self.refusal.get_or_insert(cause);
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
        let (segment, name, id) = (self.segment.clone(), self.name.clone(), self.id);
        let detach = move || segment.producer_left(id, name);
        match self.token_expires_at.is_some_and(|at| at <= unix_millis()) {
            true => drop(tokio::spawn(tokio::time::sleep(RENEWAL_TIME).map(|()| detach()))),
            false => detach(),
        }
    }
}
