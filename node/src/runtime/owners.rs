//! Calls that a segment's owner must answer. Each is made once per segment: here if this node is
//! the owner, and otherwise as the same admin call there, under that segment's name.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use geminga_proto::transport::Channel;
use geminga_proto::v1::admin_client::AdminClient;
use geminga_proto::v1::{self, Empty, SegmentInfo, TopicStats};
use geminga_proto::{Error, ErrorKind, Result, build};
use tokio::time::Instant;

use super::{ClosedSegment, Inspection, Runtime, SegmentHandle};
use crate::auth::Caller;
use crate::catalog::with_quorum;
use crate::cluster::{admin_stub, forwarded};
use crate::model::{SegmentKey, Topic};
use crate::segment::Target;

/// How long a call rides out a move of its segment.
pub const PATIENCE: Duration = Duration::from_secs(8);
const RETRY_PAUSE: Duration = Duration::from_millis(50);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

pub enum Owner<S> {
    Here(S),
    There(AdminClient<Channel>),
}

/// How a call gets at a segment: a [`SegmentHandle`] loads it, and an [`Inspection`] leaves a
/// closed one closed.
pub trait Access: Sized + Send {
    /// If the call needs no owner.
    fn anywhere(runtime: &Arc<Runtime>, key: &SegmentKey) -> Result<Option<Self>>;
    fn as_owner(segment: SegmentHandle) -> Self;
}

impl Access for SegmentHandle {
    fn anywhere(_: &Arc<Runtime>, _: &SegmentKey) -> Result<Option<Self>> {
        Ok(None)
    }

    fn as_owner(segment: SegmentHandle) -> Self {
        segment
    }
}

impl Access for Inspection {
    fn anywhere(runtime: &Arc<Runtime>, key: &SegmentKey) -> Result<Option<Self>> {
        Ok(ClosedSegment::find(runtime, key)?.map(|closed| Self::Closed(closed.into())))
    }

    fn as_owner(segment: SegmentHandle) -> Self {
        Self::Loaded(segment)
    }
}

/// Makes the call `$method` with `$request` on the owner of each of `$keys`, and gives each
/// outcome. `$local` is what an owner does, with a [`SegmentHandle`] unless it names a type.
macro_rules! on_owners {
    ($owners:expr, $method:ident($request:ident), $keys:expr, $patience:expr, |$segment:ident| $local:expr) => {
        on_owners!($owners, $method($request), $keys, $patience, |$segment: SegmentHandle| $local)
    };
    ($owners:expr, $method:ident($request:ident), $keys:expr, $patience:expr, |$segment:ident: $access:ty| $local:expr) => {{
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
        $owners.on_each($keys, $patience, &call).await
    }};
}

type Call<'a, S, T> = dyn Fn(Owner<S>, String) -> BoxFuture<'a, Result<T>> + Sync + 'a;

pub(crate) use on_owners;

/// Makes calls on segments' owners, wherever those are.
pub struct Owners {
    pub runtime: Arc<Runtime>,
    pub caller: Caller,
    /// Another node sent the request here as the owner, so it goes no further.
    pub is_forwarded: bool,
}

impl Owners {
    /// For the node's own work.
    pub fn new(runtime: Arc<Runtime>) -> Self {
        Self { runtime, caller: Caller::node(), is_forwarded: false }
    }

    pub async fn on_each<S: Access, T>(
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
        let loaded = self.runtime.loaded_segment(key);
        if let Some(access) = S::anywhere(&self.runtime, key)? {
            return Ok(Owner::Here(access));
        }
        let elsewhere = if self.is_forwarded {
            None
        } else {
            self.runtime.remote_owner(key, &self.caller).await?
        };
        Ok(match elsewhere {
            Some(channel) => Owner::There(admin_stub(channel)),
            None => Owner::Here(S::as_owner(loaded.map_or_else(|| self.runtime.segment(key), Ok)?)),
        })
    }

    /// Makes a call on the topic's segments. If one of them is pruned before it answers, makes the
    /// call again on the topic as it is then.
    pub async fn across_prunes<T, F: Future<Output = Result<T>>>(
        &self,
        mut topic: Topic,
        call: impl Fn(Topic) -> F,
    ) -> Result<T> {
        loop {
            let may_be_pruned = topic.is_scalable() && !topic.is_single();
            let error = match call(topic.clone()).await {
                Err(error) if error.kind() == ErrorKind::NotFound && may_be_pruned => error,
                outcome => return outcome,
            };
            let now = with_quorum(self.runtime.catalog.current(&topic.name)).await?;
            let is_gone = |it: &SegmentInfo| now.segment_info(it.id).is_none();
            if now.stat.created != topic.stat.created || !topic.segment_infos().iter().any(is_gone)
            {
                return Err(error);
            }
            topic = now;
        }
    }

    /// The stats of those of the topic's segments that are chosen, and have not been pruned.
    pub async fn stats_of_chosen(
        &self,
        topic: &Topic,
        is_chosen: impl Fn(&SegmentKey) -> bool,
    ) -> Result<Vec<TopicStats>> {
        let request = v1::TopicRequest::default();
        self.across_prunes(topic.clone(), |topic| {
            self.stats_of(topic.segments().into_iter().filter(&is_chosen).collect(), &request)
        })
        .await
    }

    pub async fn terminate_segments(&self, keys: Vec<SegmentKey>) -> Result<v1::MessageIds> {
        let request = v1::TopicRequest::default();
        all_ids(on_owners!(self, terminate_topic(request), keys, PATIENCE, |segment| {
            segment.terminate().await?;
            last_id(&segment, None).await
        }))
    }

