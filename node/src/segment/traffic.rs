//! How much a segment has taken in and sent out since it was loaded, and all of them together.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::Delivery;

/// Each second's count has this weight in a rate, which so follows about the last ten.
const SMOOTHING: f64 = 0.2;

/// Pulsar's buckets for write latency: each one's name, and its upper end in microseconds.
pub const LATENCY_BUCKETS: [(&str, u128); 10] = [
    ("le_0_5", 500),
    ("le_1", 1000),
    ("le_5", 5000),
    ("le_10", 10_000),
    ("le_20", 20_000),
    ("le_50", 50_000),
    ("le_100", 100_000),
    ("le_200", 200_000),
    ("le_1000", 1_000_000),
    ("overflow", u128::MAX),
];

#[derive(Default)]
pub struct Meter {
    pub total: u64,
    pub per_second: f64,
    at_last_tick: u64,
}

impl Meter {
    /// The rate, and what has been counted since it was worked out.
    pub fn lately(&self) -> u64 {
        self.per_second.round() as u64 + self.total - self.at_last_tick
    }

    fn tick(&mut self) {
        let counted = self.total - std::mem::replace(&mut self.at_last_tick, self.total);
        self.per_second += (counted as f64 - self.per_second) * SMOOTHING;
    }
}

/// Of one subscription, or of all.
#[derive(Default)]
pub struct Outflow {
    pub messages: Meter,
    pub bytes: Meter,
    pub redelivered: Meter,
}

impl Outflow {
    /// Returns the number of messages.
    pub fn count(&mut self, deliveries: &[Delivery]) -> u64 {
        let before = self.messages.total;
        for delivery in deliveries {
            self.messages.total += u64::from(delivery.cost);
            self.bytes.total +=
                delivery.data.len() as u64 + delivery.links.as_ref().map_or(0, |links| links.bytes);
            self.redelivered.total +=
                u64::from(delivery.cost) * u64::from(delivery.redelivery_count > 0);
        }
        self.messages.total - before
    }

    /// Called once a second.
    pub fn tick(&mut self) {
        [&mut self.messages, &mut self.bytes, &mut self.redelivered]
            .into_iter()
            .for_each(Meter::tick);
    }
}

/// Over all segments, since the node started.
pub struct Totals {
    pub messages_in: AtomicU64,
    pub bytes_in: AtomicU64,
    pub messages_out: AtomicU64,
    pub bytes_out: AtomicU64,
    /// Looked up once, as it is used for every write.
    publish_seconds: metrics::Histogram,
}

impl Totals {
    pub fn new() -> Self {
        let [messages_in, bytes_in, messages_out, bytes_out] = Default::default();
        let publish_seconds = metrics::histogram!("geminga_publish_seconds");
        Self { messages_in, bytes_in, messages_out, bytes_out, publish_seconds }
    }

    pub fn record_metrics(&self) {
        for (name, total) in [
            ("geminga_messages_in_total", &self.messages_in),
            ("geminga_bytes_in_total", &self.bytes_in),
            ("geminga_messages_out_total", &self.messages_out),
        ] {
            metrics::counter!(name).absolute(total.load(Ordering::Relaxed));
        }
    }
}

#[derive(Default)]
pub struct Traffic {
    pub messages_in: Meter,
    pub bytes_in: Meter,
    pub out: Outflow,
    writes: [Meter; LATENCY_BUCKETS.len()],
}

impl Traffic {
    pub fn count_in(&mut self, totals: &Totals, messages: u64, bytes: u64) {
        self.messages_in.total += messages;
        self.bytes_in.total += bytes;
        totals.messages_in.fetch_add(messages, Ordering::Relaxed);
        totals.bytes_in.fetch_add(bytes, Ordering::Relaxed);
    }

    pub fn count_write(&mut self, totals: &Totals, entries: u64, took: Duration) {
        self.writes[LATENCY_BUCKETS.partition_point(|&(_, most)| most < took.as_micros())].total +=
            entries;
        totals.publish_seconds.record(took);
    }

    pub fn count_out(&mut self, totals: &Totals, deliveries: &[Delivery]) {
        let before = self.out.bytes.total;
        totals.messages_out.fetch_add(self.out.count(deliveries), Ordering::Relaxed);
        totals.bytes_out.fetch_add(self.out.bytes.total - before, Ordering::Relaxed);
    }

    pub fn writes_per_minute(&self) -> [f64; LATENCY_BUCKETS.len()] {
        self.writes.each_ref().map(|meter| meter.per_second * 60.0)
    }

    /// Called once a second.
    pub fn tick(&mut self) {
        [&mut self.messages_in, &mut self.bytes_in]
            .into_iter()
            .chain(&mut self.writes)
            .for_each(Meter::tick);
        self.out.tick();
    }
}
