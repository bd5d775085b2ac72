//! The flags of `set-policies` that limit rates.

use clap::{ArgGroup, Args};
use geminga_client::admin::Policies;
use geminga_client::admin::policies::{Rate, SubscribeRate};
use geminga_proto::build;

use crate::cli::values::{parse_bytes, parse_whole_seconds};
use crate::model::policies::SUBSCRIBE_PERIOD_SECONDS;

#[derive(Args)]
#[command(group = ArgGroup::new("rate").multiple(true))]
pub struct RateFlags {
    /// Send each partition's subscriptions at most this many messages in a period, between them
    #[arg(long, value_name = "N", group = "rate")]
    dispatch_messages: Option<u64>,
    /// The same in bytes. The two are set together; one left out is no limit
    #[arg(long, value_name = "BYTES", group = "rate", value_parser = parse_bytes::<u64>)]
    dispatch_bytes: Option<u64>,
    /// Send each subscription at most this many messages in a period, from each partition
    #[arg(long, value_name = "N", group = "rate")]
    subscription_dispatch_messages: Option<u64>,
    /// The same in bytes
    #[arg(long, value_name = "BYTES", group = "rate", value_parser = parse_bytes::<u64>)]
    subscription_dispatch_bytes: Option<u64>,
    /// Copy at most this many messages in a period to each peer, from each partition
    #[arg(long, value_name = "N", group = "rate")]
    replicator_dispatch_messages: Option<u64>,
    /// The same in bytes
    #[arg(long, value_name = "BYTES", group = "rate", value_parser = parse_bytes::<u64>)]
    replicator_dispatch_bytes: Option<u64>,
    /// Let the dispatch rates that are given with it be on top of what is published
    #[arg(long, requires = "rate")]
    relative_to_publish_rate: bool,
    /// Slow each partition's producers to this many messages a second, between them
    #[arg(long, value_name = "N", group = "rate")]
    publish_messages: Option<u64>,
    /// The same in bytes
    #[arg(long, value_name = "BYTES", group = "rate", value_parser = parse_bytes::<u64>)]
    publish_bytes: Option<u64>,
    /// Let one consumer attach to a partition at most this often in a period
    #[arg(long, value_name = "N", group = "rate")]
    subscribe_times: Option<u64>,
    /// The period of the dispatch and subscribe rates that are given with it [default: 1, and 30 to subscribe]
    #[arg(long, value_name = "SECONDS", requires = "rate", value_parser = parse_period)]
    rate_period_seconds: Option<u32>,
}

impl RateFlags {
    pub fn policies(&self) -> Policies {
        let rate = |messages: Option<u64>, bytes| {
            let period = self.rate_period_seconds.unwrap_or(1);
            messages
                .or(bytes)
                .map(|_| Rate::new(messages, bytes, period).relative(self.relative_to_publish_rate))
        };
        let subscribe_period = self.rate_period_seconds.unwrap_or(SUBSCRIBE_PERIOD_SECONDS);
        build!(Policies {
            publish_rate: rate(self.publish_messages, self.publish_bytes),
            subscribe_rate: (self.subscribe_times)
                .map(|times| SubscribeRate::new(Some(times), subscribe_period)),
            dispatch_rate: rate(self.dispatch_messages, self.dispatch_bytes),
            replicator_dispatch_rate: rate(
                self.replicator_dispatch_messages,
                self.replicator_dispatch_bytes
            ),
            subscription_dispatch_rate: rate(
                self.subscription_dispatch_messages,
                self.subscription_dispatch_bytes
            ),
        })
    }
}

fn parse_period(text: &str) -> Result<u32, &'static str> {
    match parse_whole_seconds::<u32>(text)? {
        0 => Err("expected at least a second"),
        seconds => Ok(seconds),
    }
}
