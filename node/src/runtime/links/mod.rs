//! Runs a loaded segment's links, each as a task of its own, so that no peer can hold the segment up.

mod conversation;
mod source;
mod task;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use geminga_proto::Result;
use geminga_proto::v1::policies::Rate;
use geminga_proto::v1::{Policies, TopicStats};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::handle::WeakHandle;
use super::{Runtime, SegmentHandle};
use crate::model::Topic;
use crate::quota::Pace;
use crate::segment::{Idleness, LinkNews, Request, Segment};
use task::Link;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

struct Running {
    news: watch::Sender<LinkNews>,
    pace: Arc<Pace>,
    _task: AbortOnDropHandle<()>,
}

pub struct Links {
    segment: WeakHandle,
    by_peer: BTreeMap<Arc<str>, Running>,
    rate: Option<Rate>,
}

impl Links {
    pub fn new(segment: &SegmentHandle, policies: &Policies) -> Self {
        let mut links = Self { segment: segment.downgrade(), by_peer: BTreeMap::new(), rate: None };
        links.set_rate(policies);
        links
    }

    pub fn set_rate(&mut self, policies: &Policies) {
        self.rate = policies.replicator_dispatch_rate.map(|rate| {
            let per_second =
                |most: Option<u64>| most.map(|it| it.div_ceil(rate.period_seconds.max(1).into()));
            Rate::new(per_second(rate.messages), per_second(rate.bytes), 1)
        });
        self.by_peer.values().for_each(|it| it.pace.set_rate(self.rate));
    }

    /// After each of its steps and before their effects, so that no answer gets ahead of the news.
    pub fn follow(&mut self, runtime: &Arc<Runtime>, segment: &Segment) {
        let mut count = 0;
        for (peer, news) in segment.link_news() {
            count += 1;
            // The link always has the latest news, but is woken only if one of these has changed.
            let cause =
                |it: &LinkNews| (it.view.end(), it.stream, it.has_updates, it.record.dropped);
            match self.by_peer.get(peer) {
                Some(running) => {
                    running
                        .news
                        .send_if_modified(|old| cause(&std::mem::replace(old, news)) != cause(old));
                }
                None => self.start(runtime, peer, news),
            }
        }
        if self.by_peer.len() > count {
            self.by_peer.retain(|peer, _| segment.link_news().any(|(own, _)| own == peer));
        }
    }

    fn start(&mut self, runtime: &Arc<Runtime>, peer: &Arc<str>, news: LinkNews) {
        let Some(segment) = self.segment.upgrade(runtime) else { return };
        let news = watch::Sender::new(news);
        let pace = Arc::<Pace>::default();
        pace.set_rate(self.rate);
        let link = Link::new(segment, peer.clone(), news.subscribe(), pace.clone());
        let _task = AbortOnDropHandle::new(tokio::spawn(link.run().in_current_span()));
        self.by_peer.insert(peer.clone(), Running { news, pace, _task });
    }
}

impl Runtime {
    /// A link with nothing to send makes no call, and so knows nothing of its peer.
    pub(super) fn add_peers_health(&self, stats: &mut TopicStats) {
        for (name, link) in stats
            .replicators
            .iter_mut()
            .filter(|(_, it)| it.connected && it.outbound_connection.is_none())
        {
            if let Some(Err(error)) = self.peers.get(name).and_then(|it| it.health()) {
                (link.connected, link.last_error) = (false, error.to_string());
            }
        }
    }

    /// The clusters that it is copied to, by the local replica.
    pub fn peers_of(&self, topic: &Topic) -> Result<Vec<Arc<str>>> {
        let clusters = self.catalog.clusters_of(topic)?.into_iter();
        Ok(clusters.filter(|it| *it != self.settings.cluster_name).map(Arc::from).collect())
    }
}

impl SegmentHandle {
    /// For one that was loaded only for its links: closes it once they are done or fail, unless a client
    /// has come. Returns whether it did.
    pub async fn close_once_copied(&self) -> Result<bool> {
        self.ask(Request::Settle).await?;
        loop {
            match self.look(|it| (it.segment.was_used(), it.segment.is_copying())).await? {
                (true, _) => return Ok(false),
                (_, false) if self.close_if(Idleness::Unused).await? => return Ok(true),
                _ => tokio::time::sleep(POLL_INTERVAL).await,
            }
        }
    }
}
