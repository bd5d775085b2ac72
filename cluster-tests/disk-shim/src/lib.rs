//! Replaces a few of libc's calls in a process that preloads it, so that tests can inject faults
//! from outside the product.
//!
//! - `SHIM_NOTES=DIR`: each sync leaves notes there. `INODE-BIRTH.size` has a file's synced size,
//!   and `INODE-BIRTH.named` says that its directory has been synced since it was made.
//! - `SHIM_FAIL=N:TEXT`: the Nth sync of a file whose path contains TEXT loses the unsynced bytes
//!   and fails with EIO. Later syncs succeed, as they do on Linux.
//! - `SHIM_KNOBS=FILE`: slow and hung syncs, a full disk and a skewed clock; see `knob.rs`.
//! - `SHIM_NO_SPACE=TEXT`: a knob makes writes fail with ENOSPC where the path contains TEXT.
//! - `SHIM_REROUTE=IP`: connections to a peer port come from that address, and go to a proxy.

mod clock;
mod knob;
mod knobs;
mod reroute;
mod space;
mod syncs;
mod writes;

/// libc's own function of that name and type.
macro_rules! real {
    ($name:literal as $type:ty) => {{
        static ADDRESS: std::sync::OnceLock<usize> = std::sync::OnceLock::new();
        let find = || libc::dlsym(libc::RTLD_NEXT, $name.as_ptr()) as usize;
        std::mem::transmute::<usize, $type>(*ADDRESS.get_or_init(find))
    }};
}
use real;
