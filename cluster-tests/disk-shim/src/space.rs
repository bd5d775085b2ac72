//! A disk that says it is full. Writes still succeed, as they do within a node's reserve.

use std::ffi::{c_char, c_int};

use crate::knob::Knob;
use crate::{knobs, real};

/// On 64-bit Linux, `statvfs64` is the same function with the same structure.
#[unsafe(no_mangle)]
unsafe extern "C" fn statvfs64(path: *const c_char, stats: *mut libc::statvfs) -> c_int {
    // SAFETY: the caller's arguments are passed on.
    unsafe { statvfs(path, stats) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn statvfs(path: *const c_char, stats: *mut libc::statvfs) -> c_int {
    // SAFETY: the type is libc's, and the caller's pointer is valid if the call succeeds.
    unsafe {
        let call =
            real!(c"statvfs" as unsafe extern "C" fn(*const c_char, *mut libc::statvfs) -> c_int);
        let status = call(path, stats);
        if status == 0 && knobs::is_on(Knob::FullDisk) {
            ((*stats).f_bfree, (*stats).f_bavail) = (1, 1);
        }
        status
    }
}
