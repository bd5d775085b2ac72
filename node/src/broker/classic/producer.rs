//! Forwards a classic producer's sends to the owners of their keys.
//!
//! It works in rounds, each under one layout. When that changes or a lane breaks, every lane first
//! answers for what it has. The next round then sends what is left, oldest first. So a key's
//! messages stay in order, and none goes to a successor before its parent has spoken.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use geminga_proto::entry::Entry;
use geminga_proto::transport::MAX_MESSAGE_SIZE_LIMIT;
use geminga_proto::v1::AccessMode;
use geminga_proto::{Error, ErrorKind, Result};
use tokio::sync::{SetOnce, mpsc, oneshot};
use tokio::time::timeout;

use super::connector::{Connector, Round};
use super::lanes::{Lanes, News};
use super::sends::{Batch, Sends};
use super::{Changes, Facade, Links, may_pass};
use crate::quota::{Account, Charge, Payer, Taken};
use crate::segment::{ProducerOptions, Published};

/// How long the lanes get for each answer, once they are closing. A publish rate may make those many.
const CLOSING_TIME: Duration = Duration::from_secs(10);
/// A batch's parts can be far larger than it is, as each is compressed by itself.
const MAX_PART_BYTES: usize = 8 << 20;

/// The front end's side. Once it is dropped, the forwarder finishes what it has.
pub struct Inlet {
    batches: mpsc::UnboundedSender<Batch>,
    end: Arc<SetOnce<Error>>,
    is_paced: Arc<AtomicBool>,
}

impl Inlet {
    /// Whether the topic has a publish rate.
    pub fn is_paced(&self) -> bool {
        self.is_paced.load(Ordering::Relaxed)
    }

    pub fn send(
        &self,
        entries: Vec<Entry>,
        refusal: Option<Error>,
        budget: Taken,
    ) -> impl Future<Output = Result<Published>> + use<> {
        let (reply, answer) = oneshot::channel();
        _ = self.batches.send(Batch { entries, refusal, reply, budget });
        async { answer.await.map_err(|_| Error::unavailable("the producer is detached")) }
    }

    pub async fn ended(&self) -> Error {
        self.end.wait().await.clone()
    }
}

pub struct Forwarder {
    connector: Connector,
    round: Round,
    changes: Changes,
    batches: mpsc::UnboundedReceiver<Batch>,
    is_closing: bool,
    end: Arc<SetOnce<Error>>,
    sends: Sends,
    /// For the parts that are under way.
    parts: Charge,
}

impl Forwarder {
    /// `has_new_name` says that no producer has had the name before.
    pub async fn attach(
        links: Links,
        facade: Facade,
        options: ProducerOptions,
        has_new_name: bool,
        account: &Account,
    ) -> Result<(Self, Inlet)> {
        if options.access != AccessMode::Shared {
            return Err(Error::unsupported(
                "exclusive access to a scalable topic needs the SDK or a Pulsar 5 client",
            ));
        }
        let changes = Changes::new(&links.broker, &facade.topic);
        let (connector, round) =
            Connector::start(links, facade, options, has_new_name, account).await?;
        let (sender, batches) = mpsc::unbounded_channel();
        let end = Arc::<SetOnce<Error>>::default();
        let inlet =
            Inlet { batches: sender, end: end.clone(), is_paced: connector.is_paced.clone() };
        let forwarder = Self {
            connector,
            round,
            changes,
            batches,
            is_closing: false,
            end,
            sends: Sends::default(),
            parts: account.charge(0),
        };
        Ok((forwarder, inlet))
    }

    pub fn last_sequence_id(&self) -> Option<u64> {
        self.round.last_sequence_id
    }

    pub fn topic_epoch(&self) -> u64 {
        self.connector.topic_epoch()
    }

    /// Returns why it ended, once every send has its answer and the owners have let go of the producer.
    pub async fn run(mut self) -> Error {
        let cause = loop {
            self.forward().await;
            self.close_lanes().await;
            if self.is_done() {
                break Error::unavailable("the producer is detached");
            }
            metrics::counter!("geminga_classic_reroutes_total").increment(1);
            self.round = match self.connector.connect().await {
                Ok(round) => round,
                // It is no send's fault. The client learns the cause when it attaches again.
                Err(error) => break Error::unavailable(error.to_string()),
            };
            if self.sends.has_begun_chunks_outside(&self.round.routes.lanes) {
                self.close_lanes().await;
                break Error::unavailable(
                    "a segment was sealed in the middle of a chunked message",
                );
            }
            self.sends.start_over();
        };
        let cause = self.sends.finish(cause);
        _ = self.end.set(cause.clone());
        cause
    }

