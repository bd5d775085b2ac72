//! Admin calls that a segment's owner must answer. Each is made once per segment: here if this
//! node is the owner, and otherwise as the same call there, under that segment's name.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use geminga_proto::transport::{Channel, MAX_FRAME_BYTES};
use geminga_proto::v1::admin_client::AdminClient;
use geminga_proto::v1::{self, Empty, TopicStats};
use geminga_proto::{Error, ErrorKind, Result, build};
use tokio::time::Instant;

use super::{Admin, done};
use crate::broker::{Broker, Need, SegmentKey, Topic};
use crate::segment::{ClosedSegment, Inspection, SegmentHandle, Target};

pub const FORWARDED_HEADER: &str = "geminga-forwarded";
/// How long a call rides out a move of its segment.
const PATIENCE: Duration = Duration::from_secs(8);
const RETRY_PAUSE: Duration = Duration::from_millis(50);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

enum Owner<S> {
    Here(S),
    There(AdminClient<Channel>),
}

/// How a call gets at a segment: a [`SegmentHandle`] loads it, and an [`Inspection`] leaves a
/// closed one closed.
trait Access: Sized + Send {
    /// If the call needs no owner.
    fn anywhere(broker: &Arc<Broker>, key: &SegmentKey) -> Result<Option<Self>>;
    fn as_owner(segment: SegmentHandle) -> Self;
}

impl Access for SegmentHandle {
    fn anywhere(_: &Arc<Broker>, _: &SegmentKey) -> Result<Option<Self>> {
        Ok(None)
    }

    fn as_owner(segment: SegmentHandle) -> Self {
        segment
    }
}

impl Access for Inspection {
    fn anywhere(broker: &Arc<Broker>, key: &SegmentKey) -> Result<Option<Self>> {
        Ok(ClosedSegment::find(broker, key)?.map(|closed| Self::Closed(closed.into())))
    }

    fn as_owner(segment: SegmentHandle) -> Self {
        Self::Loaded(segment)
    }
}

pub(super) fn stub(channel: Channel) -> AdminClient<Channel> {
    AdminClient::new(channel).max_decoding_message_size(MAX_FRAME_BYTES)
}

pub(super) fn forwarded<T>(message: T) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    request.metadata_mut().insert(FORWARDED_HEADER, 1.into());
    request
}

/// Makes the call `$method` with `$request` on the owner of each of `$keys`, and gives each
/// outcome. `$local` is what an owner does, with a [`SegmentHandle`] unless it names a type.
macro_rules! on_owners {
    ($admin:ident . $method:ident ($request:ident), $keys:expr, $patience:expr, |$segment:ident| $local:expr) => {
        on_owners!($admin.$method($request), $keys, $patience, |$segment: SegmentHandle| $local)
    };
    ($admin:ident . $method:ident ($request:ident), $keys:expr, $patience:expr, |$segment:ident: $access:ty| $local:expr) => {{
        let $request = &$request;
        let call = move |owner: Owner<$access>, topic: String| {
            async move {
                match owner {
                    Owner::Here($segment) => $local,
                    Owner::There(mut owner) => {
                        let mut request = forwarded($request.clone());
                        request.get_mut().topic = topic;
                        Ok(owner.$method(request).await?.into_inner())
                    }
                }
            }
            .boxed()
        };
        $admin.on_each($keys, $patience, &call).await
    }};
}

type Call<'a, S, T> = dyn Fn(Owner<S>, String) -> BoxFuture<'a, Result<T>> + Sync + 'a;

impl Admin {
    async fn on_each<S: Access, T>(
        &self,
        keys: Vec<SegmentKey>,
        patience: Duration,
        call: &Call<'_, S, T>,
    ) -> Vec<Result<T>> {
        let calls: Vec<_> = keys.iter().map(|key| self.on_owner(key, patience, call)).collect();
        join_all(calls).await
    }

    async fn on_owner<S: Access, T>(
        &self,
        key: &SegmentKey,
        patience: Duration,
        call: &Call<'_, S, T>,
    ) -> Result<T> {
        let give_up_at = Instant::now() + if self.is_forwarded { Duration::ZERO } else { patience };
        loop {
            let attempt = async { call(self.find_owner(key).await?, key.name().to_string()).await };
            let silent = |_| {
                Err(Error::new(
                    ErrorKind::Timeout,
                    format!("the owner of {} did not answer", key.name()),
                ))
            };
            match tokio::time::timeout(ANSWER_TIMEOUT, attempt).await.unwrap_or_else(silent) {
                Err(error) if error.is_retryable() && Instant::now() < give_up_at => {
                    tokio::time::sleep(RETRY_PAUSE).await
                }
                outcome => return outcome,
            }
        }
    }

