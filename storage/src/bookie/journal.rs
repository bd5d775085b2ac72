//! The append-only files that all ledgers share, and their replay after a stop.
//!
//! A mark follows each sync, and the last file may end in zeros. What replay does with a record
//! that is not intact:
//!
//! | where it is                                | meaning                 | action           |
//! |--------------------------------------------|-------------------------|------------------|
//! | in the last file, past all marks and notes | never synced: torn tail | drop from there  |
//! | anywhere else                              | synced data is damaged  | fail, or salvage |

use std::io;
use std::sync::Arc;

use super::direct::PAGE_BYTES;
use super::disk::{Disk, DiskFile, FileId};
use super::format::{FILE_HEADER_BYTES, FileHeader, Kind, RECORD_HEADER_BYTES, Record};
use crate::pb::Place;

const FIRST_RECORD: u64 = FILE_HEADER_BYTES as u64;
const SEARCH_BLOCK_BYTES: u64 = 4 << 20;
/// After this many small writes in a row, zeros are written ahead. Syncing over them changes none
/// of the file's metadata, and so is quicker. Larger writes would lose more by being made twice.
const TRICKLE_WRITES: u32 = 32;
const SMALL_WRITE_BYTES: usize = 4096;
static PADDING: [u8; 128 << 10] = [0; _];
/// Small writes leave the page cache together, once they fill a stretch of this size.
const UNCACHED_BYTES: u64 = 256 << 10;
/// A write of this size leaves it by itself.
const UNCACHED_AT_ONCE_BYTES: u64 = 64 << 10;

/// Makes the salt for a new file.
pub type Salts = Box<dyn FnMut() -> u64 + Send>;

/// The end of the journal, where records are added.
pub struct Journal {
    disk: Arc<dyn Disk>,
    salts: Salts,
    header: FileHeader,
    file: Box<dyn DiskFile>,
    size: u64,
    /// The file's length, if it ends in zeros.
    padded_size: u64,
    small_writes: u32,
}

impl Journal {
    fn new(
        disk: Arc<dyn Disk>,
        salts: Salts,
        header: FileHeader,
        file: Box<dyn DiskFile>,
        size: u64,
    ) -> Self {
        Self { disk, salts, header, file, size, padded_size: 0, small_writes: 0 }
    }

    /// Hands `visit` each record from `checkpoint` on, with its place and size, and leaves all of
    /// them durable. Until this returns, a visited record may not be.
    pub fn replay(
        disk: Arc<dyn Disk>,
        mut salts: Salts,
        checkpoint: Option<Place>,
        mut visit: impl FnMut(&Record, Place, u32) -> io::Result<()>,
    ) -> io::Result<Self> {
        let start = checkpoint.unwrap_or(Place { file: 1, offset: FIRST_RECORD });
        let mut last = disk.list()?.last().copied().unwrap_or(0);
        let noted = disk.noted_end();
        // A crash while a file was being created leaves at most a header, and nothing rests on it.
        if last > checkpoint.map_or(0, |place| place.file).max(noted.file)
            && disk.open(last)?.size()? <= FIRST_RECORD
        {
            disk.remove(last)?;
            last -= 1;
        }
        if last == 0 && checkpoint.is_none() && noted.file == 0 {
            let header = FileHeader { id: 1, salt: salts(), previous_size: 0 };
            let file = create(&*disk, header)?;
            return Ok(Self::new(disk, salts, header, file, FIRST_RECORD));
        }

        let mut scan = Scan::open(&*disk, start)?;
        loop {
            let mut unmarked_from = scan.offset;
            while let Some((record, place, size)) = scan.next()? {
                match record.kind {
                    Kind::Mark => unmarked_from = place.offset,
                    _ => visit(&record, place, size)?,
                }
            }
            if scan.header.id >= last {
                if (scan.header.id, scan.offset) < (noted.file, noted.offset) {
                    return Err(damage(&*disk, scan.place()));
                }
                let size = scan.settle_tail(&*disk, unmarked_from)?;
                let mut journal = Self::new(disk, salts, scan.header, scan.file, size);
                return journal.append_synced(&[], 0).map(|_| journal);
            }
            let next =
                Scan::open(&*disk, Place { file: scan.header.id + 1, offset: FIRST_RECORD })?;
            if scan.offset != next.header.previous_size {
                return Err(damage(&*disk, scan.place()));
            }
            scan = next;
        }
    }

