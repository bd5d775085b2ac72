//! The backlogs of closed segments, from their summaries. Going through them blocks.

use geminga_proto::Namespace;
use geminga_proto::versioned::Versioned;

use super::Runtime;
use crate::catalog::or_report;
use crate::model::records::Summary;
use crate::model::{SegmentKey, Topic, links, records};
use crate::segment::{LagCause, Lineage};

const JOB: &str = "backlogs";

#[derive(Clone, Copy, Default)]
pub struct ClosedBacklog {
    pub messages: u64,
    /// When its oldest message was stored.
    pub since: Option<u64>,
}

impl ClosedBacklog {
    pub fn add(&mut self, other: Self) {
        self.messages += other.messages;
        self.since = self.since.into_iter().chain(other.since).min();
    }
}

impl Runtime {
    /// Of one namespace, or of all.
    pub fn topics_in(&self, namespace: Option<Namespace>) -> impl Iterator<Item = Topic> {
        let namespaces =
            namespace.map_or_else(|| self.catalog.all_namespaces(JOB).collect(), |it| vec![it]);
        namespaces.into_iter().flat_map(|it| self.catalog.cached_topics(JOB, &it, ""))
    }

    /// Of all its subscriptions. Beyond a thousand of them, a segment gives only the time.
    pub fn closed_backlog(&self, topic: &Topic) -> ClosedBacklog {
        let mut total = ClosedBacklog::default();
        for (_, summary) in self.closed_with_backlog(topic) {
            let (messages, since) =
                (summary.backlog(), summary.measures.and_then(|it| it.oldest_unacked_time));
            total.add(ClosedBacklog {
                messages,
                since: since.filter(|_| messages > 0 || summary.links.is_empty()),
            });
        }
        total
    }

    /// The same for each subscription on each segment, with what holds it up.
    pub fn closed_backlogs(
        &self,
        topic: &Topic,
        mut take: impl FnMut(&str, ClosedBacklog, LagCause),
    ) {
        for (segment, summary) in self.closed_with_backlog(topic) {
            let measures = summary.measures.unwrap_or_default();
            let prefix = segment.subscriptions_prefix();
            let earlier = Lineage::of(topic, segment.id).predecessors;
            for (key, stored) in self.metadata.list(&prefix) {
                let record = records::Subscription::from_stored(&stored.value);
                let Some(record) = or_report(JOB, &key, record) else { continue };
                let (name, id) = (&key[prefix.len()..], record.id(stored.stat));
                let backlog = measures.backlogs.get(&id).filter(|_| links::peer_of(name).is_none());
                let Some(messages @ 1..) = backlog.copied() else { continue };
                let details = measures.backlog_details.get(&id);
                let since = details.map(|it| it.broker_time).or(measures.oldest_unacked_time);
                let cause = match self.awaited(&earlier, name) {
                    Some(_) => LagCause::ParentSegment,
                    None => LagCause::NoConsumer,
                };
                take(name, ClosedBacklog { messages, since }, cause);
            }
        }
    }

    /// Whether a segment's backlog is known to nobody until the sweeper comes, as its owner failed.
    pub fn has_unmeasured(&self, topic: &Topic) -> bool {
        topic.segments().iter().any(|key| match self.metadata.get(&key.owner_key()) {
            Some(_) => !matches!(self.ownership.owner(key), Ok(Some(_))),
            None => !self.catalog.summary(key).is_ok_and(|(it, _)| it.measures.is_some()),
        })
    }

    fn closed_with_backlog(&self, topic: &Topic) -> impl Iterator<Item = (SegmentKey, Summary)> {
        let is_closed = |key: &SegmentKey| self.metadata.get(&key.owner_key()).is_none();
        topic.segments().into_iter().filter(is_closed).filter_map(|key| {
            let (summary, _) = or_report(JOB, &key.summary_key(), self.catalog.summary(&key))?;
            (summary.measures.as_ref()?.backlog_size > 0).then_some((key, summary))
        })
    }
}
