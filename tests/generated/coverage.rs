//! Each binding's own code uses every function and every constant of the header.

use std::collections::HashSet;
use std::path::Path;

use regex::Regex;

use crate::{header, in_repository, read};

/// The files of one folder and its subfolders that end so, without comments.
fn code_in(folder: &Path, is_wanted: &dyn Fn(&Path) -> bool) -> String {
    let comment = Regex::new(r"(?s)//[^\n]*|/\*.*?\*/").unwrap();
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let code = paths.map(|path| match path.is_dir() {
        true => code_in(&path, is_wanted),
        false if is_wanted(&path) => comment.replace_all(&read(&path), "").into_owned(),
        false => String::new(),
    });
    code.collect::<Vec<_>>().join("\n")
}

fn library(folder: &str, extension: &str, except: &[&str]) -> String {
    code_in(&in_repository(folder), &|path| {
        let path = path.strip_prefix(in_repository(folder)).unwrap().to_str().unwrap();
        path.ends_with(extension) && !except.iter().any(|part| path.contains(part))
    })
}

fn functions_and_constants() -> Vec<String> {
    let constant = Regex::new(r"(?m)^#define (IL_\w+) \d+$").unwrap();
    let mut names = header::exports();
    names.extend(constant.captures_iter(&header::generate()).map(|found| found[1].to_owned()));
    names
}

/// A binding may build a blocking call on its `_async` twin, so that it can be cancelled.
fn missing(code: &str, twins_serve: bool) -> Vec<String> {
    let words: HashSet<_> = code.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
    let is_used = |name: &String| words.contains(&**name) || twins_serve && words.contains(&*format!("{name}_async"));
    functions_and_constants().into_iter().filter(|name| !is_used(name)).collect()
}

fn assert_covers(code: &str, twins_serve: bool) {
    assert_eq!(missing(code, twins_serve), [""; 0], "the binding doesn't use these");
    for name in ["il_session_fork", "IL_ERR_BUSY"] {
        assert_eq!(missing(&code.replace(name, ""), twins_serve), [name], "the check is blind");
    }
}

#[test]
fn cpp_covers_the_header() {
    assert_covers(&library("include", ".hpp", &[]), false);
}

#[test]
fn go_covers_the_header() {
    assert_covers(&library("bindings/go", ".go", &["_test.go", "sample"]), true);
}

#[test]
fn swift_covers_the_header() {
    assert_covers(&library("bindings/swift/Sources/Inlay", ".swift", &[]), true);
}

#[test]
fn csharp_covers_the_header() {
    assert_covers(&library("bindings/csharp/Inlay", ".cs", &["NativeMethods.g.cs"]), true);
}

#[test]
fn the_c_harness_calls_every_export() {
    let mut unused = missing(&library("tests/c", ".c", &[]), false);
    unused.retain(|name| name.starts_with("il_"));
    assert_eq!(unused, [""; 0]);
}
