//! Reads what one link is to send: the segment's own messages, in order, each with all of its chunks.

use std::collections::VecDeque;

use bytes::Bytes;
use geminga_proto::Result;
use geminga_proto::entry::Entry;
use geminga_proto::transport::FRAME_TARGET_BYTES;
use geminga_proto::v1::Mark;

use crate::model::links::IMPORTED;
use crate::model::{envelope, trimmed_meanwhile};
use crate::runtime::SegmentHandle;
use crate::segment::View;

/// However small they are. It also bounds how long a scan keeps its thread.
const ENTRIES_PER_READ: usize = 4096;

pub struct Message {
    pub offset: u64,
    pub mark: Mark,
    /// Its last chunk, if it has several.
    pub entry: Entry,
    pub early_chunks: VecDeque<u64>,
}

/// The messages of one read, and the offset after all that it has covered.
pub struct Stretch {
    pub messages: Vec<Message>,
    pub end: u64,
}

/// The entries from `first` on that are still in memory, which cost nothing to hold.
pub fn cached(segment: &SegmentHandle, view: &View, first: u64) -> Vec<Bytes> {
    let mut bytes = 0;
    let entries =
        (first..view.end()).take(ENTRIES_PER_READ).map_while(|offset| segment.cached(offset));
    let has_room = |entry: &Bytes| {
        bytes += entry.len();
        bytes - entry.len() < FRAME_TARGET_BYTES
    };
    entries.take_while(has_room).collect()
}

pub async fn stored(
    segment: &SegmentHandle,
    view: &View<'static>,
    first: u64,
) -> Result<Vec<Bytes>> {
    let end = view.end().min(first + ENTRIES_PER_READ as u64);
    segment.reader(view.clone()).log.read(first..end).await.map_err(trimmed_meanwhile)
}

pub async fn chunk(segment: &SegmentHandle, view: &View<'static>, offset: u64) -> Result<Bytes> {
    let stored = match segment.cached(offset) {
        Some(stored) => stored,
        None => segment.reader(view.clone()).read_one(offset).await?,
    };
    Ok(envelope::unwrap(&stored)?.1)
}

impl Stretch {
    /// Of `entries`, which start at `first`. A copy is never copied again.
    pub fn of(entries: Vec<Bytes>, first: u64, view: &View, peer: &str) -> Result<Self> {
        let (end, mut messages) = (first + entries.len() as u64, Vec::new());
        for (offset, stored) in
            (first..).zip(entries).filter(|&(offset, _)| view.is_visible(offset))
        {
            let (envelope, entry) = envelope::unwrap(&stored)?;
            if envelope.origin.is_some_and(|it| it.stream != IMPORTED) {
                continue;
            }
            let entry = Entry::parse(entry)?.without_properties();
            if entry.may_go_to(peer) {
                let messages_so_far = envelope.first_index + u64::from(envelope.message_count);
                let mark = Mark {
                    next: offset + 1,
                    time: envelope.broker_time,
                    messages: messages_so_far,
                    through_slot: None,
                };
                let early_chunks = envelope
                    .links
                    .iter()
                    .flat_map(|it| &it.distances)
                    .map(|it| offset - it)
                    .collect();
                messages.push(Message { offset, mark, entry, early_chunks });
            }
        }
        Ok(Self { messages, end })
    }
}
