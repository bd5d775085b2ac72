//! The layout session: a topic's segments, now and as they are added.

use std::time::Duration;

use geminga_proto::v1::segments_client::SegmentsClient;
use geminga_proto::{Error, ErrorKind, Result, TopicName, v1};
use tonic::Streaming;

use crate::Client;
use crate::client::{Location, backoff};

/// Longer than a look-up's, as the node may have to create the topic first.
const PATIENCE: Option<Duration> = Some(Duration::from_millis(500));

/// A segment, and where it was a moment ago if that is known.
#[derive(Clone)]
pub struct Segment {
    pub name: v1::SegmentName,
    pub location: Option<Location>,
}

pub struct LayoutSession {
    client: Client,
    topic: TopicName,
    layout: v1::Layout,
    location: Option<Location>,
    updates: Streaming<v1::Layout>,
}

impl LayoutSession {
    /// Opens a session, creating the topic if need be, and makes a first attachment with it.
    pub async fn attach<T, F: Future<Output = Result<T>>>(
        client: &Client,
        topic: &TopicName,
        attach: impl Fn(Self) -> F,
    ) -> Result<T> {
        let open = || client.persist(|| Self::open(client, topic, 0));
        match attach(open().await?).await {
            // It was deleted in between, as an inactive one may be at any moment.
            Err(error) if error.kind() == ErrorKind::NotFound => attach(open().await?).await,
            outcome => outcome,
        }
    }

    /// With a `topic_id` of 0, the topic is created if it does not exist.
    async fn open(client: &Client, topic: &TopicName, topic_id: u64) -> Result<Self> {
        let open = |channel| async move {
            let request = v1::WatchLayoutRequest { topic: topic.to_string(), topic_id };
            SegmentsClient::new(channel).watch_layout(request).await
        };
        let (mut updates, asked) = client.0.nodes.ask(PATIENCE, open).await?;
        let layout = updates
            .message()
            .await?
            .ok_or_else(|| Error::unavailable("the layout session ended"))?;
        if layout.routing != v1::layout::Routing::Modulo as i32 || layout.segments.is_empty() {
            return Err(Error::unsupported(format!("the layout of {topic} needs a newer SDK")));
        }
        let location = layout.location.clone().map(|it| client.location(it, asked)).transpose()?;
        Ok(Self { location, client: client.clone(), topic: topic.clone(), layout, updates })
    }

    pub fn max_message_size(&self) -> usize {
        self.layout.max_message_size as usize
    }

    pub fn segments(&self) -> Vec<Segment> {
        let v1::Layout { topic, topic_id, segments, .. } = &self.layout;
        let name = |segment: &v1::layout::Segment| v1::SegmentName {
            topic: topic.clone(),
            segment: segment.id,
            topic_id: *topic_id,
        };
        let location = self.location.as_ref().filter(|_| segments.len() == 1);
        segments.iter().map(|it| Segment { name: name(it), location: location.cloned() }).collect()
    }

    /// Waits until the topic has more segments, and returns the new ones. Cancel-safe.
    pub async fn added_segments(&mut self) -> Vec<Segment> {
        let known = self.layout.segments.len();
        let mut pauses = backoff();
        while self.layout.segments.len() <= known {
            match self.updates.message().await {
                Ok(Some(layout)) => self.layout = layout,
                Ok(None) => std::future::pending().await,
                Err(_) => loop {
                    tokio::time::sleep(pauses.next().unwrap_or_default()).await;
                    match Self::open(&self.client, &self.topic, self.layout.topic_id).await {
                        // A node that is behind may report fewer segments.
                        Ok(session) if session.layout.segments.len() >= known => {
                            break *self = session;
                        }
                        // The topic is gone, which its segments' streams report.
                        Err(error) if !error.is_retryable() => std::future::pending().await,
                        _ => {}
                    }
                },
            }
        }
        self.segments().split_off(known)
    }
}
