//! A producer's attachment, as a front end holds it.

use std::pin::pin;
use std::sync::Arc;
use std::vec;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::Either;
use geminga_proto::entry::{self, Chunk, Entry, METADATA_ALLOWANCE};
use geminga_proto::{Domain, Error, ErrorKind, Result, TopicName, check_label, unix_millis};
use tokio::sync::{SetOnce, oneshot};

use super::classic::{Facade, Forwarder, Inlet, Links};
use super::{Broker, ENTRY_OVERHEAD, UNCONFIRMED_BYTES, attached_in_time};
use crate::auth::RENEWAL_TIME;
use crate::model::Lane;
use crate::quota::{Account, FairBudget, Pace, Slot, TopicShare};
use crate::runtime::{Client, Hold, SegmentHandle, find_receipts};
use crate::segment::{Answer, Attached, ClientId, ProducerOptions, Publish, Published, Request};

/// The budget that a classic producer has to itself while its topic has a publish rate.
const PACED_BYTES: usize = 2 << 20;

pub struct Producer {
    topic: TopicName,
    name: Arc<str>,
    max_message_size: usize,
    /// Once one send is refused so are all later ones, or the name's sequence id would pass it.
    refusal: Option<Error>,
    _slot: Slot,
    budget: TopicShare,
    way: Way,
}

enum Way {
    Here(Attachment),
    /// Of a classic producer on a scalable topic.
    /// Its entries wait for a publish rate only at their owners, and so have a budget of their own then.
    Forwarded(Inlet, TopicShare),
}

/// Detaches when dropped. Entries that were accepted are still stored.
struct Attachment {
    segment: SegmentHandle,
    /// In the producer table.
    row: Arc<str>,
    id: ClientId,
    evicted: Arc<SetOnce<Error>>,
    token_expires_at: Option<u64>,
}

/// Entries that have been queued.
pub struct Accepted<F> {
    /// Those that are chunks, by their places.
    pub chunks: Vec<(usize, Chunk)>,
    pub outcome: F,
}

impl Broker {
    /// If the producer has to wait for exclusive access, `on_queued` runs first.
    pub async fn attach_producer(
        &self,
        segment: SegmentHandle,
        mut options: ProducerOptions,
        on_queued: impl Future<Output = ()>,
    ) -> Result<(Producer, Attached)> {
        check_label("producer name", &options.name)?;
        options.client.check()?;
        // The refusal is final, and the import may just have been promoted through another node.
        if self.catalog.topic_of(&segment.key).and_then(|it| self.catalog.is_importing(&it))
            == Ok(true)
        {
            self.catalog.catch_up().await?;
        }
        // One that resumes must attach, to learn which of its sends were stored.
        if !options.has_schema && options.resume.is_none() {
            self.check_schemaless_producer(&segment.key)?;
        }
        let id = self.unique_number();
        let topic_id = segment.key.topic_id;
        let row = Lane::row(options.lane, &options.name);
        let evicted = Arc::<SetOnce<Error>>::default();
        let (queued, is_queued) = oneshot::channel();
        let client = Client::Producer { evicted: evicted.clone(), queued: Some(queued) };
        // Made first, so that it detaches even if this future is dropped.
        let producer = Producer {
            _slot: self.producer_slots.take(topic_id, &options.client.address)?,
            topic: segment.key.name().clone(),
            name: std::mem::replace(&mut options.name, row.clone()),
            max_message_size: self.settings.max_message_size,
            refusal: None,
            budget: self.unconfirmed_share(topic_id),
            way: Way::Here(Attachment {
                segment: segment.clone(),
                row,
                id,
                evicted,
                token_expires_at: None,
            }),
        };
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

    /// The forwarder must be run for the producer's sends to go anywhere.
    pub async fn attach_classic_producer(
        &self,
        links: Links,
        facade: Facade,
        options: ProducerOptions,
        has_new_name: bool,
        account: &Account,
    ) -> Result<(Producer, Forwarder)> {
        check_label("producer name", &options.name)?;
        options.client.check()?;
        let (topic, topic_id) = (facade.topic.name.clone(), facade.topic.stat.created);
        let name = options.name.clone();
        let _slot = self.producer_slots.take(topic_id, &options.client.address)?;
        let (forwarder, inlet) =
            Forwarder::attach(links, facade, options, has_new_name, account).await?;
        let producer = Producer {
            topic,
            name,
            max_message_size: self.settings.max_message_size,
            refusal: None,
            _slot,
            budget: self.forwarded_bytes.share_of(topic_id),
            way: Way::Forwarded(inlet, FairBudget::new(PACED_BYTES).share_of(topic_id)),
        };
        Ok((producer, forwarder))
    }
}

impl Producer {
    /// Queues as many of `waiting` as the publish rate allows, and at least one of any. It waits for
    /// that rate, and while the topic or the node has too much unconfirmed.
    pub async fn publish(
        &mut self,
        waiting: &mut vec::IntoIter<Bytes>,
    ) -> Accepted<impl Future<Output = Result<Published>> + use<>> {
        let entries: Vec<_> = match &self.way {
            Way::Here(it) if it.segment.pace.is_limited() && self.refusal.is_none() => {
                let count = Box::pin(self.await_pace(&it.segment.pace, waiting.as_slice())).await;
                waiting.take(count).collect()
            }
            _ => std::mem::take(waiting).collect(),
        };
        let weight: usize = entries.iter().map(|entry| ENTRY_OVERHEAD + entry.len()).sum();
        let budget = match &self.way {
            Way::Forwarded(inlet, own) if inlet.is_paced() => own.take(weight).await,
            _ => self.budget.take(weight).await,
        };

        let mut accepted =
            Vec::with_capacity(entries.len().min(UNCONFIRMED_BYTES / ENTRY_OVERHEAD));
        let mut entries = entries.into_iter();
        while let Some(bytes) = entries.next().filter(|_| self.refusal.is_none()) {
            match self.check(bytes) {
                Ok(entry) => accepted.push(entry),
                Err(error) => self.refusal = Some(error),
            }
        }

        let chunks =
            accepted.iter().enumerate().filter_map(|(at, it)| Some((at, it.chunk()?))).collect();
        let refusal = self.refusal.clone();
        let outcome = match &self.way {
            Way::Forwarded(inlet, _) => Either::Left(inlet.send(accepted, refusal, budget)),
            Way::Here(Attachment { segment, row, id, .. }) => {
                let publish = Publish { id: *id, name: row.clone(), entries: accepted, refusal };
                let answered = segment.send(Request::Publish(publish), Hold::Budget(budget), None);
                Either::Right(answered.map(|answered| match answered?.answer {
                    Answer::Published(published) => Ok(published),
                    other => Err(other.unexpected()),
                }))
            }
        };
        Accepted { chunks, outcome }
    }

