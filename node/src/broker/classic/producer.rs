//! Forwards a classic producer's sends to the owners of their keys.
//!
//! It works in rounds, each under one layout. When that changes or a lane breaks, every lane first
//! answers for what it has. The next round then sends what is left, oldest first. So a key's
//! messages stay in order, and none goes to a successor before its parent has spoken.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use geminga_proto::entry::Entry;
use geminga_proto::transport::MAX_MESSAGE_SIZE_LIMIT;
use geminga_proto::v1::produce_request::{Attach, Routing};
use geminga_proto::v1::produce_response::Attached;
use geminga_proto::v1::{AccessMode, SegmentInfo};
use geminga_proto::{Error, ErrorKind, Result, TransactionId, v1};
use tokio::sync::{SetOnce, mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::lanes::{Lanes, Link, News};
use super::routes::{Mark, Region, Routes};
use super::sends::{Batch, Sends};
use super::{Changes, Facade, Links, may_pass, on_behalf_of, segment_name};
use crate::broker::attached_in_time;
use crate::model::Lane;
use crate::model::policies::limits_publishing;
use crate::quota::{Account, Charge, Payer, Taken};
use crate::segment::{ProducerOptions, Published};

/// The topic epoch that a producer is told if it was created without deduplication, and shows when it
/// reconnects. It does not know its name's earlier sequence ids, so it must never be judged by them.
const NEVER_DEDUPLICATED: u64 = 1 << 62;
/// What any other is told that was created on the scalable topic. It has sent nothing to a former
/// partition, so an id there that it was not told at first must not count at its reconnect either.
const CREATED_SCALABLE: u64 = 1 << 61;
/// A later attachment of the client replaces any round of an earlier one.
const ROUND_BITS: u32 = 32;
const ATTACHMENTS_AT_ONCE: usize = 64;
const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// How long the lanes get for each answer, once they are closing. A publish rate may make those many.
const CLOSING_TIME: Duration = Duration::from_secs(10);
/// A stream, with its buffers.
pub(super) const LANE_BYTES: usize = 24 << 10;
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

/// What a round is made for.
#[derive(PartialEq)]
struct Plan {
    active: Vec<SegmentInfo>,
    deduplicates: bool,
}

struct Round {
    plan: Plan,
    routes: Arc<Routes>,
    lanes: Lanes,
    /// The highest that any lane has stored.
    last_sequence_id: Option<u64>,
}

/// Attaches the lanes of one round after another.
struct Connector {
    links: Links,
    facade: Facade,
    options: ProducerOptions,
    may_deduplicate: bool,
    /// Then sealed segments are asked whatever the policy, or both copies of a resend would be committed.
    has_transacted: bool,
    attempts: u64,
    /// By sealed segment. They never change.
    marks: BTreeMap<u64, Vec<Mark>>,
    /// By active segment, so that the producer stays fenced once it is.
    epochs: BTreeMap<u64, u64>,
    account: Account,
    is_paced: Arc<AtomicBool>,
    /// For the lanes.
    charge: Charge,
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
        let sealed = facade.topic.segment_infos().into_iter().filter(|it| !it.is_active());
        let mut connector = Connector {
            marks: sealed.filter(|_| has_new_name).map(|it| (it.id, Vec::new())).collect(),
            may_deduplicate: options.topic_epoch != Some(NEVER_DEDUPLICATED),
            has_transacted: false,
            attempts: 0,
            is_paced: Arc::default(),
            epochs: BTreeMap::new(),
            account: account.clone(),
            charge: account.charge(0),
            links,
            facade,
            options,
        };
        let round = connector.connect().await?;
        connector.may_deduplicate &=
            round.plan.deduplicates || connector.options.topic_epoch.is_some();
        let ((sender, batches), end) =
            (mpsc::unbounded_channel(), Arc::<SetOnce<Error>>::default());
        let inlet =
            Inlet { batches: sender, end: end.clone(), is_paced: connector.is_paced.clone() };
        let (sends, parts) = (Sends::default(), account.charge(0));
        Ok((
            Self { connector, round, changes, batches, is_closing: false, end, sends, parts },
            inlet,
        ))
    }

    pub fn last_sequence_id(&self) -> Option<u64> {
        self.round.last_sequence_id
    }

    pub fn topic_epoch(&self) -> u64 {
        match self.connector.may_deduplicate {
            true => self.connector.options.topic_epoch.unwrap_or(CREATED_SCALABLE),
            false => NEVER_DEDUPLICATED,
        }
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

impl Connector {
    /// By the local replica.
    fn plan(&mut self) -> Result<Plan> {
        let policies = self.facade.refresh(&self.links.broker)?;
        self.is_paced.store(limits_publishing(&policies), Ordering::Relaxed);
        let deduplicates = self.may_deduplicate && policies.deduplication();
        Ok(Plan { active: self.facade.topic.layout()?.active(), deduplicates })
    }

    async fn connect(&mut self) -> Result<Round> {
        attached_in_time(async {
            loop {
                self.links.broker.catalog.catch_up().await?;
                let plan = self.plan()?;
                match self.attach_lanes(plan).await {
                    // A segment may have been pruned meanwhile.
                    Err(error) if may_pass(&error) || error.kind() == ErrorKind::NotFound => {
                        tracing::debug!(%error, "cannot attach a classic producer yet");
                        sleep(RETRY_PAUSE).await;
                    }
                    outcome => return outcome,
                }
            }
        })
        .await
    }

    async fn attach_lanes(&mut self, plan: Plan) -> Result<Round> {
        self.attempts += 1;
        let asks = plan.deduplicates || self.has_transacted;
        let mut marks = if asks { self.ask_sealed_segments().await? } else { Vec::new() };
        marks.retain(|mark| plan.deduplicates || mark.transaction.is_some());
        let regions = Vec::from_iter(plan.active.iter().flat_map(Region::all_of));
        self.charge.set(0);
        self.charge = self.account.charge_standing(regions.len() * LANE_BYTES);
        let (links, answers): (Vec<Link>, Vec<Attached>) =
            self.open_all(&regions, plan.deduplicates).await?.into_iter().unzip();
        if answers.iter().any(|it| it.is_sealed) {
            return Err(Error::unavailable("the layout has changed again"));
        }
        let epochs = regions.iter().zip(&answers);
        self.epochs =
            epochs.filter_map(|(lane, it)| Some((lane.segment, it.topic_epoch?))).collect();
        let ids = answers.iter().filter_map(|it| it.last_sequence_id);
        let producer = format!("{}/{}", self.options.name, self.facade.partition.unwrap_or(0));
        Ok(Round {
            last_sequence_id: ids.chain(marks.iter().map(|it| it.sequence_id)).max(),
            routes: Routes::new(regions, marks, plan.deduplicates, producer.as_bytes()).into(),
            lanes: Lanes::new(links),
            plan,
        })
    }

    fn sealed_segments(&self) -> Vec<SegmentInfo> {
        let own_partition = u64::from(self.facade.partition.unwrap_or(0));
        let mut sealed = self.facade.topic.segment_infos();
        // Of the old partitions, only its own has had any of its messages.
        sealed
            .retain(|it| !it.is_active() && (it.id == own_partition || !self.was_partition(it.id)));
        sealed
    }

    async fn ask_sealed_segments(&mut self) -> Result<Vec<Mark>> {
        let mut sealed = self.sealed_segments();
        self.marks.retain(|id, _| sealed.iter().any(|it| it.id == *id));
        sealed.retain(|it| !self.marks.contains_key(&it.id));
        let regions = Vec::from_iter(sealed.iter().flat_map(Region::all_of));
        let answers = self.open_all(&regions, true).await?;
        if answers.iter().any(|(_, it)| !it.is_sealed) {
            return Err(Error::unavailable("an owner has yet to learn of its segment's seal"));
        }
        for (region, (_, Attached { last_sequence_id, incomplete, undecided, .. })) in
            regions.into_iter().zip(answers)
        {
            let lasts = last_sequence_id.map(|last| (0, last)).into_iter().chain(undecided);
            self.marks.entry(region.segment).or_default().extend(lasts.map(|(id, sequence_id)| {
                Mark {
                    region: region.clone(),
                    sequence_id,
                    incomplete: incomplete.clone(),
                    transaction: TransactionId::new(id),
                }
            }));
        }
        Ok(self.marks.values().flatten().cloned().collect())
    }

    fn was_partition(&self, segment: u64) -> bool {
        self.facade.topic.former_partitions().is_some_and(|count| segment < count.max(1).into())
    }

    async fn open_all(
        &self,
        regions: &[Region],
        deduplicates: bool,
    ) -> Result<Vec<(Link, Attached)>> {
        let each = Vec::from_iter(regions.iter().map(|region| self.open(region, deduplicates)));
        stream::iter(each).buffered(ATTACHMENTS_AT_ONCE).try_collect().await
    }

    async fn open(&self, region: &Region, deduplicates: bool) -> Result<(Link, Attached)> {
        let (options, key) = (&self.options, self.facade.topic.segment_key(region.segment));
        // There the client had attached by itself.
        let (lane, topic_epoch) = match self.was_partition(key.id) {
            true => (None, options.topic_epoch.filter(|&it| it != CREATED_SCALABLE)),
            false => {
                let lane = Lane::new(self.facade.partition, *region.key_slots.start());
                (Some(lane.0), self.epochs.get(&key.id).copied())
            }
        };
        let attach = Attach {
            segment: Some(segment_name(&key)),
            producer_name: options.name.to_string(),
            attachment: Some(v1::Attachment {
                instance: options.attachment.instance,
                attempt: options.attachment.attempt << ROUND_BITS | self.attempts,
            }),
            topic_epoch,
            routing: Some(Routing::default()),
            on_behalf: Some(v1::OnBehalf {
                has_schema: options.has_schema,
                encrypts: options.encrypts,
                deduplicates,
                lane,
                ..on_behalf_of(&options.client)
            }),
            ..Attach::default()
        };
        Link::open(&self.links, &key, attach).await
    }
}
