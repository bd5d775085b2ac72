//! A consumer's settings, and its first attachment.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use geminga_proto::v1::subscription_options::SlotRange;
use geminga_proto::v1::watch_layout_request::Member;
use geminga_proto::v1::{SubscriptionOptions, SubscriptionType};
use geminga_proto::{Error, Result, TopicName, check_label};
use tokio::sync::mpsc;

use tokio_util::task::AbortOnDropHandle;

use super::assembly::Limits;
use super::dead_letter::{DeadLetter, move_dead_letters};
use super::follower::Follower;
use super::gauge::{Gauge, Gauges};
use super::task::Config;
use super::unpacking::{Runner, Unpacker};
use super::{Checkpoint, Consumer};
use crate::layout::LayoutSession;
use crate::{Client, Place};

/// Settings for a [`Consumer`].
#[derive(Clone)]
pub struct ConsumerBuilder {
    client: Client,
    topic: String,
    options: SubscriptionOptions,
    prefetch: Option<(u32, u32)>,
    nack_delay: Duration,
    dead_letter: Option<DeadLetter>,
    chunks: Limits,
    checkpoint: Option<Checkpoint>,
    gauges: Gauges,
    runner: Option<Runner>,
}

impl ConsumerBuilder {
    pub(crate) fn new(client: Client, topic: &str, subscription: &str) -> Self {
        Self {
            client,
            topic: topic.to_owned(),
            options: SubscriptionOptions { name: subscription.to_owned(), ..Default::default() },
            prefetch: None,
            nack_delay: Duration::from_secs(1),
            dead_letter: None,
            chunks: Limits::default(),
            checkpoint: None,
            gauges: Gauges::default(),
            runner: None,
        }
    }

    /// Makes the subscription a reader's: not stored, and gone when its consumer is.
    pub fn temporary(mut self, temporary: bool) -> Self {
        self.options.temporary = temporary;
        self
    }

    /// The default is Exclusive. All of a subscription's consumers must give the same type.
    pub fn subscription_type(mut self, r#type: SubscriptionType) -> Self {
        self.options.set_type(r#type);
        self
    }

    /// Where the subscription starts if it is new. The default is [`Place::Latest`].
    pub fn start_at(mut self, place: Place) -> Self {
        self.options.start = Some(place.into());
        self
    }

    /// For a reader: goes on after the messages that an earlier one had received.
    pub fn start_at_checkpoint(mut self, checkpoint: Checkpoint) -> Self {
        self.checkpoint = Some(checkpoint);
        self
    }

    /// Shown in stats, and decides the order in which Failover consumers are chosen. A Stream
    /// consumer that returns under the same name within the grace period gets its segments back.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.options.consumer_name = name.into();
        self
    }

    /// For Shared and Failover. Lower numbers are served first; the default is 0.
    pub fn priority(mut self, priority: i32) -> Self {
        self.options.priority = priority;
        self
    }

    /// For Key_Shared: takes exactly these key slots, rather than an automatic share. A key's slot
    /// is [`key_slot`](crate::key_slot).
    pub fn sticky_ranges(mut self, ranges: impl IntoIterator<Item = RangeInclusive<u16>>) -> Self {
        let range = |range: RangeInclusive<u16>| SlotRange {
            first: (*range.start()).into(),
            last: (*range.end()).into(),
        };
        self.options.sticky_ranges = ranges.into_iter().map(range).collect();
        self
    }

    /// For Exclusive and Failover: skips the messages that compaction found superseded.
    pub fn read_compacted(mut self, enabled: bool) -> Self {
        self.options.read_compacted = enabled;
        self
    }

    /// Has the subscription replicated from now on, so that its consumers can move to another of the
    /// topic's clusters and go on where they were.
    pub fn replicated(mut self, enabled: bool) -> Self {
        self.options.replicated = enabled;
        self
    }

    /// How much the consumer holds ahead of [`Consumer::receive`], give or take an entry for each
    /// partition. The default is 8 MiB or 20,000 messages; 1,000 where consumers share them.
    pub fn prefetch(mut self, messages: u32, bytes: u32) -> Self {
        self.prefetch = Some((messages, bytes));
        self
    }

    /// How long a message waits after [`Consumer::nack`] before it is sent again. The default is
    /// one second.
    pub fn nack_delay(mut self, delay: Duration) -> Self {
        self.nack_delay = delay;
        self
    }

    /// A message that has been sent again `max_redeliveries` times is, at its next nack, moved to
    /// `topic` and acked. That defaults to `TOPIC-SUBSCRIPTION-DLQ`.
    pub fn dead_letter(mut self, max_redeliveries: u32, topic: Option<&str>) -> Self {
        self.dead_letter = Some(DeadLetter { max_redeliveries, topic: topic.map(str::to_owned) });
        self
    }

    /// How many chunked messages may be incomplete at once, for each partition; 0 is no limit. Beyond
    /// that the oldest is evicted. The default is 10. Geminga's brokers send one at a time.
    pub fn max_pending_chunked_messages(mut self, count: usize) -> Self {
        self.chunks.max_pending = count;
        self
    }

    /// Has an evicted message acked, and so lost, rather than sent again. Off by default.
    pub fn auto_ack_oldest_chunked_message_on_queue_full(mut self, enabled: bool) -> Self {
        self.chunks.auto_ack_oldest = enabled;
        self
    }

