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

use std::ops::Range;

use bytes::Bytes;
use prost::encoding::{decode_varint, encode_varint};

use crate::{Record, Stat};

const NO_STAT: Stat = Stat { version: 0, created: 0, ctime: 0, mtime: 0 };

/// Goes through a page, and is at no record until [`Self::advance`].
pub struct Cursor {
    page: Bytes,
    /// Where the record is in the page. Its value comes last.
    packed: Range<usize>,
    value_size: usize,
    key: Vec<u8>,
    pub stat: Stat,
}

impl Cursor {
    pub fn new(first_key: &[u8], page: Bytes) -> Self {
        Self { page, packed: 0..0, value_size: 0, key: first_key.to_vec(), stat: NO_STAT }
    }

    /// At the last record before `key`, which must come after the page's first. Its own key is cut to
    /// what it has in common with `key`, which is enough for the next one's.
    pub fn before(key: &[u8], first_key: &[u8], page: Bytes) -> Self {
        let mut cursor = Self::new(&[], page);
        cursor.skip();
        let mut matched = common_length(first_key, key);
        while let rest @ [_, ..] = &mut &cursor.page[cursor.packed.end..] {
            // One that shares more with its neighbour differs from `key` as that does.
            let shared = number(rest) as usize;
            if shared <= matched {
                let (suffix, wanted) = (sized(rest), &key[shared..]);
                let more = common_length(suffix, wanted);
                if suffix.get(more) >= wanted.get(more) {
                    break;
                }
                matched = shared + more;
            }
            cursor.skip();
        }
        cursor.key = Vec::with_capacity(2 * key.len());
        cursor.key.extend_from_slice(&key[..matched]);
        cursor
    }

    /// Returns false at the end.
    pub fn advance(&mut self) -> bool {
        let rest = &mut &self.page[self.packed.end..];
        if rest.is_empty() {
            return false;
        }
        self.key.truncate(number(rest) as usize);
        self.key.extend_from_slice(sized(rest));
        self.skip();
        true
    }

    /// Moves to the next record, but leaves the key as it is.
    #[inline]
    fn skip(&mut self) {
        let rest = &mut &self.page[self.packed.end..];
        _ = (number(rest), sized(rest));
        let version = near(rest, self.stat.version);
        let created = near(rest, version);
        let mtime = near(rest, self.stat.mtime);
        self.stat = Stat { version, created, mtime, ctime: near(rest, mtime) };
        self.value_size = sized(rest).len();
        self.packed = self.packed.end..self.page.len() - rest.len();
    }

    pub fn key(&self) -> &[u8] {
        &self.key
    }

    pub fn value(&self) -> &[u8] {
        &self.page[self.packed.end - self.value_size..self.packed.end]
    }

    pub fn record(&self) -> Record {
        // A small value is copied, or whoever keeps it would keep the whole page.
        let value = match self.value_size < self.page.len() / 2 {
            true => Bytes::copy_from_slice(self.value()),
            false => self.page.slice_ref(self.value()),
        };
        Record { value, stat: self.stat }
    }
}

fn common_length(first: &[u8], second: &[u8]) -> usize {
    first.iter().zip(second).take_while(|(first, second)| first == second).count()
}

/// A search reads hundreds, and most have one byte or two.
#[inline(always)]
fn number(rest: &mut &[u8]) -> u64 {
    let (number, after) = match *rest {
        [low @ ..0x80, after @ ..] => (u64::from(*low), after),
        [low, high @ ..0x80, after @ ..] => (u64::from(low & 0x7f) | u64::from(*high) << 7, after),
        long => long_number(long),
    };
    *rest = after;
    number
}

#[inline(never)]
fn long_number(mut rest: &[u8]) -> (u64, &[u8]) {
    (decode_varint(&mut rest).expect("a writer packed it"), rest)
}

#[inline]
fn near(rest: &mut &[u8], base: u64) -> u64 {
    let zigzag = number(rest);
    base.wrapping_add((zigzag >> 1) ^ (zigzag & 1).wrapping_neg())
}

#[inline]
fn sized<'a>(rest: &mut &'a [u8]) -> &'a [u8] {
    let size = number(rest) as usize;
    rest.split_off(..size).expect("a writer packed it")
}

/// The page with the key's record stored or removed. Only the next record is packed anew.
pub fn edit(mut before: Cursor, key: &[u8], record: Option<&Record>) -> Bytes {
    let mut page = Vec::with_capacity(before.page.len() + 2 * key.len());
    page.extend_from_slice(&before.page[..before.packed.end]);
    let (last_key, last_stat) = (before.key.clone(), before.stat);
    let mut writer = Writer { page, last_key, last_stat, full_at: usize::MAX, ..Writer::new(0) };
    record.into_iter().for_each(|new| writer.push(key, new.stat, &new.value));
    let next = &mut before;
    if next.advance() && (next.key() != key || next.advance()) {
        writer.push(next.key(), next.stat, next.value());
        writer.page.extend_from_slice(&next.page[next.packed.end..]);
    }
    Bytes::copy_from_slice(&writer.page)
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
        Self {
            full_at,
            pages: Vec::new(),
            first_key: Vec::new(),
            page: Vec::with_capacity(full_at),
            last_key: Vec::new(),
            last_stat: NO_STAT,
        }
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
        let shared = common_length(&self.last_key, key);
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
        if !self.has_room_for(old.value()) {
            return self.push(old.key(), old.stat, old.value());
        }
        self.page.extend_from_slice(&old.page[old.packed.clone()]);
        self.last_key.clone_from(&old.key);
        self.last_stat = old.stat;
    }

    /// A large value gets a page of its own, so that its neighbours' changes do not copy it.
    fn has_room_for(&self, value: &[u8]) -> bool {
        self.page.len() < self.full_at && value.len() < self.full_at
    }

    /// Those that it has ended so far.
    pub fn take_pages(&mut self) -> Vec<(Box<[u8]>, Bytes)> {
        std::mem::take(&mut self.pages)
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
