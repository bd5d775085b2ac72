//! Finding entries by reading the log.

use std::ops::Range;

use bytes::Bytes;
use geminga_proto::{Position, Result};
use geminga_storage::LogView;

use super::{Extents, Reader, outline, read_copy};
use crate::model::envelope;
use crate::model::records::{Envelope, Links, Outline};
use crate::segment::{Cursor, Found, Search};

/// A search that the policies have asked for.
pub async fn run(Reader { log, view, .. }: &Reader, search: Search) -> Result<Found> {
    match search {
        Search::StoredAfter { from, time } => {
            first_where(log, from, |_, it| it.broker_time > time).await
        }
        Search::BacklogWithin { from, end, bytes } => {
            let all = Extents::new(log).extent_before(end).await?.message_bytes();
            let fits = |offset, it: &Outline| {
                let before = it.before(offset).message_bytes();
                all.saturating_sub(before + view.hidden_bytes_in(offset..end)) <= bytes
            };
            first_where(log, from, fits).await
        }
        Search::StoredWithin { from, end, bytes } => {
            let all = Extents::new(log).extent_before(end).await?.bytes;
            first_where(log, from, |_, it| all.saturating_sub(it.first_byte) <= bytes).await
        }
    }
}

/// The first entry published at or after `time`, in the log or the compacted copy; else the end.
/// A log that `is_mixed` has late copies among its own messages, and is searched by broker time.
pub async fn by_publish_time(reader: &Reader, time: u64, is_mixed: bool) -> Result<u64> {
    // A chunk carries the time at which its message was begun, which would be out of order among
    // the entries around it.
    let is_late_enough = |_, it: &Outline| {
        it.publish_time >= time || ((it.is_chunk || is_mixed) && it.broker_time >= time)
    };
    let offset = first_where(&reader.log, reader.log.start(), is_late_enough).await?.offset;
    let copy = reader.view.compacted.as_ref().filter(|_| offset == reader.log.start());
    let Some((copy, log)) = copy.zip(reader.compacted_log.as_ref()) else { return Ok(offset) };
    let read = |place| async move { Outline::of(&read_copy(log, place).await?) };
    let place = bisect(copy.copies_from(0), middle_of, read, is_late_enough).await?;
    Ok(copy.original_of(place.offset).map_or(offset, |kept| kept.min(offset)))
}

async fn first_where(
    log: &LogView,
    from: u64,
    test: impl Fn(u64, &Outline) -> bool,
) -> Result<Found> {
    // The ends of an offloaded ledger cost no GET, so only one such ledger is ever read.
    let choose = |range: &Range<u64>| {
        let ends = log.outlines_around(middle_of(range)).map(|(it, _)| [it.start, it.end - 1]);
        ends.into_iter().flatten().find(|it| range.contains(it)).unwrap_or(middle_of(range))
    };
    bisect(from.max(log.stored_from())..log.end(), choose, |offset| outline(log, offset), test)
        .await
}

fn middle_of(range: &Range<u64>) -> u64 {
    range.start.midpoint(range.end)
}

/// The first of `range` whose entry passes `test`, or else its end. `choose` says where to look next.
async fn bisect<F: Future<Output = Result<Outline>>>(
    mut range: Range<u64>,
    choose: impl Fn(&Range<u64>) -> u64,
    read: impl Fn(u64) -> F,
    test: impl Fn(u64, &Outline) -> bool,
) -> Result<Found> {
    // Most often it is the very first, so that is tried first.
    let (mut probe, mut broker_time) = (range.start, None);
    while !range.is_empty() {
        let entry = read(probe).await?;
        if test(probe, &entry) {
            (range.end, broker_time) = (probe, Some(entry.broker_time));
        } else {
            range.start = probe + 1;
        }
        probe = choose(&range);
    }
    Ok(Found { offset: range.start, broker_time })
}

/// One message, and the entry that holds it.
pub struct Located {
    pub offset: u64,
    pub entry: Bytes,
    pub links: Option<Links>,
    pub batch_index: u32,
    pub batch_size: u32,
}

/// The first message of the entry at `position`, if a reader can see it.
pub async fn at(reader: &Reader, position: Position) -> Result<Option<Located>> {
    let view = &reader.view;
    let copied = view.compacted.as_ref().and_then(|copy| copy.offset(position));
    let offset = copied.or_else(|| view.log.offset(position).ok().flatten());
    let Some(offset) = offset.filter(|&it| view.is_visible(it)) else { return Ok(None) };
    let (Envelope { message_count: batch_size, links, .. }, entry) =
        envelope::unwrap(&reader.read_one(offset).await?)?;
    Ok(Some(Located { offset, entry, links, batch_index: 0, batch_size }))
}

/// The message that has `skipped` others before it or, with `from_latest`, after it.
pub async fn nth_stored(
    Reader { view, log, .. }: &Reader,
    skipped: u64,
    from_latest: bool,
) -> Result<Option<Located>> {
    let (extents, first) = (Extents::new(log), view.next_or_end(0));
    let (start, end) =
        tokio::try_join!(extents.extent_before(first), extents.extent_before(view.end()))?;
    // `stored` is how many messages the segment had stored before `offset`.
    let visible_before =
        |offset, stored: u64| stored - start.messages - view.hidden_messages_in(first..offset);
    let count = visible_before(view.end(), end.messages);
    if skipped >= count {
        return Ok(None);
    }
    let index = if from_latest { count - 1 - skipped } else { skipped };
    let reaches =
        |offset, it: &Outline| visible_before(offset + 1, it.after(offset).messages) > index;
    let offset = first_where(log, first, reaches).await?.offset;
    let (Envelope { first_index, message_count: batch_size, links, .. }, entry) =
        envelope::unwrap(&log.read_one(offset).await?)?;
    Ok(Some(Located {
        offset,
        entry,
        links,
        batch_index: (index - visible_before(offset, first_index)) as u32,
        batch_size,
    }))
}

/// The unacked message that has `earlier` unacked ones before it.
pub async fn nth_unacked(
    Reader { view, log, .. }: &Reader,
    cursor: &Cursor,
    mut earlier: u64,
) -> Result<Option<Located>> {
    let mut offset = 0;
    while let Some(next) = view.next_unacked(cursor, offset) {
        offset = next;
        for stored in log.read(offset..log.end()).await? {
            let (Envelope { message_count: batch_size, links, .. }, entry) =
                envelope::unwrap(&stored)?;
            let is_unacked = |&index: &u32| {
                view.is_unacked(cursor, offset)
                    && cursor.unacked_in(offset).is_none_or(|it| it.contains(index))
            };
            if let Some(batch_index) = (0..batch_size).filter(is_unacked).nth(earlier as usize) {
                return Ok(Some(Located { offset, entry, links, batch_index, batch_size }));
            }
            earlier -= (0..batch_size).filter(is_unacked).count() as u64;
            offset += 1;
        }
    }
    Ok(None)
}
