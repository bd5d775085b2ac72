//! A producer's settings, and its first attachment.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use geminga_proto::entry::Compression;
use geminga_proto::v1::SegmentInfo;
use geminga_proto::{Result, TopicName, check_label};
use tokio::sync::oneshot;

use super::Producer;
use super::queue::Batching;
use super::router::{Follower, no_active_segment};
use super::routes::{KeyHash, Routes};
use super::task::{Config, Task};
use crate::layout::LayoutSession;
use crate::{AccessMode, ChunkProgress, Client};

const ATTACHMENTS_AT_ONCE: usize = 64;

/// Settings for a [`Producer`].
#[derive(Clone)]
pub struct ProducerBuilder {
    client: Client,
    topic: String,
    name: Option<String>,
    access_mode: AccessMode,
    compression: Compression,
    batching: bool,
    chunking_enabled: bool,
    key_hash: KeyHash,
    is_single_partition: bool,
    send_timeout: Option<Duration>,
}

impl ProducerBuilder {
    pub(crate) fn new(client: Client, topic: &str) -> Self {
        Self {
            client,
            topic: topic.to_owned(),
            name: None,
            access_mode: AccessMode::Shared,
            compression: Compression::None,
            batching: true,
            chunking_enabled: false,
            key_hash: KeyHash::default(),
            is_single_partition: false,
            send_timeout: Some(Duration::from_secs(30)),
        }
    }

    /// Sets the name under which sequence ids are remembered. With a fixed name and its own
    /// [sequence ids](crate::Message::sequence_id), an application can resend safely after it
    /// restarts. One producer at a time may use a name on a topic. The default is a random name.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Sets whether the producer shares its topic with others. The default is Shared. With
    /// `WaitForExclusive`, [`Self::create`] waits without a limit.
    pub fn access_mode(mut self, mode: AccessMode) -> Self {
        self.access_mode = mode;
        self
    }

    /// Sets how a key chooses its partition. The default is murmur3.
    pub fn key_hash(mut self, key_hash: KeyHash) -> Self {
        self.key_hash = key_hash;
        self
    }

    /// For Pulsar's WebSocket API: messages without a key go where the producer's name would as one,
    /// and so stay in order.
    #[doc(hidden)]
    pub fn single_partition(mut self, enabled: bool) -> Self {
        self.is_single_partition = enabled;
        self
    }

    /// Sets how messages are compressed. By default they are not.
    pub fn compression(mut self, compression: Compression) -> Self {
        self.compression = compression;
        self
    }

    /// Lets consecutive messages of one key travel and be stored together. It is on by default.
    ///
    /// A message that is sent while nothing is in flight leaves at once. Others wait up to a
    /// millisecond for more, or longer while load holds receipts up. Once dozens of a client's
    /// producers await one node, the rest take turns, and wait up to 250 ms for one.
    pub fn batching(mut self, enabled: bool) -> Self {
        self.batching = enabled;
        self
    }

    /// Lets a message exceed the broker's size limit. Such a message is compressed whole and sent
    /// in chunks, and may have up to 2 GiB less one byte. It is off by default.
    pub fn chunking_enabled(mut self, enabled: bool) -> Self {
        self.chunking_enabled = enabled;
        self
    }

    /// Sets how long a message may wait for its receipt. After that, it and all later messages of
    /// its partition fail as `Timeout`, though they may still have been stored. The time starts
    /// again with each chunk's receipt. The default is 30 seconds, and `None` waits for ever.
    pub fn send_timeout(mut self, timeout: Option<Duration>) -> Self {
        self.send_timeout = timeout;
        self
    }

    /// Creates the producer, and attaches it to every partition of the topic.
    pub async fn create(self) -> Result<Producer> {
        let topic: TopicName = self.topic.parse()?;
        self.name.iter().try_for_each(|name| check_label("producer name", name))?;
        (LayoutSession::attach(&self.client, &topic, None, |layout| self.clone().attach(layout))
            .await)
            .map_err(|error| error.context(format_args!("cannot produce to {topic}")))
    }

