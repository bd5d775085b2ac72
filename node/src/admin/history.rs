//! Recent rates and backlog, added up from what each node remembers.

use std::collections::BTreeMap;

use geminga_proto::transport::Channel;
use geminga_proto::v1::admin_client::AdminClient;
use geminga_proto::v1::history::Sample;
use geminga_proto::v1::{History, TopicRequest};
use geminga_proto::{Result, build};
use geminga_raft::FeatureLevel;

use super::Admin;
use crate::broker::Need;
use crate::cluster::forwarded;
use crate::runtime::HISTORY_LENGTH;

impl Admin {
    /// When forwarded, it gives this node's share.
    pub async fn get_history(&self, request: TopicRequest) -> Result<History> {
        let topic_id = if request.topic.is_empty() {
            self.require(Need::SuperUser).await.map(|()| None)?
        } else {
            let topic = self.topic(&request.topic).await?;
            topic.require_whole().map(|()| Some(topic.stat.created))?
        };
        self.broker.metadata.require_level(FeatureLevel::V2, "the history")?;
        let own = || self.broker.history.samples(topic_id);
        if self.is_forwarded {
            return Ok(build!(History { samples: own() }));
        }
        let request = &request;
        let ask = |node: Option<AdminClient<Channel>>| async move {
            let Some(mut node) = node else { return Ok(own()) };
            Ok(node.get_history(forwarded(request.clone())).await?.into_inner().samples)
        };
        let (shares, is_whole) = self.ask_every_node(ask).await;

        let interval_seconds = self.broker.settings.history_interval.as_secs();
        let interval = interval_seconds * 1000;
        let now = self.broker.clock.now().wall;
        // Nodes have half an interval for a round, and until then some may lack it.
        let end = now.saturating_sub(interval / 2);
        let times = end.saturating_sub(interval * HISTORY_LENGTH as u64)..end;
        let mut sums = BTreeMap::<u64, Sample>::new();
        for share in shares.into_iter().flatten().filter(|it| times.contains(&it.time)) {
            let sum = sums.entry(share.time).or_insert(build!(Sample { time: share.time }));
            sum.msg_rate_in += share.msg_rate_in;
            sum.msg_rate_out += share.msg_rate_out;
            sum.msg_backlog += share.msg_backlog;
        }
        let samples = sums.into_values().collect();
        Ok(build!(History { samples, interval_seconds, is_partial: !is_whole }))
    }
}
