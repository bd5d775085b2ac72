//! The traffic of all segments together, since the node started.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::segment::{Delivery, Write};

pub struct Totals {
    pub messages_in: AtomicU64,
    pub bytes_in: AtomicU64,
    pub messages_out: AtomicU64,
    pub bytes_out: AtomicU64,
    /// Looked up once, as it is used for every write.
    publish_seconds: metrics::Histogram,
}

impl Totals {
    pub(super) fn new() -> Self {
        let [messages_in, bytes_in, messages_out, bytes_out] = Default::default();
        let publish_seconds = metrics::histogram!("geminga_publish_seconds");
        Self { messages_in, bytes_in, messages_out, bytes_out, publish_seconds }
    }

    pub(super) fn count_in(&self, write: Write) {
        self.messages_in.fetch_add(write.messages, Ordering::Relaxed);
        self.bytes_in.fetch_add(write.bytes, Ordering::Relaxed);
        self.publish_seconds.record(write.took);
    }

    pub(super) fn count_out(&self, deliveries: &[Delivery]) {
        let messages = deliveries.iter().map(|delivery| u64::from(delivery.cost)).sum();
        self.messages_out.fetch_add(messages, Ordering::Relaxed);
        self.bytes_out
            .fetch_add(deliveries.iter().map(Delivery::message_bytes).sum(), Ordering::Relaxed);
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
