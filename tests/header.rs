//! `include/inlay.h` is what cbindgen writes from `src/ffi`.

use std::path::Path;

fn generate() -> String {
    let ffi = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/ffi");
    let config = cbindgen::Config::from_file(ffi.join("cbindgen.toml")).unwrap();
    // In the order that a reader wants them.
    let files = [
        "types", "library", "options", "runtime", "model", "source", "lora", "session", "snapshot", "generate",
        "embed", "job", "memory",
    ];
    let builder =
        files.iter().fold(cbindgen::Builder::new(), |builder, file| builder.with_src(ffi.join(format!("{file}.rs"))));
    let mut header = Vec::new();
    builder.with_config(config).generate().unwrap().write(&mut header);
    String::from_utf8(header).unwrap()
}

#[test]
fn the_header_has_not_drifted() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("include/inlay.h");
    if std::env::var_os("INLAY_UPDATE_HEADER").is_some() {
        std::fs::write(&path, generate()).unwrap();
    }
    let committed = std::fs::read_to_string(path).unwrap().replace("\r\n", "\n");
    assert!(committed == generate(), "run `INLAY_UPDATE_HEADER=1 cargo test --release --test header`");
}

#[test]
fn every_export_is_declared_with_its_threading_and_errors() {
    let header = generate();
    let mut exports = 0;
    for file in std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src/ffi")).unwrap() {
        for rest in std::fs::read_to_string(file.unwrap().path()).unwrap().split("extern \"C\" fn ").skip(1) {
            let name = rest.split('(').next().unwrap();
            let declaration = header.rfind(&format!("{name}(")).unwrap_or_else(|| panic!("the header lacks {name}"));
            let comment = header[..declaration].rsplit("/**").next().unwrap();
            assert!(comment.contains("Threading:") && comment.contains("Errors:"), "{name} is not fully documented");
            exports += 1;
        }
    }
    assert!(exports > 0);
}
