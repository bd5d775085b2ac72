//! Holds the pages, and compresses them once there are many.
//!
//! Records of one kind differ little from topic to topic, and most belong to closed topics, which are
//! seldom read. A page is put back plain, since it is likely to change again soon. A hand goes round the
//! pages and compresses those that it meets, whenever the plain ones are over their allowance.

use std::collections::BTreeMap;
use std::ops::Bound::{self, Excluded, Included, Unbounded};

use bytes::Bytes;

/// So the metadata of a few thousand topics is never compressed.
const PLAIN_BYTES: usize = if cfg!(test) { 16 << 10 } else { 8 << 20 };
/// A larger page holds one large value, which a reader would otherwise pay to unpack each time.
const MAX_COMPRESSED_PAGE_BYTES: usize = 4 * super::PAGE_BYTES;
/// The most pages that the hand passes for each that is put back.
const REACH: usize = 64;
/// A page's place in the tree, and what the allocator adds to it and to its key.
const PAGE_OVERHEAD: usize = 128;

#[derive(Clone, Default)]
pub struct Shelf {
    /// By their first keys. None is empty.
    pages: BTreeMap<Box<[u8]>, Page>,
    /// The memory that they take.
    pub held_bytes: usize,
    /// Of the pages that could be compressed.
    plain_bytes: usize,
    /// The first key of the last page that was looked at.
    hand: Vec<u8>,
}

#[derive(Clone)]
pub struct Page {
    stored: Bytes,
    /// What it has when it is plain.
    pub size: usize,
    is_compressed: bool,
}

impl Page {
    fn plain(content: Bytes) -> Self {
        Self { size: content.len(), stored: content, is_compressed: false }
    }

    pub fn open(&self) -> Bytes {
        match self.is_compressed {
            true => lz4_flex::decompress(&self.stored, self.size).expect("it compressed it").into(),
            false => self.stored.clone(),
        }
    }

    pub fn held_bytes(&self, first_key: &[u8]) -> usize {
        PAGE_OVERHEAD + first_key.len() + self.stored.len()
    }

    fn compressible_bytes(&self) -> usize {
        if self.is_compressed || self.size > MAX_COMPRESSED_PAGE_BYTES { 0 } else { self.size }
    }

    fn compress(&mut self) {
        // A copy, since the buffer has room for the worst case.
        self.stored = Bytes::copy_from_slice(&lz4_flex::compress(&self.stored));
        self.is_compressed = true;
    }
}

impl Shelf {
    /// Each with its first key.
    pub fn pages_from(
        &self,
        start: Bound<&[u8]>,
    ) -> impl Iterator<Item = (&[u8], &Page)> + use<'_> {
        self.pages
            .range::<[u8], _>((start, Unbounded))
            .map(|(first_key, page)| (&**first_key, page))
    }

    /// The last page that starts at or before `key`.
    pub fn page_at(&self, key: &[u8]) -> Option<(&[u8], &Page)> {
        let found = self.pages.range::<[u8], _>((Unbounded, Included(key))).next_back();
        found.map(|(first_key, page)| (&**first_key, page))
    }

    /// Gives that page the content that `edit` returns. Returns whether there was any.
    pub fn replace_at(
        &mut self,
        key: &[u8],
        edit: impl FnOnce(&[u8], &Page) -> Option<Bytes>,
    ) -> bool {
        if self.plain_bytes > PLAIN_BYTES {
            self.move_hand();
        }
        let found = self.pages.range_mut::<[u8], _>((Unbounded, Included(key))).next_back();
        let Some((first_key, page)) = found else { return false };
        let Some(content) = edit(first_key, page) else { return false };
        let old = std::mem::replace(page, Page::plain(content));
        self.plain_bytes = self.plain_bytes + page.compressible_bytes() - old.compressible_bytes();
        self.held_bytes = self.held_bytes + page.stored.len() - old.stored.len();
        true
    }

    pub fn remove(&mut self, first_key: &[u8]) {
        if let Some(page) = self.pages.remove(first_key) {
            self.plain_bytes -= page.compressible_bytes();
            self.held_bytes -= page.held_bytes(first_key);
        }
    }

    /// No page may have that first key yet.
    pub fn insert(&mut self, first_key: Box<[u8]>, content: Bytes) {
        if self.plain_bytes > PLAIN_BYTES {
            self.move_hand();
        }
        let page = Page::plain(content);
        self.plain_bytes += page.compressible_bytes();
        self.held_bytes += page.held_bytes(&first_key);
        self.pages.insert(first_key, page);
    }

    fn move_hand(&mut self) {
        let ahead = self.pages.range_mut::<[u8], _>((Excluded(&self.hand[..]), Unbounded));
        let mut last: &[u8] = &[];
        for (first_key, page) in ahead.take(REACH) {
            last = first_key;
            if page.compressible_bytes() > 0 {
                page.compress();
                self.held_bytes = self.held_bytes + page.stored.len() - page.size;
                self.plain_bytes -= page.size;
                if self.plain_bytes <= PLAIN_BYTES {
                    break;
                }
            }
        }
        // At the end nothing is ahead, and it starts again.
        last.clone_into(&mut self.hand);
    }
}
