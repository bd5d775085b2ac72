//! Walks the metadata for segments that no node has loaded, and loads for a moment those that need
//! it. It keeps nothing for a segment, so a closed one costs no memory.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use geminga_proto::v1::Policies;
use geminga_proto::{Error, Namespace, Result};
use geminga_raft::{SessionId, report_bad_record};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::groups::forget_lapsed_members;
use super::scaling::ColdPairs;
use super::{PATIENCE, compacting, copying, deletion, expiry, scaling};
use crate::catalog::is_bad_record;
use crate::cluster::LiveNode;
use crate::model::keys::{GroupKind, Key};
use crate::model::{SegmentKey, Topic};
use crate::runtime::Runtime;
use crate::segment::{Idleness, has_work};

const JOB: &str = "sweeper";
/// A pause follows each page, which keeps the walk to 400 segments a second.
const PAGE: usize = 200;
const PAGE_PAUSE: Duration = Duration::from_millis(500);
const PASS_PAUSE: Duration = Duration::from_secs(1);
const CHORES_AT_ONCE: usize = 32;
/// They go on beside the walk, since they may take long. Others wait for a later pass.
const COMPACTIONS_AT_ONCE: usize = 2;
const COPIES_AT_ONCE: usize = 64;
/// After a node comes or goes, the topics that have clients are recovered first.
const SETTLING_TIME: Duration = Duration::from_secs(3);
/// Nor is anything deleted until clients have had this long, or the inactive duration, to return.
const RETURN_TIME: Duration = Duration::from_secs(120);
/// A segment that cannot be loaded or measured is left alone for this long.
const RETRY_PAUSE: Duration = Duration::from_secs(30);
const MAX_FAILED: usize = 10_000;

enum Chore {
    /// Loading recovers it and applies its policies, and closing measures it.
    Visit,
    /// The same, and it stays until its links are done.
    Copy,
    Compact,
    Delete,
    /// These are of the whole topic, whose newest segment this is.
    Tend,
    ExpireSubscriptions,
}

struct Sweeper {
    runtime: Arc<Runtime>,
    sessions: Vec<SessionId>,
    /// Since when they have been the same, and this node ready.
    settled_since: Instant,
    failed: HashMap<SegmentKey, Instant>,
    /// How many segments and namespaces it has looked at since its last pause.
    seen: usize,
    /// Whether this pass looks for expired subscriptions, which takes asking their owners.
    checks_expiry: bool,
    cold: ColdPairs,
    compactions: JoinSet<(SegmentKey, Result<()>)>,
    copies: JoinSet<(SegmentKey, Result<()>)>,
}

pub async fn sweep_closed_segments(runtime: Arc<Runtime>) {
    let mut sweeper = Sweeper {
        runtime,
        sessions: Vec::new(),
        settled_since: Instant::now(),
        failed: HashMap::new(),
        seen: 0,
        checks_expiry: false,
        cold: ColdPairs::default(),
        compactions: JoinSet::new(),
        copies: JoinSet::new(),
    };
    let mut expiry_checked_at = Instant::now();
    loop {
        sleep(PASS_PAUSE).await;
        sweeper.checks_expiry =
            expiry_checked_at.elapsed() >= sweeper.runtime.settings.inactive_topics.frequency;
        if sweeper.checks_expiry {
            expiry_checked_at = Instant::now();
        }
        sweeper.cold.begin_pass();
        sweeper.failed.retain(|_, at| at.elapsed() < RETRY_PAUSE);
        for namespace in sweeper.runtime.catalog.all_namespaces(JOB) {
            if let Err(error) = sweeper.sweep(&namespace).await
                && is_bad_record(&error)
            {
                report_bad_record(JOB, &Key::Namespace(namespace.as_str()).to_string(), &error);
            }
        }
    }
}

/// Whether its layout may have to change.
fn needs_scaling(topic: &Topic, policies: &Policies) -> bool {
    topic.record.layout.as_ref().is_some_and(|layout| {
        policies.auto_scale.is_some() || layout.segments.iter().any(|it| !it.is_active())
    })
}

