//! Linker flags for cargo's own shared library. The SDK's is linked by `sdk/linking.py`.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Rust exports every `no_mangle` function that it links, and llguidance has some fifty. A host may have its own
    // copy of them. Other crates reach an ELF linker as archives, whose symbols this flag hides.
    let target = |key: &str| std::env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default();
    if target("FAMILY") == "unix" && target("VENDOR") != "apple" {
        println!("cargo::rustc-link-arg-cdylib=-Wl,--exclude-libs,ALL");
    }
    // Android 15 can have pages of 16 KB, and NDKs before r28 align to 4.
    if target("OS") == "android" {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,max-page-size=16384");
    }
}
