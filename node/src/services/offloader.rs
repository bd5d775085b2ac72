//! Moves closed ledgers to the object store when the policies or an admin ask, and later deletes
//! their copies on the bookies. Each node sees to the segments that it owns, or would own.
//!
//! Loaded segments have passes of their own, so that they do not wait for a walk over many closed ones.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use geminga_proto::v1::Policies;
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, ErrorKind, Result};
use geminga_raft::{FeatureLevel, Txn, report_bad_record};
use geminga_storage::{Candidate, Ledger, ObjectConfig, Pack};
use tokio::time::{Instant, sleep, timeout};

use super::PATIENCE;
use crate::catalog::is_bad_record;
use crate::model::SegmentKey;
use crate::model::policies::threshold;
use crate::model::records::OffloadRequest;
use crate::runtime::{ClosedLedgers, Runtime};
use crate::segment::Idleness;

const JOB: &str = "offloader";
/// A pause follows each page of closed segments, which keeps the walk to 4,000 a second.
const PAGE: usize = 200;
const PAGE_PAUSE: Duration = Duration::from_millis(50);
/// Of one segment in one pass, so that the others have their turns.
const BYTES_PER_TURN: u64 = 512 << 20;
const LEDGERS_PER_TURN: usize = 1000;
const EVICTIONS_AT_ONCE: usize = 1000;
/// A closed segment keeps this much on the nodes, rather than be loaded to save its producer table.
const WORTH_A_LOAD: u64 = 1 << 20;
const OPEN_PACKS: usize = 8;
/// In passes, for a segment with a ledger that cannot be read.
const REST: u32 = 30;
const MAX_RESTING: usize = 10_000;

/// Ledgers share a pack if they are of one namespace, and are kept for as long.
type Kind = (String, Option<u64>);

struct Offloader {
    runtime: Arc<Runtime>,
    config: ObjectConfig,
    /// Each with its ledgers' segments.
    packs: BTreeMap<Kind, (Pack, Vec<SegmentKey>)>,
    evictions: Vec<(String, Ledger)>,
    /// Why the store failed in this pass. It is not tried again until the next.
    outage: Option<Error>,
    has_left_some: bool,
    has_failed: bool,
    resting_since: HashMap<SegmentKey, Instant>,
    /// Of loaded segments, in this pass.
    measured: HashMap<SegmentKey, Measure>,
    /// The same, in the last pass.
    measured_before: HashMap<SegmentKey, Measure>,
}

/// Where the newest bytes start, which takes reading.
#[derive(Clone, Copy)]
struct Measure {
    closed_end: u64,
    bytes: u64,
    start: u64,
}

pub async fn offload_ledgers(runtime: Arc<Runtime>) {
    if runtime.settings.object_store.address.is_some() {
        tokio::join!(Offloader::new(&runtime).run(true), Offloader::new(&runtime).run(false));
    }
    std::future::pending().await
}

impl Offloader {
    fn new(runtime: &Arc<Runtime>) -> Self {
        Self {
            runtime: runtime.clone(),
            config: runtime.settings.object_store.config,
            packs: BTreeMap::new(),
            evictions: Vec::new(),
            outage: None,
            has_left_some: false,
            has_failed: false,
            resting_since: HashMap::new(),
            measured: HashMap::new(),
            measured_before: HashMap::new(),
        }
    }

    async fn run(mut self, is_for_loaded: bool) {
        loop {
            let has_left_some = std::mem::take(&mut self.has_left_some);
            let has_failed = std::mem::take(&mut self.has_failed);
            if self.outage.take().is_some() || has_failed || !has_left_some {
                sleep(self.config.interval).await;
            }
            if self.runtime.readiness().is_err()
                || !self.runtime.metadata.has_level(FeatureLevel::V2)
            {
                continue;
            }
            self.resting_since.retain(|_, since| since.elapsed() < self.config.interval * REST);
            match is_for_loaded {
                true => self.pass_over_loaded().await,
                false => self.pass_over_closed().await,
            }
            self.upload_packs().await;
            self.evict().await;
        }
    }

    async fn pass_over_loaded(&mut self) {
        self.measured_before = std::mem::take(&mut self.measured);
        let mut keys = Vec::from_iter(self.runtime.loaded_segments().map(|it| it.key.clone()));
        keys.sort_by_cached_key(|key| key.prefix());
        for key in keys {
            let policies = self.runtime.catalog.policies_in_force(&key);
            if let Ok(policies) = policies.map(|it| it.or(self.runtime.settings.default_policies)) {
                self.see_to(&key, &policies, true).await;
            }
            tokio::task::consume_budget().await;
        }
    }