impl Sweeper {
    async fn sweep(&mut self, namespace: &Namespace) -> Result<()> {
        self.pace(1).await;
        let catalog = self.runtime.catalog.clone();
        let mut topics = catalog.cached_topics(JOB, namespace, "");
        loop {
            // Nothing is done to topics whose policies are not known.
            let inherited = catalog.namespace_policies(namespace)?;
            let (mut page, mut to_tend) = (Vec::new(), Vec::new());
            while page.len() < PAGE
                && let Some(topic) = topics.next()
            {
                let policies = topic.record.policies.unwrap_or_default().or(inherited);
                page.extend(topic.segments().into_iter().map(|key| (key, policies)));
                if needs_scaling(&topic, &policies) || self.has_groups_or_staging(&topic) {
                    to_tend.push((topic.segment_key(topic.newest_segment()), Chore::Tend));
                }
                if self.may_have_expired_subscriptions(&topic, policies) {
                    to_tend.push((
                        topic.segment_key(topic.newest_segment()),
                        Chore::ExpireSubscriptions,
                    ));
                }
            }
            if page.is_empty() {
                return Ok(());
            }
            self.sweep_page(page, to_tend).await;
        }
    }

    fn may_have_expired_subscriptions(&self, topic: &Topic, policies: Policies) -> bool {
        let Runtime { settings, metadata, .. } = &*self.runtime;
        let has_any =
            |key: &SegmentKey| !metadata.list_page(&key.subscriptions_prefix(), "", 1).is_empty();
        self.checks_expiry
            && expiry::allowed_idleness(&policies.or(settings.default_policies))
                .is_some_and(|it| self.have_clients_returned(it))
            && topic.segments().iter().any(has_any)
    }

    /// Before anything is deleted for having been unused for `duration`.
    fn have_clients_returned(&self, duration: Duration) -> bool {
        self.settled_since.elapsed() >= SETTLING_TIME + duration.min(RETURN_TIME)
    }

    fn has_groups_or_staging(&self, topic: &Topic) -> bool {
        let metadata = &self.runtime.metadata;
        let has_any = |kind| !metadata.list_page(&topic.groups_prefix(kind), "", 1).is_empty();
        GroupKind::ALL.into_iter().any(has_any) || metadata.get(&topic.staging_key()).is_some()
    }

    async fn pace(&mut self, seen: usize) {
        self.seen += seen;
        if self.seen >= PAGE {
            sleep(PAGE_PAUSE * (self.seen / PAGE) as u32).await;
            self.seen %= PAGE;
        }
    }

    async fn sweep_page(
        &mut self,
        page: Vec<(SegmentKey, Policies)>,
        mut to_tend: Vec<(SegmentKey, Chore)>,
    ) {
        self.pace(page.len()).await;
        let nodes = self.runtime.ownership.live_nodes();
        if !nodes.iter().map(|node| &node.session).eq(&self.sessions) {
            self.sessions = nodes.iter().map(|node| node.session).collect();
            self.settled_since = Instant::now();
            to_tend.retain(|(_, chore)| matches!(chore, Chore::Tend));
        }
        if self.runtime.readiness().is_err() {
            self.settled_since = Instant::now();
            return;
        }
        while let Some(ended) =
            self.compactions.try_join_next().or_else(|| self.copies.try_join_next())
        {
            ended.into_iter().for_each(|(key, outcome)| self.note(key, outcome));
        }
        let mut chores = Vec::new();
        for (key, policies) in page {
            match self.chore_for(&key, &policies, &nodes) {
                Ok(Some(chore)) if !self.failed.contains_key(&key) => {
                    let long_ones = match chore {
                        Chore::Compact => Some((&mut self.compactions, COMPACTIONS_AT_ONCE)),
                        Chore::Copy => Some((&mut self.copies, COPIES_AT_ONCE)),
                        _ => None,
                    };
                    let work = attend(self.runtime.clone(), self.cold.clone(), key, chore);
                    match long_ones {
                        None => chores.push(work),
                        Some((running, most)) if running.len() < most => _ = running.spawn(work),
                        Some(_) => {}
                    }
                }
                Err(error) if is_bad_record(&error) => {
                    report_bad_record(JOB, &key.prefix(), &error)
                }
                // Any other error means that the topic is gone.
                _ => {}
            }
        }
        let is_mine = |key: &SegmentKey| self.runtime.ownership.prefers_this_node(key, &nodes);
        let mine =
            to_tend.into_iter().filter(|(key, _)| is_mine(key) && !self.failed.contains_key(key));
        chores.extend(
            mine.map(|(key, chore)| attend(self.runtime.clone(), self.cold.clone(), key, chore)),
        );
        let mut outcomes = futures::stream::iter(chores).buffer_unordered(CHORES_AT_ONCE);
        while let Some((key, outcome)) = outcomes.next().await {
            self.note(key, outcome);
        }
    }

