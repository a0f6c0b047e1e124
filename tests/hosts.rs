//! Programs in C, C++ and Go build against the shared library and work: the harness in `tests/c`, and the samples in
//! `bindings`.
#![cfg(unix)]

mod support;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use support::{MINILM, SMOLLM2, data, hub_model, unless_available};

fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn built(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(name)
}

/// Cargo puts the shared library beside this test.
fn link_flags() -> [String; 2] {
    let executable = std::env::current_exe().unwrap();
    let folder = executable.parent().unwrap().display();
    [format!("-L{folder}"), format!("-Wl,-rpath,{folder}")]
}

/// `None` skips the test, for lack of the program.
fn tool(name: &str) -> Option<Command> {
    let started = Command::new(name).arg("--help").output();
    unless_available(started.map_err(|cause| format!("can't start {name}: {cause}")))?;
    Some(Command::new(name))
}

fn run(command: &mut Command) -> Output {
    // Cargo's search path would beat the rpath, and may hold the library of an earlier build.
    command.env_remove("LD_LIBRARY_PATH").output().unwrap()
}

/// The stdout and stderr of a command that must succeed.
fn succeed(command: &mut Command) -> (String, String) {
    let Output { status, stdout, stderr } = run(command);
    let (stdout, stderr) = (String::from_utf8(stdout).unwrap(), String::from_utf8_lossy(&stderr).into_owned());
    assert!(status.success(), "{command:?}: {status}\n{stdout}\n{stderr}");
    (stdout, stderr)
}

/// The stdout of a command that must succeed, and write nothing to stderr.
fn stdout_of(command: &mut Command) -> String {
    let (stdout, stderr) = succeed(command);
    assert!(stderr.is_empty(), "{command:?} wrote to stderr:\n{stderr}");
    stdout
}

/// The same for a program that loads the graphics drivers, some of which write to stderr.
fn stdout_with_drivers(command: &mut Command) -> String {
    succeed(command).0
}

fn compile(compiler: &str, standard: &str, sources: &[PathBuf], name: &str) -> Option<PathBuf> {
    let mut command = tool(compiler)?;
    command.args([standard, "-Wall", "-Wextra", "-pedantic", "-Werror", "-g", "-pthread", "-I"]).arg(source("include"));
    stdout_of(command.args(sources).args(link_flags()).args(["-linlay", "-lm", "-o"]).arg(built(name)));
    Some(built(name))
}

/// Tests run at the same time, so each builds under its own name.
fn harness(name: &str) -> Option<PathBuf> {
    let files = std::fs::read_dir(source("tests/c")).unwrap().map(|file| file.unwrap().path());
    let sources: Vec<_> = files.filter(|path| path.extension().is_some_and(|extension| extension == "c")).collect();
    compile("cc", "-std=c99", &sources, name)
}

fn assert_all_passed(printed: &str) {
    let passed = printed.strip_suffix(" passed, 0 failed\n").and_then(|count| count.parse::<u32>().ok());
    assert!(passed.is_some_and(|count| count > 0), "{printed}");
}

/// What a sample prints on a real model. Given a missing one, it must fail and say why.
fn run_sample(program: &Path, model: &'static str) -> Option<String> {
    let refusal = run(Command::new(program).arg("no-such-model"));
    let message = String::from_utf8_lossy(&refusal.stderr);
    assert_eq!(refusal.status.code(), Some(1));
    assert!(message.contains("IL_ERR_IO") && message.contains("no-such-model"), "{message}");
    Some(stdout_with_drivers(Command::new(program).arg(hub_model(model)?)))
}

fn c_sample(name: &str, model: &'static str) -> Option<String> {
    run_sample(&compile("cc", "-std=c99", &[source(&format!("bindings/c/{name}.c"))], name)?, model)
}

/// The rest of the line that follows `cue`.
fn after<'a>(printed: &'a str, cue: &str) -> &'a str {
    let (_, rest) = printed.split_once(cue).unwrap_or_else(|| panic!("no {cue:?} in:\n{printed}"));
    rest.lines().next().unwrap_or_default()
}

#[test]
fn the_harness_passes() {
    let Some(harness) = harness("harness") else { return };
    assert_all_passed(&stdout_of(Command::new(&harness).arg(data(""))));
    assert_all_passed(&stdout_with_drivers(Command::new(&harness).arg(data("")).arg("--adapters")));
}

