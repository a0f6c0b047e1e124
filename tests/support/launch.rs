//! Starting a program of the target's, which may be emulated.

use std::ffi::OsStr;
use std::process::Command;

/// Under the emulator that `INLAY_TEST_RUNNER` names, if any.
pub fn launch(program: impl AsRef<OsStr>) -> Command {
    let runner = std::env::var("INLAY_TEST_RUNNER").unwrap_or_default();
    let mut words = runner.split_whitespace().map(OsStr::new).chain([program.as_ref()]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    command
}

pub fn il() -> Command {
    launch(env!("CARGO_BIN_EXE_il"))
}
