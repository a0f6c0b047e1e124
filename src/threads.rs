//! Starting the library's threads, and knowing when a thread is running the library's code.

use std::cell::Cell;
use std::thread::{Builder, JoinHandle};

use crate::error::{Result, error};

thread_local! {
    static INSIDE_LIBRARY: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is one of ours, or is inside an exported function.
pub fn is_inside_library() -> bool {
    INSIDE_LIBRARY.get()
}

/// Runs `work`, which must not unwind, with this thread marked as inside the library.
pub fn inside_library<T>(work: impl FnOnce() -> T) -> T {
    let before = INSIDE_LIBRARY.replace(true);
    let result = work();
    INSIDE_LIBRARY.set(before);
    result
}

/// Starts a thread whose name shows in the host's profiler.
pub fn spawn<T: Send + 'static>(role: &str, work: impl FnOnce() -> T + Send + 'static) -> Result<JoinHandle<T>> {
    Builder::new()
        .name(format!("inlay-{role}"))
        .spawn(|| inside_library(work))
        .map_err(|cause| error!(OutOfMemory, "can't start a thread ({cause}): lower the option `threads`"))
}

/// A core's second hardware thread adds nothing to kernels that already fill it.
pub fn default_count() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).min(num_cpus::get_physical()).max(1)
}
