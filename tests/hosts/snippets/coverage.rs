//! Which test takes which snippet. A snippet that none takes is a failure, unless it is excused here.

use std::collections::HashSet;

use super::markdown::{Block, pages};
use crate::programs::source;

/// The first block in this language on this page is built and run by `c.rs`, or by a `test.sh` from `bindings.rs`.
const PROGRAMS: [(&str, &str); 6] = [
    ("bindings/c/README.md", "c"),
    ("bindings/c/README.md", "sh"),
    ("bindings/cpp/README.md", "cpp"),
    ("bindings/csharp/README.md", "csharp"),
    ("bindings/go/README.md", "go"),
    ("bindings/unity/README.md", "csharp"),
];

/// Languages whose other blocks all have a test in this module.
const TESTED: [&str; 10] = ["c", "cmake", "cpp", "csharp", "gbnf", "go", "ini", "json", "lark", "rust"];

/// How the blocks begin that are run whole, to build a README's program.
pub const BUILDS_CPP: &str = "c++ ";
pub const BUILDS_GO: &str = "go mod edit ";

/// A page, how the commands on it begin that are not run as they stand, and why.
const EXCUSED: [(&str, &[&str], &str); 10] = [
    ("README.md", &["cargo test ", "sdk/build.py"], "they are these tests, and sdk.rs runs the script"),
    ("bindings/", &["INLAY_SDK=path/to/sdk "], "bindings.rs runs each test.sh"),
    ("bindings/c/", &["cmake -S bindings/c ", "build/"], "c.rs builds and runs a copy of the samples"),
    ("bindings/csharp/", &["export INLAY_SDK=", "dotnet "], "test.sh builds the sample with the same reference"),
    ("bindings/unity/", &["python3 bindings/unity/assemble.py "], "the C# test.sh runs it"),
    ("docs/hearing.md", &["python benches/"], "benchmarks need their peers"),
    ("docs/models.md", &["pip install ", "python tests/reference/"], "they need PyTorch"),
    ("docs/performance.md", &["cargo ", "python benches/"], "benchmarks need their peers"),
    ("docs/platforms.md", &[".ci/platforms", ".ci/drivers"], "they install emulators, compilers and drivers"),
    ("docs/sdk.md", &["sdk/build.py", "rustup ", "export CARGO_"], "sdk.rs runs it, and Android takes the NDK"),
];

/// Swift's toolchain takes 3 GB. The ignored test in `bindings.rs` builds its blocks.
const EXCUSED_LANGUAGE: &str = "swift";

/// All blocks but the programs.
fn snippets() -> Vec<Block> {
    let mut programs = HashSet::from(PROGRAMS.map(|(page, language)| (page.to_owned(), language.to_owned())));
    let blocks = pages().into_iter().flat_map(|page| page.blocks);
    let snippets = blocks.filter(|block| !programs.remove(&(block.page.clone(), block.language.clone()))).collect();
    assert!(programs.is_empty(), "these programs are gone: {programs:?}");
    snippets
}

/// There is at least one.
pub fn snippets_in(language: &str) -> Vec<Block> {
    let found: Vec<_> = snippets().into_iter().filter(|block| block.language == language).collect();
    assert!(!found.is_empty(), "no snippet is in {language}");
    found
}

/// The command with `il` itself in place of cargo, if it is one of `il`.
pub fn il_command(command: &str) -> Option<String> {
    let command = command.replace("cargo run --release -- ", "il ");
    (command.starts_with("il ") || command.contains("| il ")).then_some(command)
}

#[test]
fn each_snippet_is_tested_or_excused() {
    let mut untested = Vec::new();
    let mut used = HashSet::new();
    for block in snippets() {
        let language = block.language.as_str();
        if language != "sh" {
            if !TESTED.contains(&language) && language != EXCUSED_LANGUAGE {
                untested.push(format!("{}: a block in {language:?}", block.place()));
            }
            continue;
        }
        if [BUILDS_CPP, BUILDS_GO].iter().any(|start| block.code.starts_with(start)) {
            continue;
        }
        for command in block.commands().iter().filter(|command| il_command(command).is_none()) {
            let excuse = EXCUSED.iter().position(|(page, starts, _)| {
                block.page.starts_with(page) && starts.iter().any(|start| command.starts_with(start))
            });
            match excuse {
                Some(index) => _ = used.insert(index),
                None => untested.push(format!("{}: {command}", block.place())),
            }
            assert_scripts_exist(&block, command);
        }
    }
    assert!(untested.is_empty(), "no test takes these: {untested:#?}");
    for (index, excuse) in EXCUSED.iter().enumerate() {
        assert!(used.contains(&index), "nothing needs {excuse:?}");
    }
}

fn assert_scripts_exist(block: &Block, command: &str) {
    let is_ours =
        |word: &&str| [".ci/", "benches/", "bindings/", "sdk/", "tests/"].iter().any(|top| word.starts_with(top));
    for path in command.split_whitespace().filter(is_ours) {
        assert!(source(path).exists(), "{}: there is no {path}", block.place());
    }
}