    async fn find_owner<S: Access>(&self, key: &SegmentKey) -> Result<Owner<S>> {
        // Taken first: a segment that is closed after the next check then stays closed.
        let loaded = self.broker.loaded_segment(key);
        if let Some(access) = S::anywhere(&self.broker, key)? {
            return Ok(Owner::Here(access));
        }
        let elsewhere = if self.is_forwarded {
            None
        } else {
            self.broker.remote_owner(key, &self.caller).await?
        };
        Ok(match elsewhere {
            Some(channel) => Owner::There(stub(channel)),
            None => Owner::Here(S::as_owner(loaded.map_or_else(|| self.broker.segment(key), Ok)?)),
        })
    }

    /// The segments that some node has loaded.
    pub(super) fn loaded(&self, topic: &Topic) -> Vec<SegmentKey> {
        topic
            .segments()
            .into_iter()
            .filter(|key| !matches!(self.broker.ownership.owner(key), Ok(None)))
            .collect()
    }

    pub async fn unload_topic(&self, request: v1::TopicRequest) -> Result<Empty> {
        self.require(Need::admin_of(request.topic.parse()?)).await?;
        let keys = self.loaded(&self.topic(&request.topic).await?);
        all_done(on_owners!(self.unload_topic(request), keys, PATIENCE, |segment: Inspection| {
            done(segment.unload()).await
        }))
    }

    pub async fn delete_topic(&self, request: v1::DeleteTopicRequest) -> Result<Empty> {
        let topic = self.administered_topic(&request.topic).await?;
        self.delete_found_topic(&topic, request.force).await
    }

    /// What [`Self::administered_topic`] gave, and not a later topic of its name.
    pub async fn delete_found_topic(&self, topic: &Topic, force: bool) -> Result<Empty> {
        if !force {
            let has_consumers = |stats: &TopicStats| {
                stats.subscriptions.values().any(|it| !it.consumers.is_empty())
            };
            if self
                .stats_of(self.loaded(topic), &v1::TopicRequest::default())
                .await?
                .iter()
                .any(|it| !it.publishers.is_empty() || has_consumers(it))
            {
                return Err(Error::busy(format!(
                    "{} has producers or consumers; force its deletion",
                    topic.name
                )));
            }
        }
        self.broker.delete_topic(topic).await.map(|()| Empty {})
    }

    /// Of a scalable topic, only a segment that is sealed already; that is how owners are told.
    pub async fn terminate_topic(&self, request: v1::TopicRequest) -> Result<v1::MessageIds> {
        self.require(Need::admin_of(request.topic.parse()?)).await?;
        let topic = self.topic(&request.topic).await?;
        if topic.is_scalable() && topic.segment_infos().iter().any(|it| it.is_active()) {
            return Err(Error::unsupported("a scalable topic cannot be terminated"));
        }
        self.terminate_segments(topic.segments()).await
    }

    pub(super) async fn terminate_segments(&self, keys: Vec<SegmentKey>) -> Result<v1::MessageIds> {
        let request = v1::TopicRequest::default();
        all_ids(on_owners!(self.terminate_topic(request), keys, PATIENCE, |segment| {
            segment.terminate().await?;
            last_id(&segment, None).await
        }))
    }

    pub async fn get_last_message_ids(
        &self,
        request: v1::LastMessageIdsRequest,
    ) -> Result<v1::MessageIds> {
        self.require(Need::Consume(request.topic.parse()?)).await?;
        let keys = self.topic(&request.topic).await?.segments();
        all_ids(on_owners!(self.get_last_message_ids(request), keys, PATIENCE, |segment| last_id(
            &segment,
            request.compacted.then_some(&*request.subscription)
        )
        .await))
    }

    pub async fn compact_topic(&self, request: v1::TopicRequest) -> Result<Empty> {
        self.require(Need::admin_of(request.topic.parse()?)).await?;
        let keys = self.topic(&request.topic).await?.segments();
        all_done(on_owners!(self.compact_topic(request), keys, PATIENCE, |segment| segment
            .compact()
            .await
            .map(|()| Empty {})))
    }

    /// Of several partitions, that of the one furthest from success.
    pub async fn get_compaction_status(
        &self,
        request: v1::TopicRequest,
    ) -> Result<v1::CompactionStatus> {
        let keys = self.topic(&request.topic).await?.segments();
        let each = on_owners!(
            self.get_compaction_status(request),
            keys,
            PATIENCE,
            |segment: Inspection| segment.compaction_status().await
        );
        let rank = |it: &v1::CompactionStatus| {
            ["SUCCESS", "NOT_RUN", "ERROR", "RUNNING"].iter().position(|&known| known == it.status)
        };
        Ok(all(each)?.into_iter().max_by_key(rank).unwrap_or_default())
    }

