//! Finding the receipts that a reconnecting producer never got.

use geminga_proto::Result;
use geminga_proto::entry::Entry;

use crate::model::{envelope, trimmed_meanwhile};
use crate::runtime::SegmentHandle;
use crate::segment::{Receipt, ReceiptSearch};

const SEARCH_STEP: u64 = 1024;
/// Keeps the answer to an attachment well within a frame.
const MAX_MISSED_RECEIPTS: usize = 500_000;

/// Reads back from the producer's last entry, a stretch at a time.
pub async fn find_receipts(segment: &SegmentHandle, search: ReceiptSearch) -> Result<Vec<Receipt>> {
    let ReceiptSearch { view, instance, last_offset, resume } = search;
    let log = segment.reader(view.clone()).log;
    let lowest = log.start().max(resume.log_end);
    let (mut receipts, mut end, mut is_complete) = (Vec::new(), last_offset + 1, false);
    while !is_complete && end > lowest && receipts.len() < MAX_MISSED_RECEIPTS {
        // A ledger at a time, since the one before may be in an object store that is down.
        let in_ledger = log.position(end - 1).map_or(SEARCH_STEP, |it| it.entry + 1);
        let start = end.saturating_sub(SEARCH_STEP.min(in_ledger)).max(lowest);
        let mut next = start;
        while let Some(first) = view.next(next).filter(|&first| first < end) {
            // Retention may be removing these entries just now; the next attachment will know.
            let entries = log.read(first..end).await.map_err(trimmed_meanwhile)?;
            next = first + entries.len() as u64;
            for (offset, stored) in (first..).zip(entries).filter(|(it, _)| view.is_visible(*it)) {
                let (envelope, entry) = envelope::unwrap(&stored)?;
                if envelope.producer_instance != instance {
                    continue;
                }
                let entry = Entry::parse(entry)?;
                is_complete |= entry.first_sequence_id() <= resume.sequence_id;
                let sequence_id = entry.last_sequence_id();
                if sequence_id >= resume.sequence_id {
                    receipts.push(Receipt { sequence_id, position: log.position(offset) });
                }
            }
        }
        end = start;
    }
    receipts.sort_unstable_by_key(|receipt| receipt.sequence_id);
    Ok(receipts)
}
