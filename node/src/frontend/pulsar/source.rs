//! Where a consumer of a Pulsar connection gets its entries: from one segment here or, for a
//! classic client of a scalable topic, from the owners of several.

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use geminga_proto::v1::topic_stats::Subscription as SubscriptionStats;
use geminga_proto::{Error, Position, Result};

use crate::broker::{Consumer, Event, Gatherer};
use crate::segment::Ack;

pub enum Source {
    Segment(Consumer),
    Gathered(Box<Gatherer>),
}

impl Source {
    pub fn grant(&mut self, messages: u64) {
        match self {
            Self::Segment(consumer) => consumer.grant(messages, 0),
            Self::Gathered(gatherer) => gatherer.grant(messages),
        }
    }

    /// Cancel-safe.
    pub async fn next_event(&mut self) -> Result<Event> {
        match self {
            Self::Segment(consumer) => consumer.next_event().await,
            Self::Gathered(gatherer) => gatherer.next_entries().await.map(Event::Entries),
        }
    }

    pub fn ack(&mut self, ack: Ack) -> BoxFuture<'static, Result<()>> {
        match self {
            Self::Segment(consumer) => consumer.ack(ack).boxed(),
            Self::Gathered(gatherer) => gatherer.ack(ack).boxed(),
        }
    }

    pub fn redeliver(&mut self, entries: Option<Vec<Position>>) -> BoxFuture<'static, ()> {
        match self {
            Self::Segment(consumer) => consumer.redeliver(entries).map(drop).boxed(),
            Self::Gathered(gatherer) => {
                gatherer.redeliver(entries);
                ready(()).boxed()
            }
        }
    }

    pub async fn unsubscribe(&mut self, force: bool) -> Result<()> {
        match self {
            Self::Segment(consumer) => consumer.unsubscribe(force).await,
            Self::Gathered(gatherer) => gatherer.unsubscribe(force).await,
        }
    }

    pub fn stats(&self) -> BoxFuture<'static, Result<SubscriptionStats>> {
        match self {
            Self::Segment(consumer) => consumer.stats().boxed(),
            Self::Gathered(gatherer) => gatherer.stats().boxed(),
        }
    }

    /// For a request about one log. `refusal` says what else to do.
    pub fn only_segment(&self, refusal: &str) -> Result<&Consumer> {
        match self {
            Self::Segment(consumer) => Ok(consumer),
            Self::Gathered(_) => Err(Error::unsupported(refusal)),
        }
    }

    /// Returns once a consumer that attaches next would not meet this one.
    pub async fn close(self) {
        if let Self::Gathered(mut gatherer) = self {
            gatherer.close().await;
        }
    }
}