    async fn attach(self, mut layout: LayoutSession) -> Result<Producer> {
        let again = self.clone();
        let Self {
            client,
            name,
            access_mode,
            compression,
            batching,
            chunking_enabled,
            key_hash,
            is_single_partition,
            send_timeout,
            ..
        } = self;
        let progress = ChunkProgress::default();
        let instance: u64 = rand::random();
        let is_named = name.is_some();
        let name = name.unwrap_or_else(|| format!("sdk-{instance:016x}"));

        let max_message_size = layout.layout.max_message_size as usize;
        let batching = Batching::new(batching, max_message_size);
        let routes =
            Routes::new(&layout.layout, key_hash, is_single_partition.then(|| name.clone().into()));
        let is_one_partition = again.topic.parse::<TopicName>()?.partition().is_some();
        let topic_id = layout.layout.topic_id;
        let config = Config {
            client: client.clone(),
            name: name.clone(),
            instance,
            access_mode,
            compression,
            batching,
            send_timeout,
            progress: progress.clone(),
            routing: if is_one_partition || is_single_partition {
                Default::default()
            } else {
                routes.describe()
            },
            fenced: Arc::default(),
        };
        // Sealed segments are asked too, as they know which of a restarted application's resends are repeats.
        let segments: Vec<_> = layout
            .layout
            .segments
            .iter()
            .copied()
            .filter(|it| it.is_active() || is_named)
            .collect();
        if !segments.iter().any(SegmentInfo::is_active) {
            return Err(no_active_segment());
        }

        // In turn where access is exclusive, or two rivals could each get some of the partitions.
        let at_once = if access_mode == AccessMode::Shared { ATTACHMENTS_AT_ONCE } else { 1 };
        let attachments: Vec<_> = segments
            .iter()
            .map(|it| Task::new(config.clone(), layout.segment(it.id)).attached())
            .collect();
        let tasks: Vec<_> =
            futures::stream::iter(attachments).buffered(at_once).try_collect().await?;
        // A sealed segment lets anybody attach, which grants nothing.
        if access_mode != AccessMode::Shared
            && tasks.iter().zip(&segments).any(|(task, it)| task.is_sealed && it.is_active())
        {
            drop(tasks);
            layout.changed_in_time().await?;
            return Box::pin(again.attach(layout)).await;
        }
        let marks: Vec<_> = segments
            .iter()
            .copied()
            .zip(tasks.iter().map(|task| task.queue.last_stored()))
            .collect();
        let last_sequence_id = safe_sequence_id(&marks);
        let highest_mark = marks.iter().filter_map(|(_, mark)| *mark).max();
        let sealed_marks = marks
            .iter()
            .filter(|(it, _)| !it.is_active())
            .filter_map(|&(it, mark)| Some((it, mark?)))
            .collect();
        let active = tasks
            .into_iter()
            .zip(&segments)
            .filter(|(_, it)| it.is_active())
            .map(|(task, _)| task)
            .collect();
        let follower = Follower::new(config, routes, layout, active, sealed_marks, highest_mark);
        let router = follower.router.clone();
        let (close, closed) = oneshot::channel();
        let task = tokio::spawn(follower.run(closed));
        let chunking = chunking_enabled.then_some(compression);
        Ok(Producer {
            client,
            name,
            topic_id,
            last_sequence_id,
            max_message_size,
            chunking,
            progress,
            router,
            close,
            task,
        })
    }
}

/// The id up to which every message was stored, given each segment's mark. A segment that has
/// stored nothing goes by those that it follows.
fn safe_sequence_id(marks: &[(SegmentInfo, Option<u64>)]) -> Option<u64> {
    let inherited = |segment: &SegmentInfo| {
        marks.iter().filter(|(it, _)| it.precedes(segment)).map(|(_, mark)| *mark).min().flatten()
    };
    marks
        .iter()
        .filter(|(it, _)| it.is_active())
        .map(|(it, mark)| mark.or_else(|| inherited(it)))
        .min()
        .flatten()
}
