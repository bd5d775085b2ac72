//! How much a segment has taken in and sent out since it was loaded.

use super::Delivery;

/// Each second's count has this weight in a rate, which so follows about the last ten.
const SMOOTHING: f64 = 0.2;

#[derive(Default)]
pub struct Meter {
    pub total: u64,
    pub per_second: f64,
    at_last_tick: u64,
}

#[derive(Default)]
pub struct Traffic {
    pub messages_in: Meter,
    pub bytes_in: Meter,
    pub messages_out: Meter,
    pub bytes_out: Meter,
}

impl Traffic {
    pub fn count_in(&mut self, messages: u64, bytes: u64) {
        self.messages_in.total += messages;
        self.bytes_in.total += bytes;
        metrics::counter!("geminga_messages_in_total").increment(messages);
        metrics::counter!("geminga_bytes_in_total").increment(bytes);
    }

    pub fn count_out(&mut self, deliveries: &[Delivery]) {
        let messages = deliveries.iter().map(|delivery| u64::from(delivery.cost)).sum();
        self.messages_out.total += messages;
        self.bytes_out.total +=
            deliveries.iter().map(|delivery| delivery.data.len() as u64).sum::<u64>();
        metrics::counter!("geminga_messages_out_total").increment(messages);
    }

    /// Called once a second.
    pub fn tick(&mut self) {
        for meter in
            [&mut self.messages_in, &mut self.bytes_in, &mut self.messages_out, &mut self.bytes_out]
        {
            let counted = meter.total - std::mem::replace(&mut meter.at_last_tick, meter.total);
            meter.per_second += (counted as f64 - meter.per_second) * SMOOTHING;
        }
    }
}
