//! A consumer's attachment, as a front end holds it. The front end pulls, so a client that stops
//! reading costs one batch of memory and holds up nobody else.

use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use geminga_proto::entry::MAX_BATCH_MESSAGES;
use geminga_proto::transport::FRAME_TARGET_BYTES;
use geminga_proto::unacked::Unacked;
use geminga_proto::{Error, Position, Result, check_label};

use super::handle::attached_in_time;
use super::subscription::Allowance;
use super::{Attachment, SegmentHandle};

pub struct ConsumerOptions {
    pub subscription: String,
    /// Whether a new subscription starts at the oldest entry rather than after the newest.
    pub from_earliest: bool,
    pub attachment: Attachment,
    /// The last entry that this consumer received before it reconnected.
    pub resume_after: Option<Position>,
}

#[derive(Debug)]
pub struct Delivery {
    pub position: Position,
    /// The entry as its producer sent it.
    pub data: Bytes,
    /// Empty unless part of the batch is acked.
    pub unacked: Unacked,
    /// How many unacked messages the entry has.
    pub cost: u32,
}

pub struct Ack {
    pub all_before: Option<Position>,
    /// Each entry, with the messages of it that stay unacked.
    pub entries: Vec<(Position, Unacked)>,
}

/// Detaches when dropped.
pub struct Consumer {
    segment: SegmentHandle,
    subscription: Arc<str>,
    token: u64,
    allowance: Allowance,
    fetch: Option<BoxFuture<'static, Result<Vec<Delivery>>>>,
}

impl SegmentHandle {
    pub async fn attach_consumer(&self, options: ConsumerOptions) -> Result<Consumer> {
        check_label("subscription name", &options.subscription)?;
        let (name, token) = (Arc::<str>::from(&*options.subscription), self.broker.unique_number());
        // Made first, so that it detaches even if this future is dropped.
        let consumer = Consumer {
            segment: self.clone(),
            subscription: name.clone(),
            token,
            allowance: Allowance::default(),
            fetch: None,
        };
        attached_in_time(
            self.ask(move |segment, reply| segment.attach_consumer(name, token, options, reply)),
        )
        .await?;
        Ok(consumer)
    }
}

impl Consumer {
    pub fn grant(&mut self, messages: u64, bytes: u64) {
        self.allowance.messages = self.allowance.messages.saturating_add_unsigned(messages);
        self.allowance.bytes = self.allowance.bytes.saturating_add_unsigned(bytes);
    }

    /// Waits for entries, and for the allowance to send them. Cancel-safe.
    pub async fn next_entries(&mut self) -> Result<Vec<Delivery>> {
        if self.fetch.is_none() && !self.allowance.is_spent() {
            let (name, token) = (self.subscription.clone(), self.token);
            let limit = Allowance {
                bytes: self.allowance.bytes.min(FRAME_TARGET_BYTES as i64),
                ..self.allowance
            };
            self.fetch = Some(
                self.segment
                    .ask(move |segment, reply| segment.fetch(&name, token, limit, reply))
                    .boxed(),
            );
        }
        let Some(fetch) = &mut self.fetch else { return Err(self.segment.ended().await) };
        let fetched = fetch.await;
        self.fetch = None;
        fetched.iter().flatten().for_each(|delivery| self.allowance.spend(delivery));
        fetched
    }

    /// Queues the ack now. The future resolves once it is synced on a quorum.
    pub fn ack(&self, ack: Ack) -> Result<impl Future<Output = Result<()>> + use<>> {
        if ack
            .entries
            .iter()
            .any(|(_, unacked)| unacked.words().len() * 64 > MAX_BATCH_MESSAGES as usize)
        {
            return Err(Error::invalid("an ack names more messages than a batch can hold"));
        }
        let name = self.subscription.clone();
        Ok(self.segment.ask(move |segment, reply| segment.ack(&name, ack, reply)))
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        let (name, token) = (self.subscription.clone(), self.token);
        self.segment.tell(move |segment| segment.detach_consumer(&name, token));
    }
}
