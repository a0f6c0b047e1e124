//! `include/inlay.h` is what cbindgen writes from `src/ffi`.

use crate::{assert_current, ffi_files, in_repository, read};

pub fn generate() -> String {
    let config = cbindgen::Config::from_file(in_repository("src/ffi/cbindgen.toml")).unwrap();
    let builder = ffi_files().fold(cbindgen::Builder::new(), cbindgen::Builder::with_src);
    let mut header = Vec::new();
    builder.with_config(config).generate().unwrap().write(&mut header);
    String::from_utf8(header).unwrap()
}

/// From every file of `src/ffi`, so also from one that the header has missed.
pub fn exports() -> Vec<String> {
    let files = std::fs::read_dir(in_repository("src/ffi")).unwrap();
    let source: String = files.map(|file| read(file.unwrap().path())).collect();
    let exports: Vec<_> =
        source.split("extern \"C\" fn ").skip(1).map(|rest| rest.split('(').next().unwrap().to_owned()).collect();
    assert!(exports.iter().any(|name| name == "il_version"), "{exports:?}");
    exports
}

#[test]
fn the_header_has_not_drifted() {
    assert_current("include/inlay.h", &generate());
}

#[test]
fn every_export_is_declared_with_its_threading_and_errors() {
    let header = generate();
    for name in exports() {
        let declaration = header.rfind(&format!("{name}(")).unwrap_or_else(|| panic!("the header lacks {name}"));
        let comment = header[..declaration].rsplit("/**").next().unwrap();
        assert!(comment.contains("Threading:") && comment.contains("Errors:"), "{name} is not fully documented");
    }
}
