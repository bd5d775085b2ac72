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
use super::window::Amount;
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

    /// Makes the subscription temporary, as a reader's is: it is not stored, and is gone when its
    /// consumer is.
    pub fn temporary(mut self, temporary: bool) -> Self {
        self.options.temporary = temporary;
        self
    }

    /// Sets how the subscription shares messages among its consumers, which must all give the same
    /// type. The default is Exclusive.
    pub fn subscription_type(mut self, r#type: SubscriptionType) -> Self {
        self.options.set_type(r#type);
        self
    }

    /// Sets where the subscription starts if it is new. The default is [`Place::Latest`].
    pub fn start_at(mut self, place: Place) -> Self {
        self.options.start = Some(place.into());
        self
    }

    /// Has a reader go on after the messages that an earlier one had received. See
    /// [`Consumer::checkpoint`].
    pub fn start_at_checkpoint(mut self, checkpoint: Checkpoint) -> Self {
        self.checkpoint = Some(checkpoint);
        self
    }

    /// Sets the consumer's name, which is shown in stats and decides the order in which Failover
    /// consumers are chosen. A Stream consumer that returns under the same name within the grace
    /// period gets its segments back.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.options.consumer_name = name.into();
        self
    }

    /// Sets the priority of a Shared or Failover consumer. Lower numbers are served first, and the
    /// default is 0.
    pub fn priority(mut self, priority: i32) -> Self {
        self.options.priority = priority;
        self
    }

    /// Has a Key_Shared consumer take exactly these key slots, rather than an automatic share.
    /// [`key_slot`](crate::key_slot) gives a key's slot.
    pub fn sticky_ranges(mut self, ranges: impl IntoIterator<Item = RangeInclusive<u16>>) -> Self {
        let range = |range: RangeInclusive<u16>| SlotRange {
            first: (*range.start()).into(),
            last: (*range.end()).into(),
        };
        self.options.sticky_ranges = ranges.into_iter().map(range).collect();
        self
    }

    /// Skips the messages that compaction found superseded. It is only for Exclusive and Failover
    /// subscriptions.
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

    /// Sets how much the consumer holds ahead of [`Consumer::receive`], give or take an entry for
    /// each partition. The default is 8 MiB and 20,000 messages, or 1,000 messages for Shared and
    /// Key_Shared.
    pub fn prefetch(mut self, messages: u32, bytes: u32) -> Self {
        self.prefetch = Some((messages, bytes));
        self
    }

    /// Sets how long a message waits after [`Consumer::nack`] before it is sent again. The default
    /// is one second.
    pub fn nack_delay(mut self, delay: Duration) -> Self {
        self.nack_delay = delay;
        self
    }

    /// Moves messages that keep failing to another topic. A message that has been sent again
    /// `max_redeliveries` times is, at its next nack, stored in `topic` and acked. The default
    /// topic is `TOPIC-SUBSCRIPTION-DLQ`.
    pub fn dead_letter(mut self, max_redeliveries: u32, topic: Option<&str>) -> Self {
        self.dead_letter = Some(DeadLetter { max_redeliveries, topic: topic.map(str::to_owned) });
        self
    }

    /// Sets how many chunked messages may be incomplete at once, for each partition. Beyond that,
    /// the oldest is evicted. The default is 10, and 0 is no limit. Geminga's brokers send one at a
    /// time.
    pub fn max_pending_chunked_messages(mut self, count: usize) -> Self {
        self.chunks.max_pending = count;
        self
    }

    /// Has an evicted chunked message acked, and so lost, rather than sent again. It is off by
    /// default.
    pub fn auto_ack_oldest_chunked_message_on_queue_full(mut self, enabled: bool) -> Self {
        self.chunks.auto_ack_oldest = enabled;
        self
    }

    /// Sets how long to wait for a message's next chunk. After that, the message is dropped and
    /// asked for again. The default is a minute.
    pub fn incomplete_chunked_message_expiry(mut self, expiry: Duration) -> Self {
        self.chunks.expiry = expiry;
        self
    }

    /// Limits the size of any one message once it is decompressed, and of each partition's
    /// incomplete chunked messages together. A larger message gives the error `MessageTooLarge`,
    /// and stays unacked. The default is 2 GiB less one byte, the most that a message can have.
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

    /// Creates the consumer. It fails as `Busy` if the subscription is Exclusive and has a
    /// consumer, or if its consumers have another type.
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
        let is_one_partition = topic.partition().is_some();
        let is_segment =
            topic.partition() >= Some(layout.layout.former_partitions) && layout.is_scalable();
        if is_segment && options.r#type() != SubscriptionType::Shared && !options.temporary {
            return Err(Error::invalid(
                "an ordered subscription needs the whole scalable topic, not one segment",
            ));
        }
        let active = segments.iter().filter(|it| it.is_active()).count().max(1) as u32;
        let share_of = move |total: u32| i64::from(total.div_ceil(active));
        let (arrivals, inbox) = mpsc::unbounded_channel();
        let (dead_letters, letters) = mpsc::unbounded_channel();
        let config = Arc::new(Config {
            client: client.clone(),
            window: Amount { messages: share_of(messages), bytes: share_of(bytes) },
            dead_letters: dead_letter.map(|it| (it.max_redeliveries, dead_letters)),
            instance,
            is_scalable: false.into(),
            may_have_repeated: false.into(),
            is_one_partition,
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
                letters,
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
