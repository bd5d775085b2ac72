//! The process's limit on open files, and the part of it that a RocksDB store may take.

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// Raises the limit as far as it goes, and returns it.
pub fn raise_open_files() -> usize {
    let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) else { return usize::MAX };
    let files = if setrlimit(Resource::RLIMIT_NOFILE, hard, hard).is_ok() { hard } else { soft };
    files.try_into().unwrap_or(usize::MAX)
}

/// RocksDB takes no less than 20.
pub fn files_per_store(open_files: usize) -> usize {
    (open_files / 16).clamp(20, 2048)
}

/// Left to itself, RocksDB keeps every one of its tables open.
pub fn keep_to_file_share(options: &mut rocksdb::Options) {
    options.set_max_open_files(files_per_store(raise_open_files()) as i32);
    // Each shard holds at least one table, so the default of 64 would overdraw a small share.
    options.set_table_cache_num_shard_bits(1);
}