    /// Like [`Self::replay`], but skips whatever is damaged or missing, and goes on in a new file.
    /// Nobody can tell which entries and fences have been lost.
    pub fn salvage(
        disk: Arc<dyn Disk>,
        mut salts: Salts,
        checkpoint: Option<Place>,
        mut visit: impl FnMut(&Record, Place, u32) -> io::Result<()>,
    ) -> io::Result<Self> {
        let (start, files) = (checkpoint.unwrap_or_default(), disk.list()?);
        for &file in files.iter().filter(|&&file| file >= start.file) {
            let offset = if file == start.file { start.offset } else { FIRST_RECORD };
            let mut scan = match Scan::open(&*disk, Place { file, offset }) {
                Err(error) if error.kind() == io::ErrorKind::InvalidData => continue,
                scan => scan?,
            };
            scan.file.sync()?;
            loop {
                match up_to_damage(scan.next())? {
                    Some((record, ..)) if record.kind == Kind::Mark => {}
                    Some((record, place, size)) => visit(&record, place, size)?,
                    None => match up_to_damage(scan.next_mark())? {
                        Some(mark) => scan.offset = mark,
                        None => break,
                    },
                }
            }
        }
        let id = files.into_iter().fold(start.file.max(disk.noted_end().file), u64::max) + 1;
        let header = FileHeader { id, salt: salts(), previous_size: 0 };
        let file = create(&*disk, header)?;
        Ok(Self::new(disk, salts, header, file, FIRST_RECORD))
    }

    /// Where the next record goes.
    pub fn end(&self) -> Place {
        Place { file: self.header.id, offset: self.size }
    }

    /// The end of what is synced, which is in front of the last mark.
    pub fn synced_end(&self) -> Place {
        let offset = FIRST_RECORD.max(self.size - RECORD_HEADER_BYTES as u64);
        Place { file: self.header.id, offset }
    }

    /// Adds encoded records and syncs them. Returns false, having added none, if the disk has no
    /// space for them. After an error the journal must not be used again.
    ///
    /// Those from `uncached_at` on are to leave the page cache.
    pub fn append_synced(&mut self, records: &[u8], uncached_at: usize) -> io::Result<bool> {
        let mut append = || {
            match self.write_apart(records, uncached_at) {
                // Whole records may have got there, and a replay must not find them behind others.
                Err(error) if error.kind() == io::ErrorKind::StorageFull => {
                    return self.cut_tail().map(|()| false);
                }
                written => written?,
            }
            let end = self.size + records.len() as u64;
            let is_small = records.len() <= SMALL_WRITE_BYTES;
            self.small_writes = if is_small { self.small_writes.saturating_add(1) } else { 0 };
            if self.small_writes > TRICKLE_WRITES
                && end + RECORD_HEADER_BYTES as u64 > self.padded_size
            {
                match self.file.try_write(end, &PADDING) {
                    Ok(()) => self.padded_size = end + PADDING.len() as u64,
                    // The records did fit.
                    Err(error) if error.kind() == io::ErrorKind::StorageFull => {
                        self.small_writes = 0
                    }
                    Err(error) => return Err(error),
                }
            }
            self.file.sync()?;
            self.size = end;
            let place = Place { file: self.header.id, offset: end };
            self.disk.note_synced(place)?;
            let mut mark = Vec::with_capacity(RECORD_HEADER_BYTES);
            self.header.mark(end).encode(place, &mut mark);
            self.file.write(self.size, &mark)?;
            self.size += mark.len() as u64;
            Ok(true)
        };
        append().map_err(|error| in_file(&*self.disk, self.header.id, error))
    }

    /// Linux caches one write in a few large pieces, and drops only whole ones.
    fn write_apart(&self, records: &[u8], uncached_at: usize) -> io::Result<()> {
        let (cached, uncached) = records.split_at(uncached_at);
        if (uncached.len() as u64) < UNCACHED_AT_ONCE_BYTES {
            return self.file.try_write(self.size, records);
        }
        self.file.try_write(self.size, cached)?;
        self.file.try_write_uncached(self.size + cached.len() as u64, uncached)
    }

    /// Lets the page cache drop the current file from `offset` on. It has already been told of
    /// what lies before `told`.
    pub fn uncache(&self, offset: u64, told: u64) {
        let stretch_end = self.size - self.size % UNCACHED_BYTES;
        if self.size >= offset.max(told) + UNCACHED_AT_ONCE_BYTES {
            // The last page stays, or the next write would have to read it.
            self.file.uncache(offset..self.size - self.size % PAGE_BYTES);
        } else if stretch_end > told && stretch_end >= offset + UNCACHED_BYTES {
            self.file.uncache(offset..stretch_end);
        }
    }

    /// Ends the current file and starts the next.
    pub fn roll(&mut self) -> io::Result<()> {
        self.cut_tail().map_err(|error| in_file(&*self.disk, self.header.id, error))?;
        self.header =
            FileHeader { id: self.header.id + 1, salt: (self.salts)(), previous_size: self.size };
        self.file = create(&*self.disk, self.header)?;
        self.size = FIRST_RECORD;
        Ok(())
    }

