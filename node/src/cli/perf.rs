//! `geminga perf`.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;
use clap::{Args, Subcommand};
use geminga_client::{Compression, Message, Place};
use geminga_proto::{TopicName, entry, unix_millis};
use hdrhistogram::Histogram;
use rand::RngExt;
use serde::Serialize;

use super::Connection;
use super::output::{Format, table};
use super::values::{compression_parser, parse_bytes, parse_place, parse_seconds};

/// Payloads are successive slices of this much random data, so no batch compresses.
const POOL_BYTES: usize = 32 << 20;
const DEFAULT_BYTES_IN_FLIGHT: usize = 8 << 20;
const DEFAULT_MAX_IN_FLIGHT: usize = 20_000;

#[derive(Subcommand)]
pub enum Perf {
    /// Send random payloads as fast as they are receipted; latency runs from send to receipt
    Produce(Produce),
    /// Receive and ack; latency runs from publish to receive, by the two machines' clocks
    Consume(Consume),
}

#[derive(Args)]
pub struct Run {
    topic: TopicName,
    /// How long to run, such as 10 or 5m
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = parse_seconds)]
    seconds: Duration,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Args)]
pub struct Produce {
    /// Each payload's size, such as 100 or 64KiB
    #[arg(long, value_name = "BYTES", default_value_t = 1024, value_parser = parse_bytes::<usize>)]
    size: usize,
    /// Store each message as an entry of its own
    #[arg(long)]
    no_batching: bool,
    /// Messages sent but not yet receipted [default: 8 MiB's worth, at most 20000]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    in_flight: Option<u32>,
    #[arg(long, value_name = "CODEC", default_value = "none", value_parser = compression_parser())]
    compression: Compression,
    #[command(flatten)]
    run: Run,
}

#[derive(Args)]
pub struct Consume {
    #[arg(long, value_name = "NAME", default_value = "perf")]
    subscription: String,
    /// Where a new subscription starts
    #[arg(long, value_name = "PLACE", default_value = "earliest", value_parser = parse_place)]
    from: Place,
    /// End early after this many messages
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    #[command(flatten)]
    run: Run,
}

impl Perf {
    pub async fn run(self) -> Result<()> {
        let (report, format) = match self {
            Self::Produce(produce) => (produce.measure().await?, produce.run.format),
            Self::Consume(consume) => (consume.measure().await?, consume.run.format),
        };
        format.print(&report, Report::describe).await
    }
}

impl Produce {
    async fn measure(&self) -> Result<Report> {
        let client = self.run.connection.connect().await?;
        let builder = client.producer(&self.run.topic.to_string());
        let producer =
            builder.batching(!self.no_batching).compression(self.compression).create().await?;
        if self.size > producer.max_message_size() {
            return Err(entry::too_large(self.size, producer.max_message_size()).into());
        }
        let mut pool = vec![0; POOL_BYTES + self.size];
        rand::rng().fill(&mut pool[..]);
        let pool = Bytes::from(pool);
        let window = self.in_flight.map_or_else(
            || (DEFAULT_BYTES_IN_FLIGHT / self.size.max(1)).clamp(2, DEFAULT_MAX_IN_FLIGHT),
            |count| count as usize,
        );

        let mut tally = Tally::new()?;
        let mut in_flight = VecDeque::new();
        let mut at = 0;
        loop {
            let now = Instant::now();
            if in_flight.len() < window && now - tally.started < self.run.seconds {
                let message = Message::new(pool.slice(at..at + self.size));
                in_flight.push_back((now, producer.enqueue(message).await?));
                at = (at + self.size) % POOL_BYTES;
            } else if let Some((sent, receipt)) = in_flight.pop_front() {
                receipt.await?;
                tally.add(self.size, sent.elapsed());
            } else {
                let report = tally.report(now);
                producer.close().await?;
                return Ok(report);
            }
        }
    }
}

impl Consume {
    async fn measure(&self) -> Result<Report> {
        let client = self.run.connection.connect().await?;
        let builder = client.consumer(&self.run.topic.to_string(), &self.subscription);
        let mut consumer = builder.start_at(self.from).subscribe().await?;
        let mut tally = Tally::new()?;
        let drain = async {
            while Some(tally.latencies.len()) != self.count {
                let received = consumer.receive().await?;
                let latency =
                    Duration::from_millis(unix_millis().saturating_sub(received.publish_time));
                tally.add(received.message.payload.len(), latency);
                consumer.ack(received.id);
            }
            anyhow::Ok(())
        };
        tokio::time::timeout(self.run.seconds, drain).await.unwrap_or(Ok(()))?;
        // The clock runs until every ack is confirmed.
        consumer.close().await?;
        Ok(tally.report(Instant::now()))
    }
}

struct Tally {
    started: Instant,
    bytes: u64,
    /// In microseconds.
    latencies: Histogram<u64>,
}

impl Tally {
    fn new() -> Result<Self> {
        const YEAR_MICROS: u64 = 365 * 24 * 3600 * 1_000_000;
        Ok(Self {
            latencies: Histogram::new_with_max(YEAR_MICROS, 3)?,
            bytes: 0,
            started: Instant::now(),
        })
    }

    fn add(&mut self, bytes: usize, latency: Duration) {
        self.bytes += bytes as u64;
        self.latencies.saturating_record(latency.as_micros() as u64);
    }

    fn report(&self, ended: Instant) -> Report {
        let seconds = (ended - self.started).as_secs_f64();
        let millis = |quantile| self.latencies.value_at_quantile(quantile) as f64 / 1000.0;
        Report {
            messages: self.latencies.len(),
            seconds,
            messages_per_second: self.latencies.len() as f64 / seconds,
            mib_per_second: self.bytes as f64 / f64::from(1 << 20) / seconds,
            latency_ms: Latency {
                p50: millis(0.5),
                p95: millis(0.95),
                p99: millis(0.99),
                p999: millis(0.999),
                max: millis(1.0),
            },
        }
    }
}

#[derive(Serialize)]
struct Report {
    messages: u64,
    seconds: f64,
    messages_per_second: f64,
    mib_per_second: f64,
    latency_ms: Latency,
}

#[derive(Serialize)]
struct Latency {
    p50: f64,
    p95: f64,
    p99: f64,
    p999: f64,
    max: f64,
}

impl Report {
    fn describe(&self) -> String {
        let Latency { p50, p95, p99, p999, max } = self.latency_ms;
        let [p50, p95, p99, p999, max] =
            [p50, p95, p99, p999, max].map(|millis| format!("{millis:.2}"));
        let rate = format!("{:.0}", self.messages_per_second);
        let mib = format!("{:.1}", self.mib_per_second);
        table(
            ["MESSAGES", "PER SECOND", "MIB/S", "P50 MS", "P95 MS", "P99 MS", "P99.9 MS", "MAX MS"],
            [[self.messages.to_string(), rate, mib, p50, p95, p99, p999, max]],
        )
    }
}
