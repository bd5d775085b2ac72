//! Reading a ledger's entries from its object.
//!
//! No reader has a position here. One counts as sequential if the bytes before its block are cached.
//! Its fetches then double in size, and run ahead of it into the next ledger.

use std::ops::Range;

use bytes::Bytes;
use geminga_proto::transport::FRAME_TARGET_BYTES;
use geminga_proto::{Error, Result};

use super::cache::Span;
use super::format::{Block, decode_index};
use super::{ObjectId, Objects};
use crate::LedgerId;
use crate::pb::Part;

const SPANS_AHEAD: usize = 2;
/// One reader's span and those ahead of it take well under half of the cache.
const SPANS_PER_CACHE: u64 = 8;

impl Objects {
    /// At least one entry from the start of `range`. `next` is the ledger that the reader wants after this one.
    pub(crate) async fn read(
        &self,
        ledger: LedgerId,
        part: &Part,
        range: Range<u64>,
        next: Option<Part>,
    ) -> Result<Vec<Bytes>> {
        let (object, index) = (part.id(), part.index_range()?);
        let span = self.cache.get(object, self.first_fetch(part)?, None);
        let blocks = decode_index(ledger, part, &bytes_in(&span, &index).await?)
            .map_err(|error| self.damaged(object, &span, error))?;
        let from = blocks.partition_point(|it| it.entries.end <= range.start);
        let wanted =
            &blocks[from..blocks.partition_point(|it| it.entries.start < range.end).max(from)];
        let Some(first) = wanted.first() else {
            let error = Error::corrupt(format!("it lacks entry {ledger}:{}", range.start));
            return Err(self.damaged(object, &span, error));
        };

        let before = first.bytes.start.saturating_sub(1)..first.bytes.start;
        let previous = self.cache.find(object, &before).filter(|_| from > 0);
        let sequential = previous.and_then(|it| self.span_after(&it, wanted));
        let span = self.cache.get(object, first.bytes.clone(), sequential);
        self.read_ahead(object, &span, wanted, next);

        let (mut entries, mut size) = (Vec::new(), 0);
        for block in wanted.iter().take_while(|it| it.bytes.end <= span.range.end) {
            let all = match block.decode(object, ledger, &bytes_in(&span, &block.bytes).await?) {
                Ok(all) => all,
                // The next read begins with it.
                Err(_) if !entries.is_empty() => break,
                Err(error) => return Err(self.damaged(object, &span, error)),
            };
            let numbered = block.entries.clone().zip(all);
            entries.extend(numbered.filter(|(number, _)| range.contains(number)).map(|(_, it)| it));
            size += block.bytes.end - block.bytes.start;
            let following =
                blocks.get(blocks.partition_point(|it| it.bytes.end <= block.bytes.end));
            if range.end >= block.entries.end
                && following.is_none_or(|it| it.bytes.end > span.range.end)
            {
                self.cache.finish_with(object, &span);
            }
            if size >= FRAME_TARGET_BYTES as u64 {
                break;
            }
        }
        Ok(entries)
    }

    /// The index, or all of a part that is no larger than a block.
    fn first_fetch(&self, part: &Part) -> Result<Range<u64>> {
        let index = part.index_range()?;
        Ok(if part.size <= self.config.block_bytes as u64 { part.range() } else { index })
    }

    fn size_after(&self, span: &Span) -> u64 {
        let most = (self.config.part_bytes as u64).min(self.cache.capacity() / SPANS_PER_CACHE);
        most.min(2 * (span.range.end - span.range.start))
    }

    /// The first of `blocks`, and as many more as the span after `previous` should have.
    fn span_after(&self, previous: &Span, blocks: &[Block]) -> Option<Range<u64>> {
        let start = blocks.first()?.bytes.start;
        let count = blocks.partition_point(|it| it.bytes.start - start < self.size_after(previous));
        Some(start..blocks[..count.max(1)].last()?.bytes.end)
    }

    fn read_ahead(
        &self,
        object: ObjectId,
        span: &Span,
        wanted: &[Block],
        next: Option<Part>,
    ) -> Option<()> {
        let mut last = span.clone();
        for _ in 0..SPANS_AHEAD {
            let rest = &wanted[wanted.partition_point(|it| it.bytes.end <= last.range.end)..];
            let Some(block) = rest.first() else {
                let next = next?;
                self.cache.read_ahead(next.id(), self.first_fetch(&next).ok()?)?;
                let end =
                    next.index_range().ok()?.start.min(next.position + self.size_after(&last));
                return self.cache.read_ahead(next.id(), next.position..end).map(drop);
            };
            last = match self.cache.find(object, &block.bytes) {
                _ if !span.is_sequential => return None,
                Some(found) => found,
                None => self.cache.read_ahead(object, self.span_after(&last, rest)?)?,
            };
        }
        Some(())
    }

    /// It may have been damaged on its way, so the next read fetches it again.
    fn damaged(&self, object: ObjectId, span: &Span, error: Error) -> Error {
        self.cache.forget(object, span);
        metrics::counter!("geminga_object_store_errors_total", "operation" => "check").increment(1);
        error.context(format!("object {}", self.client.path_of(object)))
    }
}

async fn bytes_in(span: &Span, range: &Range<u64>) -> Result<Bytes> {
    let place = |position| (position - span.range.start) as usize;
    Ok(span.bytes.clone().await?.slice(place(range.start)..place(range.end)))
}