    fn note(&mut self, key: SegmentKey, outcome: Result<()>) {
        let Err(error) = outcome else { return };
        if self.runtime.catalog.is_gone(&key) || self.failed.len() >= MAX_FAILED {
            return;
        }
        if is_bad_record(&error) {
            report_bad_record(JOB, &key.prefix(), &error);
        } else {
            tracing::warn!(topic = %key.name(), %error, "cannot see to an unused topic");
        }
        self.failed.insert(key, Instant::now());
    }

    /// What this node has to do for a segment: it sees to those that it would own.
    fn chore_for(
        &self,
        key: &SegmentKey,
        policies: &Policies,
        nodes: &[LiveNode],
    ) -> Result<Option<Chore>> {
        let runtime = &self.runtime;
        let is_me = |node: &LiveNode| node.session.node == runtime.metadata.me().member.node;
        let is_preferred = || runtime.ownership.prefers_this_node(key, nodes);
        let visit =
            || Ok(Some(if copying::has_peers(runtime, key)? { Chore::Copy } else { Chore::Visit }));
        if runtime.metadata.get(&key.owner_key()).is_some() {
            let is_abandoned = match runtime.ownership.owner(key)? {
                Some(owner) => is_me(&owner) && runtime.loaded_segment(key).is_none(),
                None => is_preferred(),
            };
            return if is_abandoned && self.settled_since.elapsed() >= SETTLING_TIME {
                visit()
            } else {
                Ok(None)
            };
        }
        if !is_preferred() {
            return Ok(None);
        }
        let (summary, stat) = runtime.catalog.summary(key)?;
        let closed_at = stat.map_or(0, |stat| stat.mtime);
        // One that was closed with transactions open has yet to learn their outcomes.
        let measures = summary.measures.as_ref().filter(|_| !runtime.catalog.is_participant(key));
        let Some(measures) = measures else { return visit() };
        if compacting::is_due(runtime, key, measures, policies)? {
            return Ok(Some(Chore::Compact));
        }
        if has_work(measures, closed_at, policies, &runtime.config, runtime.clock.now()) {
            return visit();
        }
        if copying::is_due(runtime, key, &summary)? {
            return Ok(Some(Chore::Copy));
        }
        let rule = runtime.settings.inactive_topics.deleting(policies);
        let is_due = rule.is_some_and(|rule| self.have_clients_returned(rule.duration))
            && deletion::plan(runtime, key)?.is_some();
        Ok(is_due.then_some(Chore::Delete))
    }
}

/// Each part is done, whatever becomes of the others.
async fn tend(runtime: &Arc<Runtime>, cold: &ColdPairs, topic: &Topic) -> Result<()> {
    let forgotten = forget_lapsed_members(runtime, topic, GroupKind::Stream).await;
    let forgotten =
        forget_lapsed_members(runtime, topic, GroupKind::Checkpoint).await.and(forgotten);
    let cleared = runtime.catalog.clear_staging(topic).await;
    if topic.is_scalable() {
        scaling::tend(runtime, cold, topic).await?;
    }
    forgotten.and(cleared)
}

async fn attend(
    runtime: Arc<Runtime>,
    cold: ColdPairs,
    key: SegmentKey,
    chore: Chore,
) -> (SegmentKey, Result<()>) {
    let patience =
        if matches!(chore, Chore::Compact | Chore::Copy) { Duration::MAX } else { PATIENCE };
    let work = async {
        match chore {
            Chore::Compact => compacting::compact(&runtime, &key).await,
            Chore::Copy => copying::copy(&runtime, &key).await,
            Chore::Tend => tend(&runtime, &cold, &runtime.catalog.topic_of(&key)?).await,
            Chore::ExpireSubscriptions => expiry::expire_subscriptions(&runtime, &key).await,
            Chore::Delete => deletion::delete(&runtime, &key).await,
            Chore::Visit => {
                metrics::counter!("geminga_sweeper_visits_total").increment(1);
                let is_closed = runtime.segment(&key)?.close_if(Idleness::Unused).await?;
                match runtime.catalog.summary(&key)?.0.measures {
                    None if is_closed => Err(Error::unavailable("its log cannot be read")),
                    _ => Ok(()),
                }
            }
        }
    };
    let outcome = timeout(patience, Box::pin(work)).await;
    (key, outcome.unwrap_or_else(|_| Err(Error::unavailable("it is taking too long"))))
}
