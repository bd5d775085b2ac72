//! Takes the place of the C library's `getrandom` and `clock_gettime`, on one thread. So the order
//! of every hash map, every random choice and every reading of a clock follows from a seed, in the
//! product and in its libraries alike. Other threads get the real ones.

#![cfg(target_os = "linux")]

use std::cell::Cell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use libc::{c_int, c_uint, c_void, clockid_t, size_t, ssize_t, timespec};

thread_local! {
    /// The seed, and how many bytes have been drawn.
    static ENTROPY: Cell<Option<(u64, u64)>> = const { Cell::new(None) };
    /// Since the Unix epoch, and since boot.
    static CLOCKS: Cell<Option<(Duration, Duration)>> = const { Cell::new(None) };
}

/// Call it on a new thread, before that has made a hash map or drawn a random number.
pub fn seed_this_thread(seed: u64) {
    ENTROPY.set(Some((seed, 0)));
}

/// This thread's clocks stand at these readings until the next call.
pub fn set_clocks(wall: Duration, steady: Duration) {
    CLOCKS.set(Some((wall, steady)));
}

/// # Safety
/// `buffer` must be valid for writes of `length` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn getrandom(buffer: *mut c_void, length: size_t, flags: c_uint) -> ssize_t {
    let Some((seed, drawn)) = ENTROPY.get() else {
        // SAFETY: the caller vouches for the buffer.
        return unsafe { libc::syscall(libc::SYS_getrandom, buffer, length, flags) as ssize_t };
    };
    for index in 0..length {
        let mut hasher = DefaultHasher::new();
        (seed, drawn + index as u64).hash(&mut hasher);
        // SAFETY: the index is within the buffer.
        unsafe { buffer.cast::<u8>().add(index).write(hasher.finish() as u8) };
    }
    ENTROPY.set(Some((seed, drawn + length as u64)));
    length as ssize_t
}

/// # Safety
/// `time` must be valid for a write.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clock_gettime(clock: clockid_t, time: *mut timespec) -> c_int {
    let Some((wall, steady)) = CLOCKS.get() else {
        // SAFETY: the caller vouches for the pointer.
        return unsafe { libc::syscall(libc::SYS_clock_gettime, clock, time) as c_int };
    };
    let now = if clock == libc::CLOCK_REALTIME { wall } else { steady };
    // SAFETY: the caller vouches for the pointer.
    unsafe {
        time.write(timespec { tv_sec: now.as_secs() as _, tv_nsec: now.subsec_nanos().into() })
    };
    0
}
