//! Damage to a node's files, and power loss by the notes that the disk shim keeps.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

/// Cargo builds the shim in `deps`, beside the tests. Copied binaries have it beside them too.
pub fn shim_path() -> PathBuf {
    let exe = std::env::current_exe().unwrap();
    let places = ["deps/libgeminga_disk_shim.so", "libgeminga_disk_shim.so"];
    (places.into_iter().map(|place| exe.with_file_name(place)).find(|path| path.exists()))
        .unwrap_or_else(|| panic!("there is no libgeminga_disk_shim.so beside {}", exe.display()))
}

/// Every file in the tree, sorted.
pub fn files_under(dir: &Path) -> Vec<PathBuf> {
    let mut children: Vec<_> =
        fs::read_dir(dir).unwrap().map(|child| child.unwrap().path()).collect();
    children.sort();
    children
        .into_iter()
        .flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] })
        .collect()
}

/// The size of the tree's files. One that a running node removes meanwhile counts for nothing.
pub fn bytes_under(dir: &Path) -> u64 {
    files_under(dir).iter().filter_map(|file| Some(file.metadata().ok()?.len())).sum()
}

/// Its size, less the zeros that pad a journal.
pub fn used_size(path: &Path) -> io::Result<u64> {
    if path.extension().is_none_or(|it| it != "journal") {
        return Ok(path.metadata()?.len());
    }
    Ok(fs::read(path)?.iter().rposition(|&byte| byte != 0).map_or(0, |last| last as u64 + 1))
}

/// `place` picks the byte, given the file's used size.
pub fn flip_a_bit(path: &Path, place: impl FnOnce(u64) -> u64, bit: u8) {
    let file = File::options().read(true).write(true).open(path).unwrap();
    let (mut byte, place) = ([0], place(used_size(path).unwrap()));
    file.read_exact_at(&mut byte, place).unwrap();
    file.write_all_at(&[byte[0] ^ (1 << bit)], place).unwrap();
}

/// Takes each file back to its last sync, and removes data files whose names were never synced.
/// Returns the bytes lost.
pub fn drop_unsynced(data_dir: &Path, notes: &Path) -> u64 {
    let mut lost = 0;
    for path in files_under(data_dir) {
        let file = fs::metadata(&path).unwrap();
        let birth = file.created().unwrap().duration_since(UNIX_EPOCH).unwrap().as_nanos();
        let note = |kind: &str| fs::read(notes.join(format!("{}-{birth}.{kind}", file.ino()))).ok();
        // The others get their names by a rename, whose loss would bring back the old file.
        let is_data =
            path.extension().is_some_and(|it| it == "journal" || it == "log" || it == "sst");
        if is_data && note("named").is_none() {
            lost += file.len();
            fs::remove_file(path).unwrap();
            continue;
        }
        // First the size without the zeros at its end, and then with them.
        let sizes = note("size").filter(|it| !it.is_empty()).unwrap_or(vec![0; 8]);
        let used = used_size(&path).unwrap();
        let opened = File::options().write(true).open(&path).unwrap();
        for &size in sizes.as_chunks().0 {
            opened.set_len(u64::from_be_bytes(size).min(file.len())).unwrap();
        }
        lost += used - used_size(&path).unwrap();
    }
    lost
}