#[test]
fn the_harness_is_clean_under_valgrind() {
    let Some(mut valgrind) = tool("valgrind") else { return };
    let Some(harness) = harness("harness-valgrind") else { return };
    // Valgrind runs one thread at a time. Without fair turns, a busy one starves the one that would stop it.
    valgrind.args(["--quiet", "--fair-sched=yes", "--error-exitcode=1", "--leak-check=full"]);
    // Hash tables in statics point into the middle of their blocks, which valgrind calls possibly lost.
    valgrind.args(["--errors-for-leak-kinds=definite,indirect", "--show-leak-kinds=definite,indirect"]);
    assert_all_passed(&stdout_of(valgrind.arg(harness).arg(data(""))));
}

#[test]
fn the_harness_calls_every_export() {
    let files = std::fs::read_dir(source("tests/c")).unwrap();
    let harness: String = files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    let header = std::fs::read_to_string(source("include/inlay.h")).unwrap();
    let declarations = header.lines().filter(|line| line.starts_with(char::is_alphabetic));
    let exports: Vec<_> = declarations.filter_map(|line| line.split_once('(')?.0.rsplit([' ', '*']).next()).collect();
    assert!(exports.contains(&"il_version") && exports.contains(&"il_job_release"), "{exports:?}");
    let uncalled: Vec<_> = exports.iter().filter(|name| !harness.contains(&format!("{name}("))).collect();
    assert!(uncalled.is_empty(), "tests/c never calls {uncalled:?}");
}

#[test]
#[cfg(target_os = "linux")]
fn the_library_exports_only_its_own_functions() {
    let Some(mut nm) = tool("nm") else { return };
    let library = std::env::current_exe().unwrap().with_file_name("libinlay.so");
    let symbols = stdout_of(nm.args(["--dynamic", "--defined-only", "--format=just-symbols"]).arg(library));
    assert!(symbols.contains("il_version") && symbols.lines().all(|name| name.starts_with("il_")), "{symbols}");
}

#[test]
fn the_c_chat_answers_and_repeats_itself_after_a_restore() {
    let Some(printed) = c_sample("chat", SMOLLM2) else { return };
    assert!(after(&printed, "capital of France?\n").contains("Paris"), "{printed}");
    let tokens = after(&printed, "\nThe same ").strip_suffix(" tokens came again after the restore.");
    assert!(tokens.is_some_and(|count| count.parse::<u32>().unwrap() > 1), "{printed}");
}

#[test]
fn the_c_embedder_finds_the_related_pair() {
    let Some(printed) = c_sample("embed", MINILM) else { return };
    let similarities: Vec<f32> =
        printed.lines().map(|line| line.split_whitespace().next().unwrap().parse().unwrap()).collect();
    assert!(matches!(similarities[..], [0.4..0.5, -0.1..0.1, -0.1..0.1]), "{printed}");
}

#[test]
fn the_cpp_frame_loop_lets_both_characters_speak() {
    let sources = [source("bindings/cpp/frame_loop.cpp")];
    let Some(program) = compile("c++", "-std=c++17", &sources, "frame_loop") else { return };
    let Some(printed) = run_sample(&program, SMOLLM2) else { return };
    let (frames_to_load, _) = after(&printed, "[frame ").split_once("] The model is loaded.").unwrap();
    assert!(frames_to_load.parse::<u32>().unwrap() > 1, "{printed}");
    assert!(after(&printed, "] Smith: ").contains("sword"), "{printed}");
    assert!(after(&printed, "] Baker: ").contains("flour"), "{printed}");
}

#[test]
fn the_goroutines_each_get_their_own_answer() {
    let folder = source("bindings/go");
    let Some(mut gofmt) = tool("gofmt") else { return };
    assert_eq!(stdout_of(gofmt.arg("-d").arg(&folder)), "");

    // Go splits these at spaces, unless they are quoted.
    let flags = link_flags().map(|flag| format!("\"{flag}\"")).join(" ");
    let cgo = [("CGO_ENABLED", "1"), ("CC", "cc"), ("CGO_LDFLAGS", &flags)];
    let program = built("go-chat");
    for arguments in [&["vet"][..], &["build", "-buildvcs=false", "-o", program.to_str().unwrap()]] {
        let Some(mut go) = tool("go") else { return };
        stdout_of(go.args(arguments).envs(cgo).current_dir(&folder));
    }

    let Some(printed) = run_sample(&program, SMOLLM2) else { return };
    for (country, capital) in [("France", "Paris"), ("Italy", "Rome"), ("Japan", "Tokyo")] {
        assert!(after(&printed, &format!("{country}?\n")).contains(capital), "{printed}");
    }
}
