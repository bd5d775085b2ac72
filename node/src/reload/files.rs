//! Notices that files have changed, by polling, which works on any file system and through links.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Changes when a file is written, replaced or given other permissions. `None` for one that is
/// missing, or is no regular file and so cannot be read twice.
type Stamp = Option<(u64, u64, i64, i64)>;

#[derive(Default)]
pub struct WatchedFiles {
    /// As they were just before they were last read.
    read: BTreeMap<PathBuf, Stamp>,
    /// As they were at the last look.
    seen: BTreeMap<PathBuf, Stamp>,
}

impl WatchedFiles {
    pub fn is_empty(&self) -> bool {
        self.read.is_empty()
    }

    /// Call it before reading them, so that no later write is missed. Blocks.
    pub fn watch<'a>(&mut self, paths: impl IntoIterator<Item = &'a PathBuf>) {
        self.read.extend(paths.into_iter().map(|path| (path.clone(), stamp(path))));
    }

    /// One that has changed, once all have stayed the same between two looks: a file may be half
    /// written, or a certificate ahead of its key. Blocks.
    pub fn changed(&mut self) -> Option<PathBuf> {
        let now = self.read.keys().map(|path| (path.clone(), stamp(path))).collect();
        let before = std::mem::replace(&mut self.seen, now);
        let changed = self.seen.iter().find(|&(path, stamp)| self.read[path] != *stamp);
        changed.filter(|_| before == self.seen).map(|(path, _)| path.clone())
    }
}

fn stamp(path: &Path) -> Stamp {
    let file = path.metadata().ok().filter(|it| it.is_file())?;
    Some((file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_counts_once_all_files_have_settled() {
        let dir = tempfile::tempdir().unwrap();
        let paths = ["certificate", "key"].map(|name| dir.path().join(name));
        std::fs::write(&paths[0], "old").unwrap();
        let mut files = WatchedFiles::default();
        files.watch(&paths);
        assert_eq!([files.changed(), files.changed()], [None, None]);
        for path in &paths {
            std::fs::write(path, "newer").unwrap();
            assert_eq!(files.changed(), None);
        }
        assert_eq!(files.changed().as_ref(), Some(&paths[0]));
        files.watch(&paths);
        assert_eq!(files.changed(), None);
    }
}