    pub async fn stats_of(
        &self,
        keys: Vec<SegmentKey>,
        request: &v1::TopicRequest,
    ) -> Result<Vec<TopicStats>> {
        let request = request.clone();
        let each =
            on_owners!(self.get_topic_stats(request), keys, PATIENCE, |segment: Inspection| {
                Ok(build!(v1::PartitionedStats { total: Some(segment.stats().await?) }))
            });
        Ok(all(each)?.into_iter().map(|stats| stats.total.unwrap_or_default()).collect())
    }

    pub async fn get_topic_stats(&self, request: v1::TopicRequest) -> Result<v1::PartitionedStats> {
        let topic = self.topic(&request.topic).await?;
        let mut each = self.stats_of(topic.segments(), &request).await?;
        if topic.is_single() {
            return Ok(build!(v1::PartitionedStats { total: each.pop() }));
        }
        let names = topic.segments().into_iter().map(|key| key.name().to_string());
        Ok(build!(v1::PartitionedStats {
            total: Some(each.iter().fold(
                build!(TopicStats { last_publish_time_stamp: topic.record.pruned_publish_time }),
                add_stats
            )),
            partitions: names.zip(each).collect(),
        }))
    }

    pub async fn get_internal_stats(&self, request: v1::TopicRequest) -> Result<v1::InternalStats> {
        let keys = vec![self.topic(&request.topic).await?.only_segment()?];
        on_owners!(self.get_internal_stats(request), keys, PATIENCE, |segment: Inspection| segment
            .internal_stats()
            .await)
        .remove(0)
    }

    pub async fn create_subscription(&self, mut request: v1::PlaceRequest) -> Result<Empty> {
        self.require(Need::Consume(request.topic.parse()?)).await?;
        let mut topic = self.topic(&request.topic).await?;
        if let Some(segment) = segment_of(&request) {
            topic.only_segment().and_then(|_| topic.segment(segment))?;
        }
        let outcome = self.subscribe_on(topic.segments(), request.clone()).await;
        // Segments that were added meanwhile may have missed it, and hold only newer messages.
        request.place = Some(geminga_client::Place::Earliest.into());
        while !topic.is_single() && outcome.is_ok() {
            let newest = topic.segments().last().map(|key| key.id);
            topic = self.topic(&request.topic).await?;
            let added: Vec<_> =
                topic.segments().into_iter().filter(|key| Some(key.id) > newest).collect();
            match added.is_empty() {
                true => break,
                false => {
                    _ = self.subscribe_on(added, request.clone()).await.or_else(|error| {
                        (error.kind() == ErrorKind::AlreadyExists).then_some(Empty {}).ok_or(error)
                    })?
                }
            }
        }
        outcome
    }

    async fn subscribe_on(
        &self,
        keys: Vec<SegmentKey>,
        request: v1::PlaceRequest,
    ) -> Result<Empty> {
        let each = on_owners!(self.create_subscription(request), keys, PATIENCE, |segment| {
            match segment
                .create_subscription(&request.subscription, Target::try_from(request.place)?)
                .await?
            {
                true => Ok(Empty {}),
                false => Err(Error::new(
                    ErrorKind::AlreadyExists,
                    format!("subscription {:?} already exists", request.subscription),
                )),
            }
        });
        any_done(each, ErrorKind::AlreadyExists)
    }

    pub async fn delete_subscription(
        &self,
        request: v1::DeleteSubscriptionRequest,
    ) -> Result<Empty> {
        self.require(Need::Consume(request.topic.parse()?)).await?;
        let keys = self.topic(&request.topic).await?.segments();
        let each = on_owners!(self.delete_subscription(request), keys, PATIENCE, |segment| {
            segment
                .delete_subscription(&request.subscription, request.force)
                .await
                .map(|()| Empty {})
        });
        any_done(each, ErrorKind::NotFound)
    }

    pub async fn seek(&self, request: v1::PlaceRequest) -> Result<Empty> {
        self.require(Need::Consume(request.topic.parse()?)).await?;
        let topic = self.topic(&request.topic).await?;
        let keys = match segment_of(&request) {
            Some(_) if topic.is_scalable() && !topic.is_single() => {
                return Err(Error::unsupported(
                    "a scalable topic is sought by time, or to an end, and not by id",
                ));
            }
            Some(id) => vec![topic.segment(id)?],
            None => topic.segments(),
        };
        // Oldest first, so that no segment is moved while one that it follows still counts as drained.
        let mut each = Vec::new();
        for keys in keys.chunks(if topic.is_scalable() { 1 } else { keys.len() }) {
            let request = request.clone();
            each.extend(on_owners!(self.seek(request), keys.to_vec(), PATIENCE, |segment| {
                segment
                    .seek(&request.subscription, Target::try_from(request.place)?)
                    .await
                    .map(|()| Empty {})
            }));
        }
        any_done(each, ErrorKind::NotFound)
    }

