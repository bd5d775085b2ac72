//! What a segment says of its transactions.

use geminga_proto::v1::TopicStats;
use geminga_proto::v1::transaction_info::{Acks, Part};
use geminga_proto::{TransactionId, build};

use crate::segment::Segment;

impl Segment {
    /// Those whose outcomes it waits for.
    pub fn open_transactions(&self) -> impl Iterator<Item = TransactionId> {
        self.transactions.open()
    }

    /// How many sends and acks they hold here.
    pub fn transaction_items(&self) -> u64 {
        self.transactions.known.items
    }

    /// Whether its close leaves its participant's key of no use.
    pub fn is_done_with_outcomes(&self) -> bool {
        self.transactions.is_participant() && !self.transactions.has_unsettled(&self.cx)
    }

    /// `None` unless it is open, and has sent or acked here.
    pub fn part_in(&self, id: TransactionId) -> Option<Part> {
        let met = self.transactions.known.by_id.get(&id).filter(|met| met.items > 0)?;
        let view = self.cx.data.compacted_view();
        let show = |offset: u64| Some(view.position(offset)?.to_string());
        let acks = met.subscriptions.iter().filter_map(|name| {
            let (entries, cumulative) = self.subscriptions.get(name)?.pending.size_of(id)?;
            let acks = build!(Acks {
                entries: entries as u64,
                cumulative_position: cumulative.and_then(show)
            });
            Some((name.to_string(), acks))
        });
        Some(build!(Part {
            topic: self.cx.key.name().to_string(),
            sent_messages: self.cx.data.sends.messages_of(id),
            start_position: self.cx.data.sends.span_of(id).and_then(|span| show(span.start)),
            acks: acks.collect(),
        }))
    }

    pub(in crate::segment) fn add_transaction_counts(&self, stats: &mut TopicStats) {
        let ongoing = self.transactions.known.by_id.values().filter(|met| met.items > 0);
        stats.ongoing_txn_count = ongoing.count() as u64;
        stats.committed_txn_count = self.transactions.committed;
        stats.aborted_txn_count = self.transactions.aborted;
    }
}
