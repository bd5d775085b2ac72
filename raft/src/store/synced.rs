//! A note of how far the store had been synced, which tells a torn tail from damage.
//!
//! RocksDB's recovery stops at the first bad record of its log, wherever that is. That is right
//! for writes that a power loss cut short, but would silently drop votes after a flipped bit.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// Holds a position, such as RocksDB's sequence number, and its CRC32C. It is never synced itself:
/// an older note, or none, only claims less.
pub struct SyncedNote {
    file: File,
    sequence: u64,
}

impl SyncedNote {
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut options = File::options();
        let file = options.read(true).write(true).create(true).open(path)?;
        let (mut sequence, mut checksum) = ([0; 8], [0; 4]);
        let is_intact = file.read_exact_at(&mut sequence, 0).is_ok()
            && file.read_exact_at(&mut checksum, 8).is_ok()
            && crc32c::crc32c(&sequence).to_be_bytes() == checksum;
        Ok(Self { file, sequence: if is_intact { u64::from_be_bytes(sequence) } else { 0 } })
    }

    pub fn position(&self) -> u64 {
        self.sequence
    }

    pub(super) fn check(&self, recovered: u64) -> io::Result<()> {
        if recovered >= self.sequence {
            return Ok(());
        }
        let message =
            format!("synced data is damaged: {recovered} of {} writes are readable", self.sequence);
        Err(io::Error::new(io::ErrorKind::InvalidData, message))
    }

    pub fn advance(&mut self, sequence: u64) -> io::Result<()> {
        self.sequence = sequence;
        let sequence = sequence.to_be_bytes();
        let note = [&sequence[..], &crc32c::crc32c(&sequence).to_be_bytes()].concat();
        match self.file.write_all_at(&note, 0) {
            // The older note stands.
            Err(error) if error.kind() == io::ErrorKind::StorageFull => Ok(()),
            written => written,
        }
    }
}