    pub async fn stats_of(
        &self,
        keys: Vec<SegmentKey>,
        request: &v1::TopicRequest,
    ) -> Result<Vec<TopicStats>> {
        let request = request.clone();
        let each =
            on_owners!(self, get_topic_stats(request), keys, PATIENCE, |segment: Inspection| {
                Ok(build!(v1::PartitionedStats { total: Some(segment.stats().await?) }))
            });
        Ok(all(each)?.into_iter().map(|stats| stats.total.unwrap_or_default()).collect())
    }

    pub async fn create_subscription(
        &self,
        mut topic: Topic,
        mut request: v1::PlaceRequest,
    ) -> Result<Empty> {
        if let Some(segment) = segment_of(&request) {
            topic.only_segment().and_then(|_| topic.segment(segment))?;
        }
        let outcome = self.subscribe_on(topic.segments(), request.clone()).await;
        // Segments that were added meanwhile may have missed it, and hold only newer messages.
        request.place = Some(geminga_client::Place::Earliest.into());
        while !topic.is_single() && outcome.is_ok() {
            let newest = topic.segments().last().map(|key| key.id);
            topic = with_quorum(self.runtime.catalog.current(&topic.name)).await?;
            let added: Vec<_> =
                topic.segments().into_iter().filter(|key| Some(key.id) > newest).collect();
            if added.is_empty() {
                break;
            }
            match self.subscribe_on(added, request.clone()).await {
                Err(error)
                    if !matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::NotFound) =>
                {
                    return Err(error);
                }
                _ => {}
            }
        }
        outcome
    }

    async fn subscribe_on(
        &self,
        keys: Vec<SegmentKey>,
        request: v1::PlaceRequest,
    ) -> Result<Empty> {
        let each = on_owners!(self, create_subscription(request), keys, PATIENCE, |segment| {
            let (name, start) = (&request.subscription, Target::try_from(request.place)?);
            let is_new =
                segment.create_subscription(name, start, request.properties.clone()).await?;
            // Even if it exists, since an earlier attempt may have got only so far.
            if request.replicated {
                segment.set_subscription_replicated(name, true).await?;
            }
            match is_new {
                true => Ok(Empty {}),
                false => Err(Error::new(
                    ErrorKind::AlreadyExists,
                    format!("subscription {:?} already exists", request.subscription),
                )),
            }
        });
        // A segment may have been pruned meanwhile.
        any_done(tolerating(each, ErrorKind::NotFound), ErrorKind::AlreadyExists)
    }

    pub async fn delete_subscription(
        &self,
        keys: Vec<SegmentKey>,
        request: v1::DeleteSubscriptionRequest,
    ) -> Result<Empty> {
        let each = on_owners!(self, delete_subscription(request), keys, PATIENCE, |segment| {
            segment
                .delete_subscription(
                    &request.subscription,
                    request.force,
                    request.unless_used_after,
                )
                .await
                .map(|()| Empty {})
        });
        any_done(each, ErrorKind::NotFound)
    }

    /// Has the owners of the chosen segments, of those that the layout calls sealed, close their logs.
    pub async fn seal_segments(
        &self,
        topic: &Topic,
        is_chosen: impl Fn(&SegmentInfo) -> bool,
    ) -> Result<()> {
        let mut seals = Vec::new();
        for segment in topic.segment_infos().iter().filter(|it| !it.is_active() && is_chosen(it)) {
            let key = topic.segment_key(segment.id);
            seals.push(async move {
                match self.runtime.catalog.sealed_since(&key)? {
                    Some(_) => Ok(()),
                    None => Box::pin(self.terminate_segments(vec![key])).await.map(drop),
                }
            });
        }
        join_all(seals).await.into_iter().collect()
    }
}

/// The segment that a message id ties the request to.
pub fn segment_of(request: &v1::PlaceRequest) -> Option<u64> {
    match request.place?.place? {
        v1::place::Place::Id(id) => Some(id.segment),
        _ => None,
    }
}

pub async fn last_id(
    segment: &SegmentHandle,
    compacted_for: Option<&str>,
) -> Result<v1::MessageIds> {
    let last = segment.last_message(compacted_for).await?;
    Ok(v1::MessageIds { ids: last.into_iter().map(|(id, _)| id.into()).collect() })
}

pub fn all<T>(outcomes: Vec<Result<T>>) -> Result<Vec<T>> {
    outcomes.into_iter().collect()
}

pub fn all_done(outcomes: Vec<Result<Empty>>) -> Result<Empty> {
    all(outcomes).map(|_| Empty {})
}

pub fn all_ids(outcomes: Vec<Result<v1::MessageIds>>) -> Result<v1::MessageIds> {
    Ok(v1::MessageIds { ids: all(outcomes)?.into_iter().flat_map(|it| it.ids).collect() })
}

/// Drops the errors of that kind, unless every segment gives one.
fn tolerating<T>(mut outcomes: Vec<Result<T>>, kind: ErrorKind) -> Vec<Result<T>> {
    let is_tolerated = |outcome: &Result<T>| outcome.as_ref().is_err_and(|it| it.kind() == kind);
    if !outcomes.iter().all(is_tolerated) {
        outcomes.retain(|outcome| !is_tolerated(outcome));
    }
    outcomes
}

/// An error of the `tolerated` kind counts only if every segment gives one, so that a call which
/// was cut short can be made again.
pub fn any_done(outcomes: Vec<Result<Empty>>, tolerated: ErrorKind) -> Result<Empty> {
    all_done(tolerating(outcomes, tolerated))
}
