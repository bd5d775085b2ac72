//! Reading a segment's logs. All of this runs beside the segment, on a view of one moment.

mod backlog;
mod extents;
mod last_publish;
mod measure;
mod receipts;
mod scattered;
pub mod search;

use std::collections::BTreeMap;

use bytes::Bytes;
use geminga_proto::entry::{Entry, Joining};
use geminga_proto::transport::{FRAME_TARGET_BYTES, MAX_MESSAGE_SIZE_LIMIT};
use geminga_proto::unacked::Unacked;
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Result};
use geminga_storage::{LogView, Storage};

pub use backlog::{Counter, Readings};
pub use extents::Extents;
pub use last_publish::LastPublish;
pub use measure::{Backlog, LastMeasured, Measured, add_backlogs};
pub use receipts::find_receipts;

use crate::model::records::{CompactedEntry, Links, Outline};
use crate::model::{SegmentKey, envelope, trimmed_meanwhile};
use crate::segment::{Stored, View};
use scattered::Scattered;

/// A view, and the way to its entries.
#[derive(Clone)]
pub struct Reader {
    pub view: View<'static>,
    pub log: LogView,
    /// If the view has a compacted copy.
    compacted_log: Option<LogView>,
}

impl Reader {
    pub fn new(storage: &Storage, key: &SegmentKey, view: View<'static>) -> Self {
        let copy = view.compacted.as_ref();
        Self {
            log: LogView::new(storage.clone(), &key.data_log_prefix(), view.log.clone()),
            compacted_log: copy.map(|it| {
                LogView::new(storage.clone(), &key.compacted_log_prefix(), it.log.clone())
            }),
            view,
        }
    }

    /// Some entries from `offset` on, which must be visible.
    pub async fn read_from(&self, offset: u64) -> Result<Vec<Stored>> {
        let Some((copy, log)) = self.view.copy_for(offset).zip(self.compacted_log.as_ref()) else {
            let entries = self.log.read(offset..self.log.end()).await?;
            let whole = |(offset, bytes)| Stored { offset, bytes, kept: Unacked::default() };
            return Ok((offset..).zip(entries).map(whole).collect());
        };
        let restore = |stored: &Bytes| {
            let CompactedEntry { offset, entry } = Versioned::from_stored(stored)?;
            let kept = copy.kept_of(offset).cloned().unwrap_or_default();
            Ok(Stored { offset, bytes: entry.into(), kept })
        };
        log.read(copy.copies_from(offset)).await?.iter().map(restore).collect()
    }

    /// With its envelope. From the compacted copy if that has it, since the original may be gone.
    pub async fn read_one(&self, offset: u64) -> Result<Bytes> {
        let copy = self.view.compacted.as_ref().filter(|copy| copy.holds(offset));
        let stored = match copy.zip(self.compacted_log.as_ref()) {
            Some((copy, log)) => read_copy(log, copy.copies_from(offset).start).await,
            None => self.log.read_one(offset).await,
        };
        stored.map_err(trimmed_meanwhile)
    }

    /// See [`Read`](crate::segment::Read).
    pub async fn read_for_dispatch(
        &self,
        first: u64,
        only: Option<Vec<u64>>,
        known: BTreeMap<u64, Bytes>,
    ) -> Result<Vec<Stored>> {
        let Some(offsets) = only.filter(|_| self.view.copy_for(first).is_none()) else {
            return self.read_from(first).await;
        };
        let unknown = Vec::from_iter(offsets.iter().copied().filter(|it| !known.contains_key(it)));
        let mut scattered = Scattered::new(&self.log, &unknown);
        let (mut entries, mut size) = (Vec::new(), 0);
        for offset in offsets {
            let bytes = match known.get(&offset) {
                Some(stored) => stored.clone(),
                None => match scattered.next().await {
                    // Or it would keep all that was read with it.
                    Ok(Some((_, stored))) => Bytes::copy_from_slice(&stored),
                    Err(error) if entries.is_empty() => return Err(error),
                    // An entry that failed is the first of a later read, if still wanted then.
                    Ok(None) | Err(_) => break,
                },
            };
            size += bytes.len();
            entries.push(Stored { offset, bytes, kept: Unacked::default() });
            if size >= FRAME_TARGET_BYTES {
                break;
            }
        }
        Ok(entries)
    }

    /// The chunked message that ends at `offset`, as one entry that fits in a frame.
    pub async fn join_chunks(&self, offset: u64, links: &Links, last: Bytes) -> Result<Bytes> {
        let (size, last) = (links.bytes as usize + last.len(), Entry::parse(last)?);
        if size > MAX_MESSAGE_SIZE_LIMIT {
            return Err(Error::invalid(format!(
                "the message has about {size} bytes, and at most {MAX_MESSAGE_SIZE_LIMIT} can be peeked at"
            )));
        }
        let mut joining = Joining::new(&last)?;
        for distance in &links.distances {
            let (_, chunk) = envelope::unwrap(&self.read_one(offset - distance).await?)?;
            joining.push(&Entry::parse(chunk)?)?;
        }
        joining.push(&last)?;
        Ok(joining.finish())
    }
}

/// Of an entry of the data log. The first and last of an offloaded ledger need no reading.
pub async fn outline(log: &LogView, offset: u64) -> Result<Outline> {
    match log.outlines_around(offset) {
        Some((ledger, known)) if offset == ledger.start => Outline::from_stored(&known.first),
        Some((ledger, known)) if offset + 1 == ledger.end => Outline::from_stored(&known.last),
        _ => Outline::of(&log.read_one(offset).await?),
    }
}

/// The entry whose copy is at `place` in the compacted log.
async fn read_copy(log: &LogView, place: u64) -> Result<Bytes> {
    Ok(CompactedEntry::from_stored(&log.read_one(place).await?)?.entry.into())
}
