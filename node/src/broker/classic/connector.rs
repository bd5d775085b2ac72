//! Attaches a classic producer's lanes for each round, once the sealed segments have said what they have.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use geminga_proto::v1::SegmentInfo;
use geminga_proto::v1::produce_request::{Attach, Routing};
use geminga_proto::v1::produce_response::Attached;
use geminga_proto::{Error, ErrorKind, Result, TransactionId, v1};
use tokio::time::sleep;

use super::lanes::{Lanes, Link};
use super::routes::{Mark, Region, Routes};
use super::{Facade, Links, may_pass, on_behalf_of, segment_name};
use crate::broker::attached_in_time;
use crate::model::Lane;
use crate::model::policies::limits_publishing;
use crate::quota::{Account, Charge};
use crate::segment::ProducerOptions;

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
/// A stream, with its buffers.
pub const LANE_BYTES: usize = 24 << 10;

/// What a round is made for.
#[derive(PartialEq)]
pub struct Plan {
    active: Vec<SegmentInfo>,
    pub deduplicates: bool,
}

pub struct Round {
    pub plan: Plan,
    pub routes: Arc<Routes>,
    pub lanes: Lanes,
    /// The highest that any lane has stored.
    pub last_sequence_id: Option<u64>,
}

/// Attaches the lanes of one round after another.
pub struct Connector {
    pub links: Links,
    pub facade: Facade,
    options: ProducerOptions,
    may_deduplicate: bool,
    /// Then sealed segments are asked whatever the policy, or both copies of a resend would be committed.
    pub has_transacted: bool,
    attempts: u64,
    /// By sealed segment. They never change.
    marks: BTreeMap<u64, Vec<Mark>>,
    /// By active segment, so that the producer stays fenced once it is.
    epochs: BTreeMap<u64, u64>,
    account: Account,
    pub is_paced: Arc<AtomicBool>,
    /// For the lanes.
    charge: Charge,
}

impl Connector {
    /// With its first round. `has_new_name` says that no producer has had the name before.
    pub async fn start(
        links: Links,
        facade: Facade,
        options: ProducerOptions,
        has_new_name: bool,
        account: &Account,
    ) -> Result<(Self, Round)> {
        let sealed = facade.topic.segment_infos().into_iter().filter(|it| !it.is_active());
        let mut connector = Self {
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
        Ok((connector, round))
    }

    pub fn topic_epoch(&self) -> u64 {
        match self.may_deduplicate {
            true => self.options.topic_epoch.unwrap_or(CREATED_SCALABLE),
            false => NEVER_DEDUPLICATED,
        }
    }

    /// By the local replica.
    pub fn plan(&mut self) -> Result<Plan> {
        let policies = self.facade.refresh(&self.links.broker)?;
        self.is_paced.store(limits_publishing(&policies), Ordering::Relaxed);
        let deduplicates = self.may_deduplicate && policies.deduplication();
        Ok(Plan { active: self.facade.topic.layout()?.active(), deduplicates })
    }

    pub async fn connect(&mut self) -> Result<Round> {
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

    pub fn sealed_segments(&self) -> Vec<SegmentInfo> {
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
