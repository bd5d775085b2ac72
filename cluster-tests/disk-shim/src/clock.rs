//! A wall clock that is wrong.

use std::ffi::c_int;

use libc::{clockid_t, timespec};

use crate::knob::Knob;
use crate::{knobs, real};

const NANOS_PER_SECOND: i64 = 1_000_000_000;

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: clockid_t, time: *mut timespec) -> c_int {
    // SAFETY: the type is libc's, and the caller's pointer is valid if the call succeeds.
    unsafe {
        let call =
            real!(c"clock_gettime" as unsafe extern "C" fn(clockid_t, *mut timespec) -> c_int);
        let status = call(clock, time);
        if status == 0 && clock == libc::CLOCK_REALTIME {
            let nanos = (*time).tv_nsec + knobs::read(Knob::ClockOffsetMillis) * 1_000_000;
            (*time).tv_sec += nanos.div_euclid(NANOS_PER_SECOND);
            (*time).tv_nsec = nanos.rem_euclid(NANOS_PER_SECOND);
        }
        status
    }
}