    async fn pass_over_closed(&mut self) {
        let runtime = self.runtime.clone();
        let Runtime { catalog, ownership, metadata, .. } = &*runtime;
        let (mut nodes, mut seen) = (ownership.live_nodes(), 0);
        for namespace in catalog.all_namespaces(JOB) {
            for topic in catalog.cached_topics(JOB, &namespace, "") {
                let Ok(policies) = runtime.policies_of(&topic) else { continue };
                for key in topic.segments() {
                    if ownership.prefers_this_node(&key, &nodes)
                        && metadata.get(&key.owner_key()).is_none()
                    {
                        self.see_to(&key, &policies, false).await;
                    }
                    seen += 1;
                    if seen % PAGE == 0 {
                        sleep(PAGE_PAUSE).await;
                        nodes = ownership.live_nodes();
                    }
                }
            }
            tokio::task::consume_budget().await;
        }
    }

    async fn see_to(&mut self, key: &SegmentKey, policies: &Policies, is_loaded: bool) {
        let ledgers = match ClosedLedgers::of(&self.runtime, key) {
            Ok(ledgers) if ledgers.all.is_empty() => return,
            Ok(ledgers) => ledgers,
            Err(error) => return report_bad_record(JOB, &key.data_log_prefix(), &error),
        };
        // If this fails the segment is moving, and its next owner does it.
        _ = self.queue_evictions(key, &ledgers, policies, is_loaded).await;
        if ledgers.not_offloaded().next().is_some()
            && !self.resting_since.contains_key(key)
            && let Err(error) = self.queue_uploads(key, &ledgers, policies, is_loaded).await
        {
            self.note_failure(key, &error).await;
        }
    }

    async fn queue_uploads(
        &mut self,
        key: &SegmentKey,
        ledgers: &ClosedLedgers,
        policies: &Policies,
        is_loaded: bool,
    ) -> Result<()> {
        let asked_below = self.runtime.offload_request(key)?.map_or(0, |(it, _)| it.below);
        let below = match threshold(policies.offload_threshold_bytes) {
            Some(bytes) => {
                asked_below.max(self.start_of_newest(key, ledgers, bytes, is_loaded).await?)
            }
            None => asked_below,
        };
        let age = threshold(policies.offload_threshold_seconds).map(Duration::from_secs);
        let closed_by = age.map(|age| self.runtime.clock.now().ago(age));
        let is_due = |it: &&Ledger| it.first_offset < below || it.close_time() <= closed_by;
        let due = Vec::from_iter(ledgers.not_offloaded().filter(is_due));
        let kind =
            (key.topic.namespace().to_string(), policies.retention.and_then(|it| it.seconds));
        let mut bytes = 0;
        for (count, ledger) in due.into_iter().enumerate() {
            self.outage.clone().map_or(Ok(()), Err)?;
            if bytes >= BYTES_PER_TURN || count >= LEDGERS_PER_TURN {
                self.has_left_some = true;
                break;
            }
            match ledgers.candidate(ledger).await {
                Ok(candidate) => {
                    bytes += candidate.outlines.bytes;
                    self.add(key, &kind, candidate).await;
                }
                Err(error) if error.is_retryable() => return Err(error),
                // The later ones go all the same.
                Err(error) => self.note_failure(key, &error).await,
            }
        }
        Ok(())
    }

    async fn start_of_newest(
        &mut self,
        key: &SegmentKey,
        ledgers: &ClosedLedgers,
        bytes: u64,
        is_loaded: bool,
    ) -> Result<u64> {
        if !is_loaded {
            let measures = self.runtime.catalog.summary(key)?.0.measures;
            let local =
                measures.map(|it| it.storage_size.saturating_sub(ledgers.offloaded_bytes()));
            let is_within = local.is_some_and(|local| local <= bytes);
            return if is_within { Ok(0) } else { ledgers.start_of_newest(bytes).await };
        }
        let closed_end = ledgers.log.end();
        let start = match self.measured_before.remove(key) {
            Some(last) if (last.closed_end, last.bytes) == (closed_end, bytes) => last.start,
            _ => ledgers.start_of_newest(bytes).await?,
        };
        self.measured.insert(key.clone(), Measure { closed_end, bytes, start });
        Ok(start)
    }

    async fn add(&mut self, key: &SegmentKey, kind: &Kind, candidate: Candidate) {
        if candidate.is_large(&self.config) {
            return self.upload(Pack::from_iter([candidate]), vec![key.clone()]).await;
        }
        if self.packs.len() >= OPEN_PACKS && !self.packs.contains_key(kind) {
            self.upload_packs().await;
        }
        let (mut pack, mut segments) = self.packs.remove(kind).unwrap_or_default();
        pack.add(candidate);
        segments.push(key.clone());
        match pack.is_full(&self.config) {
            true => self.upload(pack, segments).await,
            false => drop(self.packs.insert(kind.clone(), (pack, segments))),
        }
    }

