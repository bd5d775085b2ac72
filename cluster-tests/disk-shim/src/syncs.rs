//! Tells written data from durable data, and fails or slows syncs. Files must grow by appending,
//! or by writing over zeros at their end.

use std::ffi::{c_int, c_long};
use std::fs::{self, File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{env, io, thread};

use crate::knob::Knob;
use crate::knobs;

#[unsafe(no_mangle)]
extern "C" fn fsync(fd: c_int) -> c_int {
    intercept(fd, libc::SYS_fsync)
}

#[unsafe(no_mangle)]
extern "C" fn fdatasync(fd: c_int) -> c_int {
    intercept(fd, libc::SYS_fdatasync)
}

fn intercept(fd: c_int, call: c_long) -> c_int {
    let Err(error) = sync(fd, call) else { return 0 };
    // SAFETY: the pointer is this thread's errno.
    unsafe { *libc::__errno_location() = error.raw_os_error().unwrap_or(libc::EINVAL) };
    -1
}

fn sync(fd: c_int, call: c_long) -> io::Result<()> {
    let path = PathBuf::from(format!("/proc/self/fd/{fd}"));
    // Read before the sync, since it need not cover what is written while it runs.
    let before = fs::metadata(&path)?;
    let is_journal = fs::read_link(&path)?.extension().is_some_and(|it| it == "journal");
    let filled = if is_journal { size_without_zeros(&path)? } else { before.len() };
    let children: Vec<_> = match before.is_dir() {
        true => fs::read_dir(&path)?.filter_map(|child| child.ok()?.metadata().ok()).collect(),
        false => Vec::new(),
    };

    thread::sleep(Duration::from_millis(knobs::read(Knob::SyncDelayMillis) as u64));
    while knobs::is_on(Knob::HangSyncs) {
        thread::sleep(Duration::from_millis(10));
    }
    if knobs::is_on(Knob::SkipJournalSyncs) && is_journal {
        return Ok(());
    }
    if before.is_file() && is_due_to_fail(&fs::read_link(&path)?) {
        let (noted, file) =
            (fs::read(note(&before, "size")?), File::options().write(true).open(&path)?);
        for &size in noted.unwrap_or(vec![0; 8]).as_chunks().0 {
            file.set_len(u64::from_be_bytes(size))?;
        }
        return Err(io::Error::from_raw_os_error(libc::EIO));
    }
    // SAFETY: both system calls take one descriptor, and touch no memory.
    if unsafe { libc::syscall(call, fd) } != 0 {
        return Err(io::Error::last_os_error());
    }

    for child in children {
        File::create(note(&child, "named")?)?;
    }
    // Not truncated first, so that a kill at any moment leaves a whole note.
    let size =
        File::options().write(true).create(true).truncate(false).open(note(&before, "size")?)?;
    size.write_all_at([filled, before.len()].map(u64::to_be_bytes).as_flattened(), 0)
}

fn size_without_zeros(path: &Path) -> io::Result<u64> {
    let file = File::open(path)?;
    let (mut end, mut block) = (file.metadata()?.len(), [0; 4096]);
    while end > 0 {
        let block = &mut block[..end.min(4096) as usize];
        end -= block.len() as u64;
        file.read_exact_at(block, end)?;
        if ![0; 4096].starts_with(block) {
            return Ok(end + block.iter().rposition(|&it| it != 0).unwrap_or(0) as u64 + 1);
        }
    }
    Ok(0)
}

fn note(file: &Metadata, kind: &str) -> io::Result<PathBuf> {
    let birth =
        file.created()?.duration_since(std::time::UNIX_EPOCH).unwrap_or_default().as_nanos();
    let notes = env::var_os("SHIM_NOTES").ok_or(io::ErrorKind::NotFound)?;
    Ok(Path::new(&notes).join(format!("{}-{birth}.{kind}", file.ino())))
}

fn is_due_to_fail(path: &Path) -> bool {
    static MATCHED: AtomicU64 = AtomicU64::new(0);
    let plan = env::var("SHIM_FAIL").unwrap_or_default();
    plan.split_once(':').is_some_and(|(nth, text)| {
        path.to_string_lossy().contains(text)
            && nth.parse() == Ok(MATCHED.fetch_add(1, Ordering::Relaxed) + 1)
    })
}
