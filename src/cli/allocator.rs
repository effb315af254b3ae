//! The process's allocator.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Makes the allocator return freed memory sooner if there is a memory limit, since the limit does not count memory
/// that is kept for reuse. Call this before any other thread allocates.
#[expect(unsafe_code, reason = "mimalloc's options have no safe setter")]
pub fn tune(memory_limit: Option<usize>) {
    const KEPT_MILLISECONDS: std::ffi::c_long = 25;
    if memory_limit.is_some() {
        // SAFETY: this only stores a number, which no other thread is reading yet.
        unsafe { libmimalloc_sys::mi_option_set(libmimalloc_sys::mi_option_purge_delay, KEPT_MILLISECONDS) }
    }
}
