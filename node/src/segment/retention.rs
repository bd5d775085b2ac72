//! Deleting ledgers that no subscription needs and that retention no longer keeps.

use std::time::Duration;

use super::{Segment, ago};

impl Segment {
    pub(super) fn apply_retention(&mut self) {
        if self.is_trimming || self.trim_point() <= self.data.log.view().start() {
            return;
        }
        self.is_trimming = true;
        // The local replica could be missing a change that keeps data for longer.
        let metadata = self.broker.metadata.clone();
        self.in_background(async move { metadata.catch_up().await }, |segment, ()| {
            let point = segment.trim_point();
            // The acks and the marks that allow this must be durable before the entries go.
            segment.save_marks();
            segment.state.when_confirmed(move |segment| {
                segment.is_trimming = false;
                segment.data.log.trim(point.min(segment.trim_point()));
            });
        });
    }

    /// Where the data log could start, by what is in memory.
    fn trim_point(&self) -> u64 {
        // Without its policy a topic keeps everything.
        let Ok(Some(topic)) = self.broker.catalog.cached(&self.key.topic) else { return 0 };
        let retention = topic.record.retention_seconds.map(Duration::from_secs);
        let needed_from =
            (self.subscriptions.values().map(|subscription| subscription.cursor.floor()))
                .fold(self.marks.covered.entries, u64::min);
        self.data
            .log
            .trim_point(needed_from, ago(retention.unwrap_or(self.broker.settings.retention)))
    }
}