    async fn upload_packs(&mut self) {
        while let Some((_, (pack, segments))) = self.packs.pop_first() {
            self.upload(pack, segments).await;
        }
    }

    async fn upload(&mut self, pack: Pack, mut segments: Vec<SegmentKey>) {
        let outcome = match &self.outage {
            Some(error) => Err(error.clone()),
            None => Box::pin(self.runtime.storage.offload(pack)).await,
        };
        match outcome {
            Ok(unread) => {
                for (place, error) in unread {
                    self.note_failure(&segments[place], &error).await;
                }
            }
            Err(error) => {
                self.note_outage(&error);
                segments.dedup();
                for key in segments {
                    self.note_failure(&key, &error).await;
                }
            }
        }
    }

    /// What a load would replay stays, so that the topic takes writes while the store is down.
    async fn queue_evictions(
        &mut self,
        key: &SegmentKey,
        ledgers: &ClosedLedgers,
        policies: &Policies,
        is_loaded: bool,
    ) -> Result<()> {
        let lag = Duration::from_millis(policies.offload_deletion_lag_millis());
        let offloaded_by = self.runtime.clock.now().ago(lag);
        let is_due = |it: &&Ledger| {
            !it.is_evicted() && it.offload_time().is_some_and(|at| at <= offloaded_by)
        };
        let due = Vec::from_iter(ledgers.all.iter().filter(is_due));
        if due.is_empty() || self.outage.is_some() {
            return Ok(());
        }
        let ends_by = |offset, it: &Ledger| {
            it.length().is_some_and(|length| it.first_offset + length <= offset)
        };
        let replay_from = match self.runtime.loaded_segment(key).filter(|_| is_loaded) {
            Some(segment) => in_time(segment.save_producers()).await?,
            None => {
                let saved = self.runtime.catalog.summary(key)?.0.replay_from;
                let kept =
                    due.iter().filter(|it| !ends_by(saved, it)).filter_map(|it| it.outlines());
                match kept.map(|it| it.bytes).sum::<u64>() > WORTH_A_LOAD {
                    true => in_time(visit(&self.runtime, key)).await?,
                    false => saved,
                }
            }
        };
        for ledger in due {
            if ends_by(replay_from, ledger) {
                self.evictions.push((ledgers.key(ledger), ledger.clone()));
            }
            if self.evictions.len() >= EVICTIONS_AT_ONCE {
                self.evict().await;
            }
        }
        Ok(())
    }

    async fn evict(&mut self) {
        let ledgers = std::mem::take(&mut self.evictions);
        if !ledgers.is_empty()
            && self.outage.is_none()
            && let Err(error) = Box::pin(self.runtime.storage.evict(ledgers)).await
        {
            metrics::counter!("geminga_offload_failures_total").increment(1);
            self.note_outage(&error);
        }
    }

    fn note_outage(&mut self, error: &Error) {
        if self.outage.replace(error.clone()).is_none() {
            tracing::warn!(%error, "cannot offload");
        }
    }

    async fn note_failure(&mut self, key: &SegmentKey, error: &Error) {
        self.has_failed = true;
        let runtime = &self.runtime;
        if runtime.catalog.is_gone(key) {
            return;
        }
        metrics::counter!("geminga_offload_failures_total").increment(1);
        runtime.offload_failures.note(key, runtime.clock.now().wall);
        if self.outage.is_none() {
            tracing::warn!(topic = %key.name(), %error, "cannot offload a topic");
            if (is_bad_record(error) || error.kind() == ErrorKind::Internal)
                && self.resting_since.len() < MAX_RESTING
            {
                self.resting_since.insert(key.clone(), Instant::now());
            }
        }
        if let Ok(Some((request, stat))) = runtime.offload_request(key)
            && request.error.is_empty()
        {
            let failed = OffloadRequest { error: error.to_string(), ..request }.to_stored();
            let txn = Txn::new().if_version(key.offload_key(), stat.version);
            _ = runtime.metadata.commit(txn.put(key.offload_key(), failed)).await;
        }
    }
}

/// For a closed segment whose last entries a load would replay.
async fn visit(runtime: &Arc<Runtime>, key: &SegmentKey) -> Result<u64> {
    let segment = runtime.segment(key)?;
    let replay_from = segment.save_producers().await?;
    segment.close_if(Idleness::Unused).await.map(|_| replay_from)
}

async fn in_time(work: impl Future<Output = Result<u64>>) -> Result<u64> {
    let outcome = timeout(PATIENCE, Box::pin(work)).await;
    outcome.unwrap_or_else(|_| Err(Error::unavailable("it is taking too long")))
}