    /// A chunked message whose next chunk is this late is dropped, and asked for again. The default
    /// is a minute.
    pub fn incomplete_chunked_message_expiry(mut self, expiry: Duration) -> Self {
        self.chunks.expiry = expiry;
        self
    }

    /// Bounds each partition's incomplete chunked messages together, and any one message once
    /// decompressed. A larger one gives `MessageTooLarge`, and stays unacked. The default is 2 GiB
    /// less one byte, the most that a message can have.
    pub fn max_assembled_bytes(mut self, bytes: usize) -> Self {
        self.chunks.max_bytes = bytes;
        self
    }

    #[doc(hidden)]
    pub fn metered(mut self, gauges: impl Fn() -> Gauge + Send + Sync + 'static) -> Self {
        self.gauges = Gauges(Some(Arc::new(gauges)));
        self
    }

    #[doc(hidden)]
    pub fn unpacking_with(mut self, runner: Runner) -> Self {
        self.runner = Some(runner);
        self
    }

    /// Fails as `Busy` if the subscription is Exclusive and has a consumer, or has another type.
    pub async fn subscribe(self) -> Result<Consumer> {
        let topic: TopicName = self.topic.parse()?;
        let context = format!("cannot consume from {topic}");
        let attach = async {
            self.check(&topic)?;
            let instance = rand::random();
            let is_stream = self.options.r#type() == SubscriptionType::Stream;
            let member =
                is_stream.then(|| Member { subscription: Some(self.options.clone()), instance });
            LayoutSession::attach(&self.client, &topic, member, |layout| {
                self.clone().attach(topic.clone(), instance, layout)
            })
            .await
        };
        attach.await.map_err(|error| error.context(context))
    }

    /// Before the topic is created.
    fn check(&self, topic: &TopicName) -> Result<()> {
        check_label("subscription name", &self.options.name)?;
        if self.prefetch.is_some_and(|(messages, bytes)| messages == 0 || bytes == 0) {
            return Err(Error::invalid("prefetch must allow at least one message and one byte"));
        }
        if self.chunks.expiry.is_zero() || self.chunks.max_bytes == 0 {
            return Err(Error::invalid(
                "the expiry and the size limit of chunked messages must be above 0",
            ));
        }
        if self.checkpoint.is_some()
            && !(self.options.temporary && self.options.r#type() == SubscriptionType::Exclusive)
        {
            return Err(Error::invalid("only a reader can start at a checkpoint"));
        }
        self.dead_letter.iter().try_for_each(|it| it.topic_for(topic, &self.options.name).map(drop))
    }

    async fn attach(
        self,
        topic: TopicName,
        instance: u64,
        layout: LayoutSession,
    ) -> Result<Consumer> {
        let Self {
            client,
            options,
            prefetch,
            nack_delay,
            dead_letter,
            chunks,
            checkpoint,
            gauges,
            runner,
            ..
        } = self;
        let is_shared = options.r#type().is_shared();
        let (messages, bytes) =
            prefetch.unwrap_or((if is_shared { 1000 } else { 20_000 }, 8 << 20));
        let dead_letter_topic =
            dead_letter.as_ref().map(|it| it.topic_for(&topic, &options.name)).transpose()?;
        let segments = &layout.layout.segments;
        if let Some(Place::Id(id)) = options.start.map(Place::from)
            && segments.iter().any(|it| it.id != id.segment)
        {
            return Err(Error::invalid("to start at a message id, name that message's partition"));
        }
        let is_partial = topic.partition().is_some();
        let is_segment =
            topic.partition() >= Some(layout.layout.former_partitions) && layout.is_scalable();
        if is_segment && options.r#type() != SubscriptionType::Shared && !options.temporary {
            return Err(Error::invalid(
                "an ordered subscription needs the whole scalable topic, not one segment",
            ));
        }
        let (arrivals, inbox) = mpsc::unbounded_channel();
        let (dead_letters, doomed) = mpsc::unbounded_channel();
        let config = Arc::new(Config {
            client: client.clone(),
            window: [messages, bytes].map(|total| {
                total
                    .div_ceil(segments.iter().filter(|it| it.is_active()).count().max(1) as u32)
                    .into()
            }),
            dead_letters: dead_letter.map(|it| (it.max_redeliveries, dead_letters)),
            instance,
            is_scalable: false.into(),
            may_have_repeated: false.into(),
            is_partial,
            progress: Default::default(),
            chunks,
            unpacker: Unpacker { max_bytes: chunks.max_bytes, gauges, runner },
            nack_delay,
            is_shared,
            options,
            arrivals,
        });
        let follower = Follower::attach(config.clone(), layout, checkpoint).await?;
        let (feeds, checkpoint) = (follower.feeds.clone(), follower.start.clone());
        let mover = dead_letter_topic.map(|to| {
            AbortOnDropHandle::new(tokio::spawn(move_dead_letters(
                client,
                topic.clone(),
                to,
                doomed,
            )))
        });
        Ok(Consumer::new(
            topic,
            config,
            feeds,
            inbox,
            checkpoint,
            tokio::spawn(follower.run()),
            mover,
        ))
    }
}
