//! The layout session: a topic's segments, now and as they change. It is the same for every kind
//! of topic, and for a stream consumer it gives that consumer's share.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use geminga_proto::v1::layout::Routing;
use geminga_proto::v1::segments_client::SegmentsClient;
use geminga_proto::v1::watch_layout_request::Member;
use geminga_proto::{Error, ErrorKind, Result, TopicName, v1};
use tonic::Streaming;

use crate::Client;
use crate::client::{Location, backoff, timed_out};

/// Longer than a look-up's, as the node may have to create the topic first.
const PATIENCE: Option<Duration> = Some(Duration::from_millis(500));

const REFUSED_PAUSE: Duration = Duration::from_secs(1);

/// A segment, and where it was a moment ago if that is known.
#[derive(Clone)]
pub struct Segment {
    pub name: v1::SegmentName,
    pub location: Option<Location>,
}

pub struct LayoutSession {
    client: Client,
    request: v1::WatchLayoutRequest,
    pub layout: v1::Layout,
    location: Option<Location>,
    updates: BoxStream<'static, Result<v1::Layout>>,
}

type Opened = (v1::Layout, Option<Location>, Streaming<v1::Layout>);

impl LayoutSession {
    /// Opens a session, creating the topic if need be, and makes a first attachment with it.
    pub async fn attach<T, F: Future<Output = Result<T>>>(
        client: &Client,
        topic: &TopicName,
        member: Option<Member>,
        attach: impl Fn(Self) -> F,
    ) -> Result<T> {
        let request = v1::WatchLayoutRequest { topic: topic.to_string(), topic_id: 0, member };
        let start = || async {
            client
                .persist(|| open(client, &request))
                .await
                .map(|opened| Self::new(client, &request, opened))
        };
        match attach(start().await?).await {
            // It was deleted in between, as an inactive one may be at any moment.
            Err(error) if error.kind() == ErrorKind::NotFound => attach(start().await?).await,
            outcome => outcome,
        }
    }

    fn new(
        client: &Client,
        request: &v1::WatchLayoutRequest,
        (layout, location, updates): Opened,
    ) -> Self {
        let client = client.clone();
        let request = v1::WatchLayoutRequest { topic_id: layout.topic_id, ..request.clone() };
        let updates = futures::stream::try_unfold(
            (client.clone(), request.clone(), updates),
            |(client, request, updates)| async {
                let (layout, updates) = next(&client, &request, updates).await?;
                Ok(Some((layout, (client, request, updates))))
            },
        );
        Self { client, request, layout, location, updates: updates.boxed() }
    }

    pub fn is_scalable(&self) -> bool {
        self.layout.routing() == Routing::Range
    }

    pub fn segment(&self, id: u64) -> Segment {
        let name = v1::SegmentName {
            topic: self.layout.topic.clone(),
            segment: id,
            topic_id: self.layout.topic_id,
        };
        Segment { name, location: self.location.clone() }
    }

    /// Waits for the next layout. It fails, once, if the topic is gone. Cancel-safe.
    pub async fn changed(&mut self) -> Result<()> {
        let is_share = self.request.member.is_some();
        let recency =
            |layout: &v1::Layout| (layout.epoch, if is_share { 0 } else { layout.segments.len() });
        loop {
            let Some(layout) = self.updates.next().await.transpose()? else {
                return std::future::pending().await;
            };
            // A node that is behind may report an older one.
            if recency(&layout) >= recency(&self.layout) {
                (self.layout, self.location) = (layout, None);
                return Ok(());
            }
        }
    }

    /// Waits for a layout that is due, because a segment has turned out to be sealed.
    pub async fn changed_in_time(&mut self) -> Result<()> {
        let timeout = self.client.0.operation_timeout;
        let changed = tokio::time::timeout(timeout, self.changed()).await;
        changed.map_err(|_| timed_out("no new layout came", timeout, None))?
    }

    /// Gives up a stream consumer's share. If that fails, it lapses after the grace period.
    pub async fn leave(self) {
        let Self { client, request, updates, .. } = self;
        drop(updates);
        if let v1::WatchLayoutRequest { topic, topic_id, member: member @ Some(_) } = request {
            let request = &v1::LeaveGroupRequest { topic, topic_id, member };
            let leave = |channel| async move {
                SegmentsClient::new(channel).leave_group(request.clone()).await
            };
            _ = tokio::time::timeout(
                client.0.operation_timeout,
                client.0.nodes.ask(PATIENCE, leave),
            )
            .await;
        }
    }
}

async fn open(client: &Client, request: &v1::WatchLayoutRequest) -> Result<Opened> {
    let open =
        |channel| async move { SegmentsClient::new(channel).watch_layout(request.clone()).await };
    let (mut updates, asked) = client.0.nodes.ask(PATIENCE, open).await?;
    let layout = known(
        updates.message().await?.ok_or_else(|| Error::unavailable("the layout session ended"))?,
    )?;
    let location = layout.location.clone().map(|it| client.location(it, asked)).transpose()?;
    Ok((layout, location, updates))
}

/// Opens the session again if it has broken.
async fn next(
    client: &Client,
    request: &v1::WatchLayoutRequest,
    mut updates: Streaming<v1::Layout>,
) -> Result<(v1::Layout, Streaming<v1::Layout>)> {
    if let Ok(Some(layout)) = updates.message().await {
        return Ok((known(layout)?, updates));
    }
    let mut pauses = backoff();
    loop {
        tokio::time::sleep(pauses.next().unwrap_or_default()).await;
        match open(client, request).await {
            Err(error) if error.is_retryable() => {}
            // A new token or grant may yet come, and the segments' streams report the refusal
            // meanwhile. A stream consumer may have no segments, so it has to hear of it here.
            Err(error)
                if request.member.is_none()
                    && matches!(
                        error.kind(),
                        ErrorKind::Unauthenticated | ErrorKind::PermissionDenied
                    ) =>
            {
                tokio::time::sleep(REFUSED_PAUSE).await
            }
            outcome => return outcome.map(|(layout, _, updates)| (layout, updates)),
        }
    }
}

fn known(layout: v1::Layout) -> Result<v1::Layout> {
    match Routing::try_from(layout.routing) {
        Ok(_) => Ok(layout),
        Err(_) => {
            Err(Error::unsupported(format!("the layout of {} needs a newer SDK", layout.topic)))
        }
    }
}