    /// Returns how many of the entries may go on.
    async fn await_pace(&self, pace: &Pace, entries: &[Bytes]) -> usize {
        let cost = |bytes: &Bytes| {
            let entry = Entry::parse(bytes.clone()).ok().filter(Entry::completes_message);
            [entry.map_or(0, |it| it.message_count().into()), bytes.len() as u64]
        };
        tokio::select! {
            count = pace.admit(entries.iter().map(cost)) => count,
            // The segment refuses them all.
            _ = self.ended() => entries.len(),
        }
    }

    fn check(&self, bytes: Bytes) -> Result<Entry> {
        let limit = self.max_message_size;
        let entry = Entry::parse(bytes)?.without_properties();
        if entry.payload_size() > limit {
            return Err(entry::too_large(entry.payload_size(), limit));
        }
        if entry.bytes().len() - entry.payload_size() > METADATA_ALLOWANCE {
            let message =
                format!("a message's metadata is over the limit of {METADATA_ALLOWANCE} bytes");
            return Err(Error::new(ErrorKind::MessageTooLarge, message));
        }
        if entry.chunk().is_some() && self.topic.domain() == Domain::NonPersistent {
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
        &self.topic
    }

    /// If dropped after this time it detaches a moment later, so that its client can return with a new token.
    pub fn set_token_expiry(&mut self, time: Option<u64>) {
        if let Way::Here(attachment) = &mut self.way {
            attachment.token_expires_at = time;
        }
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
        match &self.way {
            Way::Forwarded(inlet, _) => inlet.ended().await,
            Way::Here(Attachment { segment, evicted, .. }) => tokio::select! {
                cause = evicted.wait() => cause.clone(),
                cause = segment.ended() => cause,
            },
        }
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let (segment, name, id) = (self.segment.clone(), self.row.clone(), self.id);
        let detach = move || segment.producer_left(id, name);
        match self.token_expires_at.is_some_and(|at| at <= unix_millis()) {
            true => drop(tokio::spawn(tokio::time::sleep(RENEWAL_TIME).map(|()| detach()))),
            false => detach(),
        }
    }
}
