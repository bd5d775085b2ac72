//! Damage to one of a node's files.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

/// Returns what it did.
pub fn flip_a_bit(data_dir: &Path, rng: &mut StdRng) -> String {
    let (path, _, offset) = choose(data_dir, rng);
    crate::flip_a_bit(&path, |_| offset, rng.random_range(0..8));
    format!("flipped a bit of byte {offset} of {}", path.display())
}

/// Returns what it did.
pub fn truncate(data_dir: &Path, rng: &mut StdRng) -> String {
    let (path, file, offset) = choose(data_dir, rng);
    let size = file.metadata().unwrap().len();
    file.set_len(offset).unwrap();
    format!("cut {} from {size} to {offset} bytes", path.display())
}

/// A byte of a file that the node reads. The node may be running, and so removing files.
fn choose(data_dir: &Path, rng: &mut StdRng) -> (PathBuf, File, u64) {
    let dir = ["journal", "journal", "index", "metadata", "metadata"].choose(rng).unwrap();
    let mut files: Vec<_> = (fs::read_dir(data_dir.join(dir)).unwrap())
        .map(|child| child.unwrap())
        .filter(|child| !child.file_name().to_string_lossy().starts_with("LOG"))
        .filter_map(|child| {
            let file = File::options().read(true).write(true).open(child.path()).ok()?;
            let size = crate::used_size(&child.path()).ok()?;
            (size > 0).then(|| (child.path(), file, size))
        })
        .collect();
    files.sort_by(|a, b| a.0.cmp(&b.0));
    // Large files have most of the data, but the small ones say what it is.
    let weight = |(.., size): &(_, _, u64)| size.isqrt();
    let (path, file, size) = files.choose_weighted(rng, weight).unwrap();
    (path.clone(), file.try_clone().unwrap(), rng.random_range(0..*size))
}