    pub async fn skip_messages(&self, request: v1::SkipMessagesRequest) -> Result<Empty> {
        self.require(Need::Consume(request.topic.parse()?)).await?;
        let topic = self.topic(&request.topic).await?;
        // A count is not tried twice, since the first try may have taken effect.
        let (keys, patience) = match request.count {
            Some(_) => (vec![topic.only_segment()?], Duration::ZERO),
            None => (topic.segments(), PATIENCE),
        };
        let each = on_owners!(self.skip_messages(request), keys, patience, |segment| {
            segment.skip(&request.subscription, request.count).await.map(|()| Empty {})
        });
        any_done(each, ErrorKind::NotFound)
    }

    pub async fn peek_message(&self, request: v1::PeekMessageRequest) -> Result<v1::PeekedMessage> {
        self.require(Need::Consume(request.topic.parse()?)).await?;
        let keys = vec![self.topic(&request.topic).await?.only_segment()?];
        let mut each = on_owners!(self.peek_message(request), keys, PATIENCE, |segment| {
            let (id, entry) =
                segment.peek(&request.subscription, request.position, request.from_latest).await?;
            Ok(v1::PeekedMessage { id: Some(id.into()), entry })
        });
        each.remove(0)
    }
}

/// The segment that a message id ties the request to.
fn segment_of(request: &v1::PlaceRequest) -> Option<u64> {
    match request.place?.place? {
        v1::place::Place::Id(id) => Some(id.segment),
        _ => None,
    }
}

async fn last_id(segment: &SegmentHandle, compacted_for: Option<&str>) -> Result<v1::MessageIds> {
    let last = segment.last_message(compacted_for).await?;
    Ok(v1::MessageIds { ids: last.into_iter().map(|(id, _)| id.into()).collect() })
}

fn all<T>(outcomes: Vec<Result<T>>) -> Result<Vec<T>> {
    outcomes.into_iter().collect()
}

fn all_done(outcomes: Vec<Result<Empty>>) -> Result<Empty> {
    all(outcomes).map(|_| Empty {})
}

fn all_ids(outcomes: Vec<Result<v1::MessageIds>>) -> Result<v1::MessageIds> {
    Ok(v1::MessageIds { ids: all(outcomes)?.into_iter().flat_map(|it| it.ids).collect() })
}

/// An error of the `tolerated` kind counts only if every segment gives one, so that a call which
/// was cut short can be made again.
fn any_done(mut outcomes: Vec<Result<Empty>>, tolerated: ErrorKind) -> Result<Empty> {
    let is_tolerated =
        |outcome: &Result<Empty>| outcome.as_ref().is_err_and(|error| error.kind() == tolerated);
    if !outcomes.iter().all(is_tolerated) {
        outcomes.retain(|outcome| !is_tolerated(outcome));
    }
    all_done(outcomes)
}

fn add_stats(mut total: TopicStats, part: &TopicStats) -> TopicStats {
    macro_rules! add {
        ($sum:ident += $part:ident: $($field:ident)*) => { $($sum.$field += $part.$field;)* };
    }

    add!(total += part: msg_rate_in msg_rate_out msg_throughput_in msg_throughput_out storage_size backlog_size);
    add!(total += part: msg_in_counter msg_out_counter bytes_in_counter bytes_out_counter);
    total.average_msg_size = total.bytes_in_counter as f64 / total.msg_in_counter.max(1) as f64;
    total.topic_creation_time_stamp = part.topic_creation_time_stamp;
    total.last_publish_time_stamp = total.last_publish_time_stamp.max(part.last_publish_time_stamp);
    total.deduplication_status.clone_from(&part.deduplication_status);
    total.publishers.extend_from_slice(&part.publishers);
    for (name, part) in &part.subscriptions {
        let sum = total.subscriptions.entry(name.clone()).or_default();
        add!(sum += part: msg_backlog msg_delayed unacked_messages);
        add!(sum += part: msg_rate_out msg_throughput_out msg_rate_redeliver msg_out_counter bytes_out_counter);
        sum.is_durable = part.is_durable;
        sum.r#type = sum.r#type.clone().max(part.r#type.clone());
        sum.consumers.extend_from_slice(&part.consumers);
    }
    total
}
