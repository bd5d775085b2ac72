//! How much a segment has taken in and sent out since it was loaded.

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

    /// All that was counted since the last tick counts for the first of the `seconds`.
    fn tick(&mut self, seconds: u32) {
        let counted = self.total - std::mem::replace(&mut self.at_last_tick, self.total);
        self.per_second += (counted as f64 - self.per_second) * SMOOTHING;
        self.per_second *= (1.0 - SMOOTHING).powf(f64::from(seconds - 1));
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
    pub fn count(&mut self, deliveries: &[Delivery]) {
        for delivery in deliveries {
            self.messages.total += u64::from(delivery.cost);
            self.bytes.total += delivery.message_bytes();
            self.redelivered.total +=
                u64::from(delivery.cost) * u64::from(delivery.redelivery_count > 0);
        }
    }

    pub fn tick(&mut self, seconds: u32) {
        [&mut self.messages, &mut self.bytes, &mut self.redelivered]
            .into_iter()
            .for_each(|meter| meter.tick(seconds));
    }
}

/// What one publish has stored.
#[derive(Clone, Copy, Debug)]
pub struct Write {
    pub entries: u64,
    pub messages: u64,
    pub bytes: u64,
    pub took: Duration,
}

#[derive(Default)]
pub struct Traffic {
    pub messages_in: Meter,
    pub bytes_in: Meter,
    pub out: Outflow,
    writes: [Meter; LATENCY_BUCKETS.len()],
}

impl Traffic {
    pub fn count_write(&mut self, write: Write) {
        self.messages_in.total += write.messages;
        self.bytes_in.total += write.bytes;
        let bucket = LATENCY_BUCKETS.partition_point(|&(_, most)| most < write.took.as_micros());
        self.writes[bucket].total += write.entries;
    }

    pub fn writes_per_minute(&self) -> [f64; LATENCY_BUCKETS.len()] {
        self.writes.each_ref().map(|meter| meter.per_second * 60.0)
    }

    pub fn tick(&mut self, seconds: u32) {
        [&mut self.messages_in, &mut self.bytes_in]
            .into_iter()
            .chain(&mut self.writes)
            .for_each(|meter| meter.tick(seconds));
        self.out.tick(seconds);
    }
}
