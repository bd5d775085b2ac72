//! The node's one unsafe call, in a crate of its own so that the others can forbid any.

/// Gives the heap's free pages back to the system. Other threads' allocations wait meanwhile.
///
/// Until it is asked, glibc keeps every free page that lies below one in use. With another C
/// library this does nothing.
pub fn trim() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: It takes no pointer, and locks the allocator's state itself.
    unsafe {
        libc::malloc_trim(0);
    }
}
