//! The bytes of a journal file: a header, then records. Integers are big-endian.
//!
//! ```text
//! header  "GMGJRNL\n" | u32 version | u64 file id | u64 salt | u64 previous file's size | u32 CRC
//! record  u32 CRC | u32 body size | u8 kind | u64 ledger | u64 first | u32 count | body
//! body    count times: u32 size | entry
//! ```
//!
//! A record's CRC32C covers its file's id and its offset, as two u64, and then the rest of it. So a
//! write that lands in the wrong place, or what a deleted file left on the disk, is not intact.

use std::io;

use bytes::{Buf, BufMut, Bytes};
use geminga_proto::versioned::check_version;

use super::disk::FileId;
use crate::LedgerId;
use crate::pb::Place;

pub const FILE_HEADER_BYTES: usize = 40;
pub const RECORD_HEADER_BYTES: usize = 29;

const MAGIC: &[u8; 8] = b"GMGJRNL\n";
const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileHeader {
    pub id: FileId,
    /// Random. Marks repeat it, so that no payload can pass for one.
    pub salt: u64,
    /// Exposes a previous file that has been cut short.
    pub previous_size: u64,
}

impl FileHeader {
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        bytes.put_u32(VERSION);
        bytes.put_u64(self.id);
        bytes.put_u64(self.salt);
        bytes.put_u64(self.previous_size);
        bytes.put_u32(crc32c::crc32c(&bytes));
        bytes
    }

    /// `None` if the header is damaged; an error if it is from a newer release.
    pub fn decode(bytes: &[u8]) -> io::Result<Option<Self>> {
        let Some((checked, mut checksum)) = bytes.split_at_checked(FILE_HEADER_BYTES - 4) else {
            return Ok(None);
        };
        let Some(mut rest) = checked.strip_prefix(MAGIC) else { return Ok(None) };
        if checksum.try_get_u32() != Ok(crc32c::crc32c(checked)) {
            return Ok(None);
        }
        check_version("journal", rest.get_u32(), VERSION).map_err(io::Error::other)?;
        Ok(Some(Self { id: rest.get_u64(), salt: rest.get_u64(), previous_size: rest.get_u64() }))
    }

    /// The record which says that everything before `offset` had been synced.
    pub fn mark(&self, offset: u64) -> Record {
        Record { first: offset, ..Record::bare(Kind::Mark, self.salt) }
    }

    /// The offset of the first mark in `bytes`, which were read from `offset`.
    pub fn find_mark(&self, bytes: &[u8], offset: u64) -> Option<u64> {
        let salt = self.salt.to_be_bytes();
        (bytes.windows(RECORD_HEADER_BYTES).zip(offset..))
            .filter(|(window, _)| window[9..17] == salt)
            .find(|&(window, at)| {
                let place = Place { file: self.id, offset: at };
                Record::decode(Bytes::copy_from_slice(window), place) == Some(self.mark(at))
            })
            .map(|(_, at)| at)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Entries = 1,
    Fence = 2,
    Delete = 3,
    Mark = 4,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub kind: Kind,
    pub ledger: LedgerId,
    pub first: u64,
    pub entries: Vec<Bytes>,
}

impl Record {
    pub fn bare(kind: Kind, ledger: LedgerId) -> Self {
        Self { kind, ledger, first: 0, entries: Vec::new() }
    }

    /// The whole size that a record's header claims.
    pub fn claimed_size(header: &[u8]) -> u64 {
        RECORD_HEADER_BYTES as u64 + u64::from((&header[4..]).get_u32())
    }

    pub fn encode(&self, place: Place, out: &mut Vec<u8>) {
        let start = out.len();
        let body_size: usize = self.entries.iter().map(|entry| 4 + entry.len()).sum();
        out.reserve(RECORD_HEADER_BYTES + body_size);
        out.put_u32(0);
        out.put_u32(body_size as u32);
        out.put_u8(self.kind as u8);
        out.put_u64(self.ledger);
        out.put_u64(self.first);
        out.put_u32(self.entries.len() as u32);
        for entry in &self.entries {
            out.put_u32(entry.len() as u32);
            out.put_slice(entry);
        }
        let checksum = record_checksum(place, &out[start + 4..]);
        out[start..start + 4].copy_from_slice(&checksum.to_be_bytes());
    }

    /// `None` unless `bytes` is exactly one intact record.
    pub fn decode(mut bytes: Bytes, place: Place) -> Option<Self> {
        if bytes.len() < RECORD_HEADER_BYTES || bytes.get_u32() != record_checksum(place, &bytes) {
            return None;
        }
        let (body_size, kind) = (bytes.get_u32(), bytes.get_u8());
        let kinds = [Kind::Entries, Kind::Fence, Kind::Delete, Kind::Mark];
        let kind = kinds.into_iter().find(|&known| known as u8 == kind)?;
        let (ledger, first, count) = (bytes.get_u64(), bytes.get_u64(), bytes.get_u32());
        if body_size as usize != bytes.len() {
            return None;
        }
        let entries = (0..count)
            .map(|_| {
                let size = bytes.try_get_u32().ok()? as usize;
                (size <= bytes.len()).then(|| bytes.split_to(size))
            })
            .collect::<Option<_>>()?;
        bytes.is_empty().then_some(Self { kind, ledger, first, entries })
    }
}

pub fn record_checksum(place: Place, rest: &[u8]) -> u32 {
    let place = [place.file, place.offset].map(u64::to_be_bytes);
    crc32c::crc32c_append(crc32c::crc32c(place.as_flattened()), rest)
}
