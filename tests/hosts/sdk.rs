//! The SDK, made from the library that cargo built for these tests. `sdk/build.py` checks its symbols and needs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use crate::programs::*;
use crate::support::data;

fn archive() -> Option<&'static Path> {
    static ARCHIVE: OnceLock<PathBuf> = OnceLock::new();
    let mut python = tool("python3")?;
    Some(ARCHIVE.get_or_init(|| {
        let library = std::env::current_exe().unwrap().with_file_name("libinlay.a");
        python.arg(source("sdk/build.py")).arg("--library").arg(library).args(["--command", env!("CARGO_BIN_EXE_il")]);
        let folder = succeed(python.arg("--out").arg(built("sdk")));
        // Nothing may lean on the place where it was made.
        fs::remove_dir_all(folder.trim_end()).unwrap();
        format!("{}.tar.gz", folder.trim_end()).into()
    }))
}

pub fn unpack(into: &Path) -> Option<()> {
    let archive = archive()?;
    let _ = fs::remove_dir_all(into);
    fs::create_dir_all(into).unwrap();
    succeed_silently(Command::new("tar").arg("-xf").arg(archive).args(["--strip-components=1", "-C"]).arg(into));
    Some(())
}

/// One copy, for all tests.
pub fn unpacked() -> Option<&'static Path> {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    archive()?;
    Some(FOLDER.get_or_init(|| unpack(&built("unpacked")).map(|()| built("unpacked")).unwrap()))
}

#[test]
fn the_command_runs_and_the_licences_are_there() {
    let Some(sdk) = unpacked() else { return };
    let plan = succeed(Command::new(sdk.join("bin/il")).args(["plan", "--json", "-m"]).arg(data("tiny-llama")));
    assert!(plan.contains("weight_bytes"), "{plan}");

    let notices = fs::read_to_string(sdk.join("share/licenses/inlay/THIRD-PARTY.txt")).unwrap();
    for (name, is_linked) in
        [("wgpu", true), ("tokenizers", true), ("ring", true), ("rubato", true), ("proptest", false)]
    {
        assert_eq!(notices.contains(&format!("\n{name} ")), is_linked, "{name}");
    }
}

#[test]
fn cargo_s_own_library_exports_only_our_functions() {
    let Some(mut nm) = tool("nm") else { return };
    let library = std::env::current_exe().unwrap().with_file_name("libinlay.so");
    let symbols = succeed(nm.args(["--dynamic", "--defined-only", "--format=just-symbols"]).arg(library));
    assert!(symbols.contains("il_version") && symbols.lines().all(|name| name.starts_with("il_")), "{symbols}");
}

#[test]
fn the_static_library_links_beside_another_of_rust_s() {
    let (Some(sdk), folder) = (unpacked(), tempfile::tempdir().unwrap()) else { return };
    let other = r#"#[unsafe(no_mangle)] extern "C" fn llg_get_version() -> bool {
        std::panic::catch_unwind(|| panic!("the host's own")).is_err()
    }"#;
    let host = r#"#include <inlay.h>
        _Bool llg_get_version(void);
        int main(void) { return il_options_create(0, 0) == IL_ERR_INVALID_ARGUMENT && llg_get_version() ? 0 : 1; }"#;
    fs::write(folder.path().join("other.rs"), other).unwrap();
    fs::write(folder.path().join("host.c"), host).unwrap();
    let script = "rustc --crate-type staticlib other.rs && cc host.c $(pkg-config --cflags --libs inlay-static) libother.a && ./a.out";
    let (Some(_), mut shell) = (tool("pkg-config"), Command::new("sh")) else { return };
    shell.args(["-c", script]).current_dir(&folder).env("PKG_CONFIG_PATH", sdk.join("lib/pkgconfig"));
    let output = run(&mut shell);
    assert!(printed(&shell, output).1.contains("the host's own"), "its panic hook was replaced");
}
