//! Keeps glibc from holding on to memory that the agent needs only for a moment.

/// Call it before any thread starts.
pub fn configure() {
    #[cfg(target_env = "gnu")]
    // SAFETY: mallopt takes no pointer, and changes only where later allocations come from.
    unsafe {
        // The threads work in turn, so an arena each would only keep one from reusing another's pages.
        libc::mallopt(libc::M_ARENA_MAX, 1);
        // Left alone, this rises to the largest buffer ever freed, and such buffers then stay.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
    }
}

/// Gives the heap's free pages back to the kernel.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: malloc_trim takes no pointer, and only releases pages that hold no allocation.
    unsafe {
        libc::malloc_trim(0);
    }
}
