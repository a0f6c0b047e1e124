//! Running compilers and what they make.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use crate::support::{hub_model, unless_available};

pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn built(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(name)
}

/// `None` skips the test, for lack of the program.
pub fn tool(name: &str) -> Option<Command> {
    let started = Command::new(name).arg("--help").output();
    unless_available(started.map_err(|cause| format!("can't start {name}: {cause}")))?;
    Some(Command::new(name))
}

pub fn run(command: &mut Command) -> Output {
    // Cargo's search path would beat the rpath, and has its own build of the library.
    command.env_remove("LD_LIBRARY_PATH").output().unwrap()
}

/// The stdout and stderr of a command that must have succeeded.
pub fn printed(command: &Command, Output { status, stdout, stderr }: Output) -> (String, String) {
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(status.success(), "{command:?}: {status}\n{stdout}\n{stderr}");
    (stdout, stderr)
}

/// The stdout of a command that must succeed.
pub fn succeed(command: &mut Command) -> String {
    let output = run(command);
    printed(command, output).0
}

/// The same, and it must write nothing to stderr. A graphics driver may.
pub fn succeed_silently(command: &mut Command) -> String {
    let output = run(command);
    let (stdout, stderr) = printed(command, output);
    assert!(stderr.is_empty(), "{command:?} wrote to stderr:\n{stderr}");
    stdout
}

/// What a sample prints on real models. Given missing ones, it must fail and say why.
pub fn run_sample(sample: impl Fn() -> Command, models: &[&'static str]) -> Option<String> {
    let refusal = run(sample().args(models.iter().map(|_| "no-such-model")));
    let message = String::from_utf8_lossy(&refusal.stderr);
    assert_eq!(refusal.status.code(), Some(1), "{message}");
    assert!(message.contains("IL_ERR_IO") && message.contains("no-such-model"), "{message}");
    let folders: Option<Vec<_>> = models.iter().map(|model| hub_model(model)).collect();
    Some(succeed(sample().args(folders?)))
}

/// The rest of the line that follows `cue`.
pub fn after<'a>(printed: &'a str, cue: &str) -> &'a str {
    let (_, rest) = printed.split_once(cue).unwrap_or_else(|| panic!("no {cue:?} in:\n{printed}"));
    rest.lines().next().unwrap_or_default()
}

pub fn assert_chatted(printed: &str) {
    assert!(after(printed, "capital of France?\n").contains("Paris"), "{printed}");
    let follow_ups: Vec<_> = printed.split("> What should I see there?\n").skip(1).collect();
    assert!(matches!(follow_ups[..], [first, second] if first.len() > 20 && second.starts_with(first)), "{printed}");
    assert!(printed.contains("came again after the restore."), "{printed}");
}

pub fn assert_embedded(printed: &str) {
    let pairs = printed.lines().filter(|line| line.contains(". | "));
    let similarities: Vec<f32> = pairs.map(|line| line.split_whitespace().next().unwrap().parse().unwrap()).collect();
    assert!(matches!(similarities[..], [0.4..0.5, -0.1..0.1, -0.1..0.1]), "{printed}");
}