    fn is_done(&self) -> bool {
        (self.is_closing || self.sends.is_refusing()) && self.sends.is_settled()
    }

    /// Until the round must end.
    async fn forward(&mut self) {
        loop {
            self.send_parts().await;
            self.sends.answer();
            if self.is_done() {
                return;
            }
            tokio::select! {
                batch = self.batches.recv(), if !self.is_closing && !self.sends.is_refusing() => {
                    self.is_closing = batch.is_none();
                    if batch.is_some_and(|batch| !self.add(batch)) {
                        return;
                    }
                }
                news = self.round.lanes.next() => {
                    if !news.is_some_and(|news| self.take(news)) {
                        return;
                    }
                }
                () = self.changes.next() => {
                    if self.connector.plan().as_ref() != Ok(&self.round.plan) {
                        return;
                    }
                }
            }
        }
    }

    /// Returns whether the round goes on.
    fn add(&mut self, batch: Batch) -> bool {
        let connector = &mut self.connector;
        // The first transaction needs a new round, if this one has not asked the sealed segments.
        let transacts = || batch.entries.iter().any(|entry| entry.transaction().is_some());
        let is_first = !connector.has_transacted && transacts();
        connector.has_transacted |= is_first;
        self.sends.add(batch);
        !is_first || self.round.plan.deduplicates || connector.sealed_segments().is_empty()
    }

    async fn send_parts(&mut self) {
        let Connector { links, facade, .. } = &self.connector;
        while self.round.lanes.bytes() < MAX_PART_BYTES
            && let Some((number, entry, stored)) = self.sends.next_to_divide()
        {
            let routes = &self.round.routes;
            let parts = match entry.is_batch() && entry.metadata().compression() != 0 {
                // This costs no more than its checksum did.
                false => routes.divide(entry, stored),
                true if entry.plain_size() > MAX_MESSAGE_SIZE_LIMIT => Err(Error::new(
                    ErrorKind::MessageTooLarge,
                    format!(
                        "a batch for a scalable topic may unpack to {MAX_MESSAGE_SIZE_LIMIT} bytes"
                    ),
                )),
                true => {
                    let (payer, bytes) =
                        (Payer::from(&facade.topic.name), 2 * entry.unpacking_bytes());
                    let (routes, entry, stored) = (routes.clone(), entry.clone(), stored.to_vec());
                    links
                        .broker
                        .workers
                        .run(&payer, bytes, move || routes.divide(&entry, &stored))
                        .await
                }
            };
            match parts {
                Ok(parts) => {
                    if parts.len() > 1 {
                        metrics::counter!("geminga_classic_divided_batches_total").increment(1);
                    }
                    self.sends.on_divided(number, parts.len());
                    parts
                        .into_iter()
                        .for_each(|(lane, part)| self.round.lanes.push(lane, number, part));
                }
                Err(error) => self.sends.refuse(Some(number), error),
            }
            tokio::task::consume_budget().await;
        }
        self.round.lanes.flush();
        self.parts.set(self.round.lanes.bytes());
    }

    /// Returns whether the lane goes on.
    fn take(&mut self, news: News) -> bool {
        match news {
            News::Stored { lane, parts } => {
                for (number, receipt) in parts {
                    let region = &self.round.routes.lanes[lane];
                    match receipt {
                        Ok(receipt) => {
                            self.sends.on_stored(number, region, receipt.position.map(Into::into))
                        }
                        Err(cause) => self.sends.on_passed_over(number, region, cause),
                    }
                }
                true
            }
            News::Ended(oldest, error) => {
                if !may_pass(&error) {
                    self.sends.refuse(oldest, error);
                }
                false
            }
        }
    }

    async fn close_lanes(&mut self) {
        self.round.lanes.close();
        while let Ok(Some(news)) = timeout(CLOSING_TIME, self.round.lanes.next()).await {
            self.take(news);
            self.sends.answer();
        }
        self.round.lanes = Lanes::new(Vec::new());
    }
}
