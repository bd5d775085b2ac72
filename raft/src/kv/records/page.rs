//! A run of records in one allocation, each packed against the one before it.
//!
//! ```text
//! record  shared | suffix size | suffix | version | created | mtime | ctime | value size | value
//! ```
//!
//! Every number is a varint. A key is the first `shared` bytes of the previous key, and its suffix.
//! A page's first key is kept beside it, and stands in for the previous one. The rest of a [`Stat`]
//! is given by its distance from `version` or `mtime`, and those two by their distance from the
//! previous record's. Pages never leave the process.

use bytes::Bytes;
use prost::encoding::{decode_varint, encode_varint};

use crate::{Record, Stat};

const NO_STAT: Stat = Stat { version: 0, created: 0, ctime: 0, mtime: 0 };

/// Goes through a page, and is at no record until [`Self::advance`].
pub struct Cursor<'a> {
    page: &'a Bytes,
    rest: &'a [u8],
    /// The record as the page has it.
    packed: &'a [u8],
    key: Vec<u8>,
    pub stat: Stat,
    pub value: &'a [u8],
}

impl<'a> Cursor<'a> {
    pub fn new(first_key: &[u8], page: &'a Bytes) -> Self {
        Self { page, rest: page, packed: &[], key: first_key.to_vec(), stat: NO_STAT, value: &[] }
    }

    /// Returns false at the end.
    pub fn advance(&mut self) -> bool {
        if self.rest.is_empty() {
            return false;
        }
        let start = self.rest;
        let shared = self.number() as usize;
        let suffix = self.sized();
        self.key.truncate(shared);
        self.key.extend_from_slice(suffix);
        let version = self.near(self.stat.version);
        let created = self.near(version);
        let mtime = self.near(self.stat.mtime);
        self.stat = Stat { version, created, mtime, ctime: self.near(mtime) };
        self.value = self.sized();
        self.packed = &start[..start.len() - self.rest.len()];
        true
    }

    pub fn key(&self) -> &[u8] {
        &self.key
    }

    pub fn record(&self) -> Record {
        // A small value is copied, or whoever keeps it would keep the whole page.
        let value = match self.value.len() < self.page.len() / 2 {
            true => Bytes::copy_from_slice(self.value),
            false => self.page.slice_ref(self.value),
        };
        Record { value, stat: self.stat }
    }

    fn number(&mut self) -> u64 {
        decode_varint(&mut self.rest).expect("a writer packed it")
    }

    fn near(&mut self, base: u64) -> u64 {
        let zigzag = self.number();
        base.wrapping_add((zigzag >> 1) ^ (zigzag & 1).wrapping_neg())
    }

    fn sized(&mut self) -> &'a [u8] {
        let size = self.number() as usize;
        self.rest.split_off(..size).expect("a writer packed it")
    }
}

/// Packs records, which must come in order, into pages.
pub struct Writer {
    /// A page takes no more once it has this many bytes.
    full_at: usize,
    pages: Vec<(Box<[u8]>, Bytes)>,
    first_key: Vec<u8>,
    page: Vec<u8>,
    last_key: Vec<u8>,
    last_stat: Stat,
}

impl Writer {
    pub fn new(full_at: usize) -> Self {
        let (pages, first_key, last_key) = Default::default();
        let page = Vec::with_capacity(full_at);
        Self { full_at, pages, first_key, page, last_key, last_stat: NO_STAT }
    }

    /// Whether `key` may come next.
    pub fn can_take(&self, key: &[u8]) -> bool {
        self.page.is_empty() || *self.last_key < *key
    }

    pub fn push(&mut self, key: &[u8], stat: Stat, value: &[u8]) {
        if !self.has_room_for(value) {
            self.end_page();
        }
        if self.page.is_empty() {
            key.clone_into(&mut self.first_key);
            key.clone_into(&mut self.last_key);
            self.last_stat = NO_STAT;
        }
        let shared = self.last_key.iter().zip(key).take_while(|(old, new)| old == new).count();
        encode_varint(shared as u64, &mut self.page);
        self.sized(&key[shared..]);
        self.near(self.last_stat.version, stat.version);
        self.near(stat.version, stat.created);
        self.near(self.last_stat.mtime, stat.mtime);
        self.near(stat.mtime, stat.ctime);
        self.sized(value);
        key.clone_into(&mut self.last_key);
        self.last_stat = stat;
    }

    /// As [`Self::push`], but quicker. The last record must be the one before it in its old page.
    pub fn carry_over(&mut self, old: &Cursor) {
        if !self.has_room_for(old.value) {
            return self.push(old.key(), old.stat, old.value);
        }
        self.page.extend_from_slice(old.packed);
        self.last_key.clone_from(&old.key);
        self.last_stat = old.stat;
    }

    /// A large value gets a page of its own, so that its neighbours' changes do not copy it.
    fn has_room_for(&self, value: &[u8]) -> bool {
        self.page.len() < self.full_at && value.len() < self.full_at
    }

    /// Each with its first key.
    pub fn finish(mut self) -> Vec<(Box<[u8]>, Bytes)> {
        self.end_page();
        self.pages
    }

    fn end_page(&mut self) {
        if !self.page.is_empty() {
            self.pages.push((self.first_key[..].into(), Bytes::copy_from_slice(&self.page)));
            self.page.clear();
        }
    }

    fn near(&mut self, base: u64, number: u64) {
        let distance = number.wrapping_sub(base) as i64;
        encode_varint(((distance << 1) ^ (distance >> 63)) as u64, &mut self.page);
    }

    fn sized(&mut self, bytes: &[u8]) {
        encode_varint(bytes.len() as u64, &mut self.page);
        self.page.extend_from_slice(bytes);
    }
}
