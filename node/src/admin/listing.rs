//! Listing topics with their last publish times, without loading any.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use geminga_proto::v1::{self, TopicSummary};
use geminga_proto::{Result, build};
use geminga_raft::report_bad_record;
use tokio::time::{sleep, timeout};

use super::Admin;
use crate::broker::Need;
use crate::catalog::{is_bad_record, or_report, with_quorum};
use crate::cluster::{LiveNode, admin_stub, forwarded};
use crate::model::{SegmentKey, Topic};
use crate::runtime::{ClosedSegment, SegmentHandle};

const JOB: &str = "listing";
const SEGMENTS_PER_PAGE: usize = 5000;
const READS_AT_ONCE: usize = 64;
/// If an owner takes longer, its segments' logs are read instead.
const OWNER_PATIENCE: Duration = Duration::from_secs(2);

impl Admin {
    /// When forwarded, it lists singly the page's segments that are loaded here.
    pub async fn list_topics(
        &self,
        request: v1::ListTopicsRequest,
    ) -> Result<v1::ListTopicsResponse> {
        self.require(Need::List(request.namespace.parse()?)).await?;
        let namespace = request.namespace.parse()?;
        let topics =
            with_quorum(self.catalog().list(&namespace, &request.page_token, SEGMENTS_PER_PAGE))
                .await?;
        let mut page = Vec::new();
        let mut segments = 0;
        for topic in topics {
            if segments >= SEGMENTS_PER_PAGE {
                break;
            }
            segments += topic.segment_infos().len();
            page.push(topic);
        }
        let last = page.last().filter(|_| segments >= SEGMENTS_PER_PAGE);
        let next_page_token = last.map(Topic::page_token).unwrap_or_default();
        let keys: Vec<_> = page.iter().flat_map(Topic::segments).collect();
        let topics = match self.is_forwarded {
            true => self.loaded_among(&keys).await,
            false => {
                let loaded = self.ask_owners(&request, &keys).await;
                let summaries: Vec<_> =
                    page.iter().map(|topic| self.summarise(topic, &loaded)).collect();
                futures::stream::iter(summaries).buffered(READS_AT_ONCE).collect().await
            }
        };
        Ok(v1::ListTopicsResponse { topics, next_page_token })
    }

    async fn loaded_among(&self, keys: &[SegmentKey]) -> Vec<TopicSummary> {
        let loaded: Vec<_> =
            keys.iter().filter_map(|key| self.broker.loaded_segment(key)).collect();
        let describe = |segment: SegmentHandle| async move {
            let last_publish_time = Some(segment.last_publish_time().await.ok()?);
            Some(build!(TopicSummary {
                name: segment.key.name().to_string(),
                last_publish_time,
                loaded: true
            }))
        };
        let answers = futures::stream::iter(loaded).map(describe).buffer_unordered(READS_AT_ONCE);
        answers.take_until(sleep(OWNER_PATIENCE / 2)).filter_map(std::future::ready).collect().await
    }

    /// The last publish time of each loaded segment, by its name.
    async fn ask_owners(
        &self,
        request: &v1::ListTopicsRequest,
        keys: &[SegmentKey],
    ) -> HashMap<String, u64> {
        let mut owners = BTreeMap::new();
        for key in keys {
            owners.extend(self.owner_of(key).map(|owner| (owner.session.node, owner)));
        }
        let ask = async |owner: LiveNode| {
            let channel = self.broker.forwarding.channel_to(owner, &self.caller).ok()?;
            let Some(channel) = channel else { return Some(self.loaded_among(keys).await) };
            let answer = admin_stub(channel).list_topics(forwarded(request.clone())).await;
            Some(answer.ok()?.into_inner().topics)
        };
        let asked: Vec<_> =
            owners.into_values().map(|owner| timeout(OWNER_PATIENCE, ask(owner))).collect();
        let answers = join_all(asked).await.into_iter().flatten().flatten();
        answers.flatten().filter_map(|it| Some((it.name, it.last_publish_time?))).collect()
    }

    fn owner_of(&self, key: &SegmentKey) -> Option<LiveNode> {
        or_report(JOB, &key.owner_key(), self.broker.ownership.owner(key))?
    }

    async fn summarise(&self, topic: &Topic, loaded: &HashMap<String, u64>) -> TopicSummary {
        let mut summary = build!(TopicSummary {
            name: topic.name.to_string(),
            partitions: topic.partitions(),
            creation_time: topic.stat.ctime,
            last_publish_time: Some(topic.record.pruned_publish_time)
        });
        for key in topic.segments() {
            let time = match loaded.get(&key.name().to_string()) {
                Some(&time) => Some(time),
                None => {
                    match Box::pin(ClosedSegment::last_publish_time(&self.broker, &key)).await {
                        Err(error) if is_bad_record(&error) => {
                            report_bad_record(JOB, &key.prefix(), &error);
                            None
                        }
                        read => read.ok(),
                    }
                }
            };
            summary.last_publish_time = summary.last_publish_time.zip(time).map(|(a, b)| a.max(b));
            summary.loaded |= self.owner_of(&key).is_some();
        }
        summary
    }
}
