//! The knobs file, mapped before `main`: the allocator reads the clock, so that must not allocate.

use std::ptr;
use std::sync::atomic::{AtomicI64, AtomicPtr, Ordering};

use crate::knob::{KNOB_COUNT, Knob};

type Knobs = [AtomicI64; KNOB_COUNT];

static KNOBS: AtomicPtr<Knobs> = AtomicPtr::new(ptr::null_mut());

#[used]
#[unsafe(link_section = ".init_array")]
static MAP_AT_LOAD: extern "C" fn() = map;

extern "C" fn map() {
    // SAFETY: the strings end in NUL, and the harness has given the file its full size.
    unsafe {
        let path = libc::getenv(c"SHIM_KNOBS".as_ptr());
        if path.is_null() {
            return;
        }
        let (fd, size) = (libc::open(path, libc::O_RDONLY), size_of::<Knobs>());
        let knobs = libc::mmap(ptr::null_mut(), size, libc::PROT_READ, libc::MAP_SHARED, fd, 0);
        assert_ne!(knobs, libc::MAP_FAILED, "cannot map SHIM_KNOBS");
        libc::close(fd);
        KNOBS.store(knobs.cast(), Ordering::Release);
    }
}

pub fn read(knob: Knob) -> i64 {
    // SAFETY: the pointer is null, or to a mapping that is never removed.
    let knobs = unsafe { KNOBS.load(Ordering::Acquire).as_ref() };
    knobs.map_or(0, |knobs| knobs[knob as usize].load(Ordering::Relaxed))
}

pub fn is_on(knob: Knob) -> bool {
    read(knob) != 0
}
