//! The C# binding's P/Invoke layer is what csbindgen writes from `src/ffi`.

use std::path::Path;

use crate::{assert_current, ffi_files, read};

#[test]
fn the_pinvoke_layer_has_not_drifted() {
    let written = Path::new(env!("CARGO_TARGET_TMPDIR")).join("NativeMethods.g.cs");
    // csbindgen doesn't truncate.
    let _ = std::fs::remove_file(&written);
    ffi_files()
        .fold(csbindgen::Builder::default(), csbindgen::Builder::input_extern_file)
        .csharp_namespace("Inlay.Native")
        .csharp_dll_name("inlay")
        // An app for iOS links the static library.
        .csharp_dll_name_if("UNITY_IOS && !UNITY_EDITOR", "__Internal")
        // Unity's runtimes lack them.
        .csharp_use_function_pointer(false)
        .csharp_generate_const_filter(|name| name.starts_with("IL_"))
        .generate_csharp_file(&written)
        .unwrap();
    // The header has the documentation.
    let code: String =
        read(written).split_inclusive('\n').filter(|line| !line.trim_start().starts_with("///")).collect();
    assert_current("bindings/csharp/Inlay/NativeMethods.g.cs", &code);
}
