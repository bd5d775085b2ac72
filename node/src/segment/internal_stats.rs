//! A segment's log and cursors, as Pulsar's `internalStats` shows them.

use std::sync::Arc;

use geminga_proto::v1::{InternalStats, internal_stats};
use geminga_proto::{Position, build};
use geminga_storage::LogIndex;

use super::subscriptions::Subscription;
use super::{Cursor, Restored, Segment};
use crate::model::links;

const RANGES_SHOWN: usize = 100;

impl Segment {
    /// Without the ledgers, whose sizes take reading.
    pub fn internal_stats(&self) -> InternalStats {
        let state = if self.cx.data.is_sealed() { "Terminated" } else { "LedgerOpened" };
        describe_log(&self.cx.data.index, self.subscriptions.iter(), state)
    }
}

impl Restored {
    /// Without the ledgers, whose sizes take reading.
    pub fn internal_stats(&self, data: &LogIndex, is_sealed: bool) -> InternalStats {
        describe_log(
            data,
            self.subscriptions.iter(),
            if is_sealed { "Terminated" } else { "Closed" },
        )
    }
}

fn describe_log<'a>(
    log: &LogIndex,
    subscriptions: impl Iterator<Item = (&'a Arc<str>, &'a Subscription)>,
    state: &str,
) -> InternalStats {
    build!(InternalStats {
        number_of_entries: log.end() - log.start(),
        last_confirmed_entry: show_before(log, log.end()),
        state: state.to_owned(),
        cursors: subscriptions
            .map(|(name, it)| (links::shown(name), describe_cursor(log, it)))
            .collect(),
    })
}

/// The position of the entry before `offset`, with Pulsar's -1 where there is none.
fn show_before(log: &LogIndex, offset: u64) -> String {
    match (offset.checked_sub(1).and_then(|last| log.position(last)), log.ledgers().next()) {
        (Some(position), _) => position.to_string(),
        (None, Some((ledger, _))) => format!("{ledger}:-1"),
        (None, None) => "-1:-1".to_owned(),
    }
}

fn describe_cursor(log: &LogIndex, subscription: &Subscription) -> internal_stats::Cursor {
    let cursor: &Cursor = &subscription.cursor;
    let read = cursor
        .next_unacked(subscription.consumers.as_ref().map_or(0, |it| it.dispatcher.next_offset()))
        .max(log.start());
    let after_last = || {
        log.ledgers()
            .last()
            .map(|(ledger, offsets)| Position { ledger, entry: offsets.end - offsets.start })
    };
    let ranges = cursor.acked_ranges().take(RANGES_SHOWN);
    let ranges: Vec<_> = ranges
        .map(|it| format!("({}..{}]", show_before(log, it.start), show_before(log, it.end)))
        .collect();
    build!(internal_stats::Cursor {
        mark_delete_position: show_before(log, cursor.first_unacked()),
        read_position: log
            .position(read)
            .or_else(after_last)
            .map_or("-1:0".to_owned(), |it| it.to_string()),
        individually_deleted_messages: format!("[{}]", ranges.join(",")),
        active: subscription.consumers.is_some(),
        number_of_entries_since_first_not_acked_message: read + 1
            - cursor.first_unacked().clamp(log.start(), read),
        total_non_contiguous_deleted_messages_range: cursor.acked_ranges().count() as u64,
    })
}
