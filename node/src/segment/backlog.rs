//! Where a segment's backlogs begin and end. Their sizes take reading, which `runtime` does.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::chunks::Chunks;
use super::subscriptions::Subscription;
use super::{Cursor, Segment, View};

/// All that a segment's measures depend on.
#[derive(Default, PartialEq)]
pub struct Positions {
    pub stored_from: u64,
    pub end: u64,
    /// It rises with a commit.
    visible_entries: u64,
    /// The first message that a durable subscription has not acked.
    pub unacked_from: u64,
    /// The end of the first ledger whose expiry would let anything be deleted, if only retention
    /// keeps it.
    pub spare_end: Option<u64>,
    /// When the stalest incomplete chunked message got its latest chunk.
    pub open_since: Option<u64>,
    /// Where the next compaction starts, if there has been one.
    pub uncompacted_from: Option<u64>,
    /// With the id of each that is durable.
    pub cursors: BTreeMap<Arc<str>, (Option<u64>, Cursor)>,
}

impl Positions {
    /// `uncompacted` is the first offset that compaction has yet to copy.
    pub(super) fn new<'a>(
        view: &View,
        subscriptions: impl Iterator<Item = (&'a Arc<str>, &'a Subscription)>,
        chunks: &Chunks,
        uncompacted: Option<u64>,
    ) -> Self {
        let view = &view.clone().past_open_transactions();
        let log = &view.log;
        let cursors = subscriptions.map(|(name, it)| (name.clone(), (it.id(), it.cursor.clone())));
        let cursors = BTreeMap::from_iter(cursors);
        let durable = cursors.values().filter(|(id, _)| id.is_some());
        let acked_below = durable.map(|(_, it)| it.first_unacked()).fold(log.end(), u64::min);
        let mut ends = log.ledgers().map(|(_, offsets)| offsets.end).peekable();
        let first_end = ends.peek().copied().filter(|&end| {
            end > log.stored_from() && chunks.open_from().is_none_or(|open| end <= open)
        });
        let spare_end = first_end
            .map(|end| chunks.clear_of(end))
            .and_then(|clear| ends.find(|&end| end >= clear))
            .filter(|&end| end <= acked_below.min(uncompacted.unwrap_or(u64::MAX)));
        Self {
            stored_from: log.stored_from(),
            end: log.end(),
            visible_entries: view.count_in(log.stored_from()..log.end()),
            unacked_from: view.next_or_end(acked_below),
            spare_end,
            open_since: chunks.open_since(),
            uncompacted_from: uncompacted.map(|offset| offset.max(log.stored_from())),
            cursors,
        }
    }
}

impl Segment {
    pub fn positions(&self) -> Positions {
        let uncompacted = self.compaction.uncopied_from(&self.cx);
        Positions::new(&self.view(), self.subscriptions.iter(), &self.cx.data.chunks, uncompacted)
    }
}
