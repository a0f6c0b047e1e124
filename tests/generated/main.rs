//! The files that are written from the Rust source have not drifted, and each binding covers the whole header.
//!
//! `INLAY_UPDATE=1 cargo test --release --test generated` writes them again.

mod coverage;
mod family_names;
mod frozen;
mod header;
mod layers;
mod options;
mod pinvoke;

use std::path::{Path, PathBuf};

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Without the line ends that git may give it on Windows.
fn read(path: impl AsRef<Path>) -> String {
    let path = path.as_ref();
    std::fs::read_to_string(path).unwrap_or_else(|cause| panic!("{}: {cause}", path.display())).replace("\r\n", "\n")
}

/// In the order that a reader wants them.
fn ffi_files() -> impl Iterator<Item = PathBuf> {
    let names = [
        "types",
        "library",
        "options",
        "runtime",
        "model",
        "source",
        "lora",
        "session",
        "snapshot",
        "generate",
        "transcript",
        "tools",
        "verify",
        "embed",
        "classify",
        "speech",
        "hearing",
        "job",
        "memory",
    ];
    names.into_iter().map(|name| in_repository(&format!("src/ffi/{name}.rs")))
}

fn assert_current(path: &str, generated: &str) {
    if std::env::var_os("INLAY_UPDATE").is_some() {
        std::fs::write(in_repository(path), generated).unwrap();
    }
    let is_current = read(in_repository(path)) == generated;
    assert!(is_current, "{path} has drifted: run `INLAY_UPDATE=1 cargo test --release --test generated`");
}
