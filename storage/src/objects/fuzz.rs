//! Reads a whole object from its bytes alone, for the fuzzer and the tests.

use std::ops::Range;

use bytes::Bytes;
use geminga_proto::{Error, Result};

use super::ObjectId;
use super::format::{TRAILER_BYTES, decode_index, decode_section, decode_trailer};
use crate::pb::ObjectDirectory;

/// Each ledger's key and entries.
pub fn read_object(object: u64, bytes: &[u8]) -> Result<Vec<(String, Vec<Bytes>)>> {
    let (object, size) = (ObjectId(object), bytes.len() as u64);
    let at = |range: Range<u64>| {
        bytes.get(range.start as usize..range.end as usize).ok_or_else(|| Error::corrupt("short"))
    };
    let range = decode_trailer(at(size.saturating_sub(TRAILER_BYTES)..size)?, size)?;
    let directory: ObjectDirectory = decode_section(object, range.start, at(range)?)?;
    let mut ledgers = Vec::new();
    for listed in directory.ledgers {
        let (part, mut entries) = (listed.part.unwrap_or_default(), Vec::new());
        for block in decode_index(listed.id, &part, at(part.index_range()?)?)? {
            entries.extend(block.decode(object, listed.id, at(block.bytes.clone())?)?);
        }
        ledgers.push((listed.key, entries));
    }
    Ok(ledgers)
}

/// Gives the input its checksum first, which a fuzzer would never find.
#[cfg(fuzzing)]
pub fn read_sections(body: &[u8]) {
    use super::format::{Block, checksum};
    let sealed = |position| [&checksum(ObjectId(0), position, body)[..], body].concat();
    let index_size = sealed(0).len() as u32;
    let part =
        crate::pb::Part { size: 64 + u64::from(index_size), index_size, ..Default::default() };
    _ = decode_index(0, &part, &sealed(64));
    _ = Block { entries: 0..2, bytes: 0..1 }.decode(ObjectId(0), 0, &sealed(0));
    _ = decode_section::<ObjectDirectory>(ObjectId(0), 0, &sealed(0));
    _ = read_object(0, body);
}
