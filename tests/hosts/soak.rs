//! Eight threads of a C host do random operations on 64 sessions. `interposed/soak.c` has the checks.
//!
//! `INLAY_SOAK` sets the length, in operations or as seconds such as `1200s`, and `INLAY_SOAK_SEED` the seed.

use std::env;

use crate::faults::interposing_program;
use crate::programs::*;

#[test]
fn random_operations_give_the_right_results_and_memory_stops_growing() {
    let folder = tempfile::tempdir().unwrap();
    let Some(mut program) = interposing_program(folder.path(), &["system.c", "soak.c", "operations.c"]) else { return };
    program.arg(env::var("INLAY_SOAK").unwrap_or("24000".into())).args(env::var("INLAY_SOAK_SEED"));
    let printed = succeed_silently(&mut program);
    println!("{printed}");

    let counts: Vec<_> = printed.lines().filter_map(|line| line.split_once(": ")).collect();
    assert!(!counts.is_empty() && counts.iter().all(|&(_, count)| count != "0"), "an operation was never done");
}
