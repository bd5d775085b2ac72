//! Every record in memory, in the order of the keys, packed into small pages.
//!
//! Neighbours have most of their keys and times in common, so a record takes little more than its
//! value. A change writes its page anew.

mod page;
mod shelf;

use std::fmt;
use std::io;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use crate::{Record, Stat};
use page::{Cursor, Writer};
use shelf::{Page, Shelf};

/// A page is split beyond this. Larger ones would save memory, and slow every read.
const PAGE_BYTES: usize = 2 << 10;
/// One that has shrunk below this is joined with the next.
const SMALL_PAGE_BYTES: usize = PAGE_BYTES / 4;

#[derive(Clone, Default)]
pub struct Records(Shelf);

impl Records {
    pub fn held_bytes(&self) -> usize {
        self.0.held_bytes
    }

    pub fn get(&self, key: &str) -> Option<Record> {
        let (first_key, page) = self.0.page_at(key.as_bytes())?;
        let mut cursor = seek(key.as_bytes(), first_key, page);
        (cursor.advance() && cursor.key() == key.as_bytes()).then(|| cursor.record())
    }

    /// The keys that start with `prefix` and sort after `after`.
    pub fn range<'a>(
        &'a self,
        prefix: &'a str,
        after: &'a str,
    ) -> impl Iterator<Item = (Arc<str>, Record)> {
        let records = self.all_from(prefix.max(after)).skip_while(move |(key, _)| **key == *after);
        records.take_while(move |(key, _)| key.starts_with(prefix))
    }

    /// The keys from `least` on.
    pub fn all_from<'a>(&'a self, least: &'a str) -> impl Iterator<Item = (Arc<str>, Record)> {
        let start =
            self.0.page_at(least.as_bytes()).map_or(Unbounded, |(first, _)| Included(first));
        let mut pages = self.0.pages_from(start);
        let mut cursor: Option<Cursor> = None;
        std::iter::from_fn(move || {
            loop {
                if !cursor.as_mut().is_some_and(Cursor::advance) {
                    let (first_key, page) = pages.next()?;
                    cursor = Some(seek(least.as_bytes(), first_key, page));
                } else if let Some(at) = &cursor {
                    let key = str::from_utf8(at.key()).expect("it came as text");
                    return Some((key.into(), at.record()));
                }
            }
        })
    }

    /// Stores the key's record, or with `None` removes it.
    pub fn set(&mut self, key: &str, record: Option<&Record>) {
        let key = key.as_bytes();
        let edit = |first_key: &[u8], page: &Page| {
            let size = page.size + record.map_or(0, |it| it.value.len());
            let keeps_its_bounds =
                first_key < key && page.size >= SMALL_PAGE_BYTES && size <= PAGE_BYTES;
            keeps_its_bounds.then(|| page::edit(seek(key, first_key, page), key, record))
        };
        if !self.0.replace_at(key, edit) {
            self.repack(key, record);
        }
    }

    /// The same, for a change that may split a page, join two, or give one another first key.
    fn repack(&mut self, key: &[u8], record: Option<&Record>) {
        let own = self.0.page_at(key).or_else(|| self.0.pages_from(Unbounded).next());
        let is_small = |(_, page): &(&[u8], &Page)| page.size < SMALL_PAGE_BYTES;
        let next =
            own.filter(is_small).and_then(|(first, _)| self.0.pages_from(Excluded(first)).next());
        let replaced = [own, next.filter(|(_, page)| page.size <= PAGE_BYTES)];

        let old_bytes: usize = replaced.iter().flatten().map(|(_, page)| page.size).sum();
        // In halves, or each further change would split off another sliver.
        let is_splitting = old_bytes + record.map_or(0, |it| it.value.len()) > PAGE_BYTES;
        let mut writer =
            Writer::new(if is_splitting { PAGE_BYTES * 5 / 8 } else { 2 * PAGE_BYTES });
        let mut new = record;
        for (first_key, page) in replaced.into_iter().flatten() {
            let (mut old, mut is_in_step) = (Cursor::new(first_key, page.open()), false);
            while old.advance() {
                if let Some(new) = new.take_if(|_| key <= old.key()) {
                    writer.push(key, new.stat, &new.value);
                    is_in_step = false;
                }
                let is_kept = old.key() != key;
                match (is_kept, is_in_step) {
                    (true, true) => writer.carry_over(&old),
                    (true, false) => writer.push(old.key(), old.stat, old.value()),
                    (false, _) => {}
                }
                is_in_step = is_kept;
            }
        }
        if let Some(new) = new {
            writer.push(key, new.stat, &new.value);
        }
        let first_keys = replaced.map(|page| page.map(|(first_key, _)| first_key.to_vec()));
        for first_key in first_keys.iter().flatten() {
            self.0.remove(first_key);
        }
        writer.finish().into_iter().for_each(|(first_key, page)| self.0.insert(first_key, page));
    }
}

/// Its next record is the page's first from `key` on.
fn seek(key: &[u8], first_key: &[u8], page: &Page) -> Cursor {
    match first_key < key {
        true => Cursor::before(key, first_key, page.open()),
        false => Cursor::new(first_key, page.open()),
    }
}

/// Where the pages divide makes no difference.
impl PartialEq for Records {
    fn eq(&self, other: &Self) -> bool {
        self.range("", "").eq(other.range("", ""))
    }
}

impl fmt::Debug for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.range("", "")).finish()
    }
}

/// Packs records that come in order, each once.
pub struct Loader {
    writer: Writer,
    shelf: Shelf,
}

impl Default for Loader {
    fn default() -> Self {
        Self { writer: Writer::new(PAGE_BYTES * 7 / 8), shelf: Shelf::default() }
    }
}

impl Loader {
    pub fn push(&mut self, key: &str, stat: Stat, value: &[u8]) -> io::Result<()> {
        if !self.writer.can_take(key.as_bytes()) {
            let message = format!("the metadata's key {key:?} is out of order");
            return Err(io::Error::new(io::ErrorKind::InvalidData, message));
        }
        self.writer.push(key.as_bytes(), stat, value);
        self.writer
            .take_pages()
            .into_iter()
            .for_each(|(first, page)| self.shelf.insert(first, page));
        Ok(())
    }

    pub fn finish(mut self) -> Records {
        self.writer.finish().into_iter().for_each(|(first, page)| self.shelf.insert(first, page));
        Records(self.shelf)
    }
}

#[cfg(test)]
mod tests;