    /// Durably drops whatever follows the last record.
    fn cut_tail(&mut self) -> io::Result<()> {
        self.padded_size = 0;
        self.file.truncate(self.size).and_then(|()| self.file.sync())
    }
}

fn create(disk: &dyn Disk, header: FileHeader) -> io::Result<Box<dyn DiskFile>> {
    let create = || {
        let file = disk.create(header.id)?;
        file.write(0, &header.encode())?;
        file.sync().map(|()| file)
    };
    create().map_err(|error| in_file(disk, header.id, error))
}

/// Reads one file's records in order.
pub struct Scan {
    header: FileHeader,
    file: Box<dyn DiskFile>,
    size: u64,
    offset: u64,
}

impl Scan {
    pub fn from_start(disk: &dyn Disk, file: FileId) -> io::Result<Self> {
        Self::open(disk, Place { file, offset: FIRST_RECORD })
    }

    fn open(disk: &dyn Disk, from: Place) -> io::Result<Self> {
        let named = |error| in_file(disk, from.file, error);
        let file = disk.open(from.file).map_err(named)?;
        let size = file.size()?;
        if size < from.offset {
            return Err(damage(disk, Place { offset: size, ..from }));
        }
        let header = FileHeader::decode(&file.read(0, FILE_HEADER_BYTES)?).map_err(named)?;
        match header.filter(|header| header.id == from.file) {
            Some(header) => Ok(Self { header, file, size, offset: from.offset }),
            None => Err(damage(disk, Place { offset: 0, ..from })),
        }
    }

    /// The next record, its place and its size. `None` at the end, or at a record that is not
    /// intact; [`Self::is_at_end`] tells which.
    pub fn next(&mut self) -> io::Result<Option<(Record, Place, u32)>> {
        let left = self.size - self.offset;
        if left < RECORD_HEADER_BYTES as u64 {
            return Ok(None);
        }
        let size = Record::claimed_size(&self.file.read(self.offset, RECORD_HEADER_BYTES)?);
        if size > left {
            return Ok(None);
        }
        let place = self.place();
        let record = Record::decode(self.file.read(self.offset, size as usize)?.into(), place);
        Ok(record.map(|record| {
            self.offset += size;
            (record, place, size as u32)
        }))
    }

    pub fn is_at_end(&self) -> bool {
        self.offset == self.size
    }

    pub fn place(&self) -> Place {
        Place { file: self.header.id, offset: self.offset }
    }

    fn next_mark(&self) -> io::Result<Option<u64>> {
        for block in (self.offset..self.size).step_by(SEARCH_BLOCK_BYTES as usize) {
            let size = (self.size - block).min(SEARCH_BLOCK_BYTES + RECORD_HEADER_BYTES as u64);
            if let Some(mark) = self.header.find_mark(&self.file.read(block, size as usize)?, block)
            {
                return Ok(Some(mark));
            }
        }
        Ok(None)
    }

    /// Drops a torn tail, and returns the size that is left.
    fn settle_tail(&self, disk: &dyn Disk, unmarked_from: u64) -> io::Result<u64> {
        if self.next_mark()?.is_some() {
            return Err(damage(disk, self.place()));
        }
        if !self.is_at_end() {
            let (file, bytes) = (disk.name(self.header.id), self.size - self.offset);
            let is_padding = bytes <= PADDING.len() as u64
                && self
                    .file
                    .read(self.offset, bytes as usize)
                    .is_ok_and(|tail| PADDING.starts_with(&tail));
            if !is_padding {
                tracing::warn!(file, bytes, "dropping a torn tail that was never synced");
            }
            self.file.truncate(self.offset)?;
        }
        // After a failed sync, Linux may serve pages that it will never write. Writing them
        // again makes the next sync mean what it says.
        let unmarked = self.file.read(unmarked_from, (self.offset - unmarked_from) as usize)?;
        self.file.write(unmarked_from, &unmarked)?;
        Ok(self.offset)
    }
}

/// Takes what cannot be read for the end.
pub fn up_to_damage<T>(next: io::Result<Option<T>>) -> io::Result<Option<T>> {
    match next {
        Err(error) if error.kind() == io::ErrorKind::InvalidData => Ok(None),
        next => next,
    }
}

pub fn damage(disk: &dyn Disk, place: Place) -> io::Error {
    let message = format!("synced data is damaged at byte {}", place.offset);
    in_file(disk, place.file, io::Error::new(io::ErrorKind::InvalidData, message))
}

fn in_file(disk: &dyn Disk, file: FileId, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", disk.name(file)))
}
