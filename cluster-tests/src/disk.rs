//! Power loss, from the notes that the disk shim keeps.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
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

/// Cuts each file to its synced size, and removes data files whose names were never synced.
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
        let synced =
            note("size").and_then(|size| size.try_into().ok()).map_or(0, u64::from_be_bytes);
        if synced < file.len() {
            lost += file.len() - synced;
            File::options().write(true).open(path).unwrap().set_len(synced).unwrap();
        }
    }
    lost
}
