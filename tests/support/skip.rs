//! Skipping a test for lack of an adapter, a toolchain or a network.

use std::io::Write;

/// `None` if the test must be skipped. That is said aloud, or is a failure when `INLAY_NO_SKIP` is set.
pub fn unless_available<T>(needed: Result<T, impl std::fmt::Display>) -> Option<T> {
    needed
        .map_err(|reason| {
            let test = std::thread::current().name().unwrap_or("a test").to_owned();
            assert!(std::env::var_os("INLAY_NO_SKIP").is_none(), "{test} can't run: {reason}");
            // Not `eprintln!`, which the test harness would swallow.
            std::io::stderr().write_all(format!("SKIPPED {test}: {reason}\n").as_bytes()).unwrap();
        })
        .ok()
}
