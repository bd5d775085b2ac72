//! Reads a whole object from its bytes alone, for the fuzzer and the tests.

use std::ops::Range;

use bytes::Bytes;
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Result};

use super::ObjectId;
use super::format::{
    Block, MAGIC, TRAILER_BYTES, checksum, decode_index, decode_section, decode_trailer,
    encode_section, encode_trailer,
};
use crate::pb::object_directory::Listed;
use crate::pb::{ObjectBlock, ObjectDirectory, ObjectIndex, Part};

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
pub fn read_sections(body: &[u8]) {
    let sealed = |position| [&checksum(ObjectId(0), position, body)[..], body].concat();
    let index_size = sealed(0).len() as u32;
    let part = Part { size: 64 + u64::from(index_size), index_size, ..Default::default() };
    _ = decode_index(0, &part, &sealed(64));
    _ = Block { entries: 0..2, bytes: 0..1 }.decode(ObjectId(0), 0, &sealed(0));
    _ = decode_section::<ObjectDirectory>(ObjectId(0), 0, &sealed(0));
    _ = read_object(0, body);
}

/// A whole object, and each kind of section without its checksum.
pub fn seeds() -> Vec<Vec<u8>> {
    /// Returns the section's size.
    fn add(object: &mut Vec<u8>, content: &impl Versioned) -> u32 {
        let start = object.len();
        for bytes in encode_section(ObjectId(0), start as u64, content) {
            object.extend_from_slice(&bytes);
        }
        (object.len() - start) as u32
    }

    let mut object = MAGIC.to_vec();
    let block = ObjectBlock { ledger: 0, first: 0, entries: vec!["one".into(), "two".into()] };
    let index = |size| ObjectIndex { ledger: 0, counts: vec![2], sizes: vec![size] };
    let block_size = add(&mut object, &block);
    let index_size = add(&mut object, &index(block_size));
    let size = u64::from(block_size + index_size);
    let part = Some(Part { object: 0, position: MAGIC.len() as u64, size, index_size });
    let directory = ObjectDirectory { ledgers: vec![Listed { key: "key".into(), id: 0, part }] };
    let trailer = encode_trailer(object.len() as u64);
    add(&mut object, &directory);
    object.extend_from_slice(&trailer);
    vec![
        object,
        block.to_stored().into(),
        index(64).to_stored().into(),
        directory.to_stored().into(),
    ]
}

/// Valid inputs with a few bytes changed, added or removed.
#[cfg(test)]
pub(super) fn near(seeds: Vec<Vec<u8>>) -> impl Iterator<Item = Vec<u8>> {
    use rand::{RngExt, SeedableRng};

    let mut rng = rand::rngs::StdRng::seed_from_u64(1);
    seeds.into_iter().cycle().take(3000).map(move |mut bytes| {
        for _ in 0..rng.random_range(0..4usize) {
            let start = rng.random_range(0..=bytes.len());
            let end = bytes.len().min(start + rng.random_range(0..3usize));
            let added: [u8; 2] = rng.random();
            bytes.splice(start..end, added.into_iter().take(rng.random_range(0..3usize)));
        }
        bytes
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_objects() {
        assert_eq!(read_object(0, &seeds()[0]).unwrap()[0].1, ["one", "two"]);
        near(seeds()).for_each(|input| read_sections(&input));
    }
}
