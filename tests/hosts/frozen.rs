//! The client of each release in `tests/frozen` works with this library, as it was built then and if it is built anew.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::programs::*;
use crate::sdk;
use crate::support::data;

fn releases() -> Vec<PathBuf> {
    let entries = fs::read_dir(source("tests/frozen")).unwrap().map(|entry| entry.unwrap().path());
    let folders: Vec<_> = entries.filter(|path| path.is_dir()).collect();
    assert!(!folders.is_empty(), "no release is frozen: see tests/frozen/README.md");
    folders
}

/// The rest of each line of a release's `interface.txt` that starts so.
fn facts(release: &Path, start: &str) -> Vec<String> {
    let interface = fs::read_to_string(release.join("interface.txt")).unwrap();
    let facts: Vec<_> = interface.lines().filter_map(|line| line.strip_prefix(start)).map(String::from).collect();
    assert!(!facts.is_empty(), "{} has no {start}", release.display());
    facts
}

#[test]
fn each_release_s_client_works_with_its_own_header_and_with_this_one() {
    for release in releases() {
        let keys = facts(&release, "option ").iter().filter(|fact| !fact.starts_with("Quantize ")).count();
        let Some(sdk) = sdk::unpacked() else { return };
        for headers in [&release, &sdk.join("include")] {
            let (Some(mut cc), lib, folder) = (tool("cc"), sdk.join("lib"), tempfile::tempdir().unwrap()) else {
                return;
            };
            cc.args(["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-I"]).arg(headers);
            cc.arg(release.join("client.c")).arg("-L").arg(&lib).arg(format!("-Wl,-rpath,{}", lib.display()));
            succeed_silently(cc.args(["-linlay", "-lm"]).current_dir(&folder));
            let mut client = Command::new(folder.path().join("a.out"));
            client.arg(data("")).arg(release.join("interface.txt")).current_dir(&folder);
            assert_eq!(succeed(&mut client), format!("{keys} keys\n"));
        }
    }
}

#[test]
fn the_library_exports_each_release_s_functions() {
    let (Some(mut nm), Some(sdk)) = (tool("nm"), sdk::unpacked()) else { return };
    let symbols = succeed(nm.args(["-D", "--defined-only", "--format=just-symbols"]).arg(sdk.join("lib/libinlay.so")));
    for fact in releases().iter().flat_map(|release| facts(release, "function ")) {
        assert!(symbols.lines().any(|symbol| fact.starts_with(&format!("{symbol} = "))), "it lacks {fact}");
    }
}
