//! Writes that find no space until the node has spent its ballast.

use std::ffi::{c_int, c_void};
use std::fs;
use std::sync::OnceLock;
use std::time::SystemTime;

use crate::knob::Knob;
use crate::knobs;

#[unsafe(no_mangle)]
unsafe extern "C" fn write(fd: c_int, bytes: *const c_void, size: usize) -> isize {
    // SAFETY: the caller's buffer is passed on, with no more than its size.
    intercept(fd, size, |size| unsafe { libc::syscall(libc::SYS_write, fd, bytes, size) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pwrite64(fd: c_int, bytes: *const c_void, size: usize, at: i64) -> isize {
    // SAFETY: as above.
    intercept(fd, size, |size| unsafe { libc::syscall(libc::SYS_pwrite64, fd, bytes, size, at) })
}

/// As on a real disk, the start of a write may still fit.
fn intercept(fd: c_int, size: usize, call: impl FnOnce(usize) -> i64) -> isize {
    const ALWAYS_FAILING_BYTES: usize = 16;
    if !knobs::is_on(Knob::NoSpace) || lacks_space(fd) != Some(true) {
        return call(size) as isize;
    }
    if size > ALWAYS_FAILING_BYTES {
        return call(size / 2) as isize;
    }
    // SAFETY: the pointer is this thread's errno.
    unsafe { *libc::__errno_location() = libc::ENOSPC };
    -1
}

fn lacks_space(fd: c_int) -> Option<bool> {
    // The node makes a new ballast, as the disk says that it has room.
    static FIRST_BALLAST: OnceLock<SystemTime> = OnceLock::new();
    let (path, text) =
        (fs::read_link(format!("/proc/self/fd/{fd}")), std::env::var("SHIM_NO_SPACE"));
    let (path, text) = (path.ok()?, text.ok()?);
    path.to_str()?.find(&text)?;
    let ballast = path.ancestors().find_map(|dir| dir.join("BALLAST").metadata().ok())?;
    let birth = ballast.created().ok()?;
    Some(birth == *FIRST_BALLAST.get_or_init(|| birth))
}
