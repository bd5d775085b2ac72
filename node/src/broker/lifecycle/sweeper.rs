//! Walks the metadata for segments that no node has loaded, and loads for a moment those that need
//! it. It keeps nothing for a segment, so a closed one costs no memory.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use geminga_proto::v1::{Policies, ScalableLayout};
use geminga_proto::{Error, Namespace, Result};
use geminga_raft::SessionId;
use tokio::time::{Instant, sleep, timeout};

use super::{PATIENCE, deletion, scaling};
use crate::broker::{Broker, LiveNode, SegmentKey};
use crate::segment::has_work;

/// A pause follows each page, which keeps the walk to 400 segments a second.
const PAGE: usize = 200;
const PAGE_PAUSE: Duration = Duration::from_millis(500);
const PASS_PAUSE: Duration = Duration::from_secs(1);
const CHORES_AT_ONCE: usize = 32;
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
    Delete,
    /// Of the whole scalable topic, whose newest segment this is.
    Tend,
}

struct Sweeper {
    broker: Arc<Broker>,
    sessions: Vec<SessionId>,
    /// Since when they have been the same, and this node ready.
    settled_since: Instant,
    failed: HashMap<SegmentKey, Instant>,
    /// How many segments and namespaces it has looked at since its last pause.
    seen: usize,
}

pub async fn sweep_closed_segments(broker: Arc<Broker>) {
    let mut sweeper = Sweeper {
        broker,
        sessions: Vec::new(),
        settled_since: Instant::now(),
        failed: HashMap::new(),
        seen: 0,
    };
    loop {
        sleep(PASS_PAUSE).await;
        sweeper.failed.retain(|_, at| at.elapsed() < RETRY_PAUSE);
        let mut last = None;
        while let Ok(Some(namespace)) = sweeper.broker.catalog.next_namespace(last.as_ref()) {
            if let Err(error) = sweeper.sweep(&namespace).await {
                tracing::debug!(%namespace, %error, "cannot sweep a namespace");
            }
            last = Some(namespace);
        }
    }
}

impl Sweeper {
    async fn sweep(&mut self, namespace: &Namespace) -> Result<()> {
        let mut after = String::new();
        loop {
            self.pace(1).await;
            let topics = self.broker.catalog.cached_page(namespace, &after, PAGE)?;
            let Some(last) = topics.last() else { return Ok(()) };
            after = last.page_token();
            let inherited = self.broker.catalog.namespace_policies(namespace)?;
            let (mut page, mut scalable) = (Vec::new(), Vec::new());
            for (index, topic) in topics.iter().enumerate() {
                let policies = topic.record.policies.unwrap_or_default().or(inherited);
                page.extend(topic.segments().into_iter().map(|key| (key, policies)));
                let needs_tending = |layout: &&ScalableLayout| {
                    policies.auto_scale.is_some()
                        || layout.segments.iter().any(|it| !it.is_active())
                };
                scalable.extend(
                    topic
                        .record
                        .layout
                        .as_ref()
                        .filter(needs_tending)
                        .and_then(|_| topic.segments().pop()),
                );
                if page.len() >= PAGE || index + 1 == topics.len() {
                    self.sweep_page(std::mem::take(&mut page), std::mem::take(&mut scalable))
                        .await?;
                }
            }
        }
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
        scalable: Vec<SegmentKey>,
    ) -> Result<()> {
        self.pace(page.len()).await;
        let nodes = self.broker.ownership.live_nodes()?;
        if !nodes.iter().map(|node| &node.session).eq(&self.sessions) {
            self.sessions = nodes.iter().map(|node| node.session).collect();
            self.settled_since = Instant::now();
        }
        if self.broker.readiness().is_err() {
            self.settled_since = Instant::now();
            return Ok(());
        }
        let mut chores = Vec::new();
        for (key, policies) in page {
            // An error means that the topic is gone, or its records are not for this release.
            if let Ok(Some(chore)) = self.chore_for(&key, &policies, &nodes)
                && !self.failed.contains_key(&key)
            {
                chores.push(attend(self.broker.clone(), key, chore));
            }
        }
        let me = self.broker.metadata.me().member.node;
        let is_mine = |key: &SegmentKey| {
            self.broker.ownership.preferred(key, &nodes).is_some_and(|it| it.session.node == me)
        };
        let mine =
            scalable.into_iter().filter(|key| is_mine(key) && !self.failed.contains_key(key));
        chores.extend(mine.map(|key| attend(self.broker.clone(), key, Chore::Tend)));
        let mut outcomes = futures::stream::iter(chores).buffer_unordered(CHORES_AT_ONCE);
        while let Some((key, outcome)) = outcomes.next().await {
            if let Err(error) = outcome
                && self.failed.len() < MAX_FAILED
            {
                tracing::warn!(topic = %key.name(), %error, "cannot see to an unused topic");
                self.failed.insert(key, Instant::now());
            }
        }
        Ok(())
    }

    /// What this node has to do for a segment: it sees to those that it would own.
    fn chore_for(
        &self,
        key: &SegmentKey,
        policies: &Policies,
        nodes: &[LiveNode],
    ) -> Result<Option<Chore>> {
        let broker = &self.broker;
        let is_me = |node: &LiveNode| node.session.node == broker.metadata.me().member.node;
        let is_preferred = || broker.ownership.preferred(key, nodes).is_some_and(is_me);
        if broker.metadata.get(&key.owner_key()).is_some() {
            let is_abandoned = match broker.ownership.owner(key)? {
                Some(owner) => is_me(&owner) && broker.loaded_segment(key).is_none(),
                None => is_preferred(),
            };
            return Ok((is_abandoned && self.settled_since.elapsed() >= SETTLING_TIME)
                .then_some(Chore::Visit));
        }
        if !is_preferred() {
            return Ok(None);
        }
        let (summary, stat) = broker.catalog.summary(key)?;
        let closed_at = stat.map_or(0, |stat| stat.mtime);
        if summary.measures.is_none_or(|it| has_work(&it, closed_at, policies, &broker.settings)) {
            return Ok(Some(Chore::Visit));
        }
        let rule = broker.settings.inactive_topics.deleting(policies);
        let is_doomed = rule.is_some_and(|rule| {
            self.settled_since.elapsed() >= SETTLING_TIME + rule.duration.min(RETURN_TIME)
        }) && deletion::plan(broker, key)?.is_some();
        Ok(is_doomed.then_some(Chore::Delete))
    }
}

async fn attend(broker: Arc<Broker>, key: SegmentKey, chore: Chore) -> (SegmentKey, Result<()>) {
    let work = async {
        match chore {
            Chore::Tend => scaling::tend(&broker, &broker.catalog.topic_of(&key)?).await,
            Chore::Delete => deletion::delete(&broker, &key).await,
            Chore::Visit => {
                metrics::counter!("geminga_sweeper_visits_total").increment(1);
                let is_closed = broker.segment(&key)?.close_if_unused().await?;
                match broker.catalog.summary(&key)?.0.measures {
                    None if is_closed => Err(Error::unavailable("its log cannot be read")),
                    _ => Ok(()),
                }
            }
        }
    };
    let outcome = timeout(PATIENCE, Box::pin(work)).await;
    (key, outcome.unwrap_or_else(|_| Err(Error::unavailable("it is taking too long"))))
}
