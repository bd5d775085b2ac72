//! What an object holds.
//!
//! ```text
//! magic | part... | directory | directory's position (8) | magic
//! part      block... | index          one ledger
//! section   CRC32C (4) | format version (1) | protobuf
//! ```
//!
//! Blocks, indexes and the directory are sections. A section's CRC also covers the object's id and
//! its own position, so the right bytes in the wrong place are caught. Numbers are little-endian.
//! A ledger's record says where its part is. The directory lets an object be read without that.

use std::ops::Range;

use bytes::Bytes;
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Result};

use super::ObjectId;
use crate::pb::{ObjectBlock, ObjectDirectory, ObjectIndex, Part};

pub const MAGIC: &[u8; 8] = b"GEMINGAO";
pub const TRAILER_BYTES: u64 = 16;
/// More than a block with the largest entry.
const MAX_SECTION_BYTES: u64 = 64 << 20;

impl Versioned for ObjectBlock {
    const NAME: &'static str = "block";
}

impl Versioned for ObjectIndex {
    const NAME: &'static str = "index";
}

impl Versioned for ObjectDirectory {
    const NAME: &'static str = "directory";
}

pub fn checksum(object: ObjectId, position: u64, body: &[u8]) -> [u8; 4] {
    let place = [object.0.to_le_bytes(), position.to_le_bytes()];
    crc32c::crc32c_append(crc32c::crc32c(place.as_flattened()), body).to_le_bytes()
}

pub fn encode_section(object: ObjectId, position: u64, content: &impl Versioned) -> [Bytes; 2] {
    let body = content.to_stored();
    [Bytes::copy_from_slice(&checksum(object, position, &body)), body]
}

pub fn decode_section<T: Versioned>(object: ObjectId, position: u64, bytes: &[u8]) -> Result<T> {
    match bytes.split_first_chunk() {
        Some((stored, body)) if *stored == checksum(object, position, body) => T::from_stored(body),
        _ => Err(Error::corrupt(format!("its {} at byte {position} is damaged", T::NAME))),
    }
}

pub fn encode_trailer(directory_position: u64) -> Bytes {
    [directory_position.to_le_bytes(), *MAGIC].concat().into()
}

/// Where the directory is, given the last bytes of an object of that size.
pub fn decode_trailer(trailer: &[u8], size: u64) -> Result<Range<u64>> {
    let position = trailer.split_first_chunk().filter(|(_, magic)| magic == MAGIC);
    let range = position.map(|(it, _)| u64::from_le_bytes(*it)..size.saturating_sub(TRAILER_BYTES));
    range.filter(is_a_section).ok_or_else(|| Error::corrupt("its trailer is damaged"))
}

fn is_a_section(range: &Range<u64>) -> bool {
    range.start < range.end && range.end - range.start <= MAX_SECTION_BYTES
}

impl Part {
    pub(crate) fn id(&self) -> ObjectId {
        ObjectId(self.object)
    }

    pub(super) fn range(&self) -> Range<u64> {
        self.position..self.position.saturating_add(self.size)
    }

    pub(super) fn index_range(&self) -> Result<Range<u64>> {
        let Range { start, end } = self.range();
        Some(end.saturating_sub(self.index_size.into())..end)
            .filter(|index| is_a_section(index) && index.start > start)
            .ok_or_else(|| Error::corrupt("the ledger's record gives no place for its index"))
    }
}

/// Where one block is.
#[derive(Clone, Debug)]
pub struct Block {
    pub entries: Range<u64>,
    pub bytes: Range<u64>,
}

/// The blocks of a ledger's part, in order.
pub fn decode_index(ledger: u64, part: &Part, bytes: &[u8]) -> Result<Vec<Block>> {
    let position = part.index_range()?.start;
    let index: ObjectIndex = decode_section(part.id(), position, bytes)?;
    let mut last = Block { entries: 0..0, bytes: 0..part.position };
    let next = |(&count, &size): (&u32, &u32)| {
        let after = |it: &Range<u64>, more: u32| it.end..it.end.saturating_add(more.into());
        last = Block { entries: after(&last.entries, count), bytes: after(&last.bytes, size) };
        last.clone()
    };
    let blocks = Vec::from_iter(index.counts.iter().zip(&index.sizes).map(next));
    let is_sound = |it: &Block| !it.entries.is_empty() && is_a_section(&it.bytes);
    match index.ledger == ledger && last.bytes.end == position && blocks.iter().all(is_sound) {
        true => Ok(blocks),
        false => Err(Error::corrupt(format!("its index at byte {position} is not that ledger's"))),
    }
}

impl Block {
    pub fn decode(&self, object: ObjectId, ledger: u64, bytes: &[u8]) -> Result<Vec<Bytes>> {
        let position = self.bytes.start;
        let block: ObjectBlock = decode_section(object, position, bytes)?;
        let entries = block.first..block.first.saturating_add(block.entries.len() as u64);
        match block.ledger == ledger && entries == self.entries {
            true => Ok(block.entries),
            false => Err(Error::corrupt(format!("its block at byte {position} has other entries"))),
        }
    }
}
