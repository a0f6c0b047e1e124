//! The C ABI: handles, pointers and the panic boundary around the Rust API, and no logic.
//!
//! The doc comments here are the header's. Its opening comment (`cbindgen.toml`) is every export's safety contract:
//! each pointer is NULL, or valid for the length that goes with it.

#![allow(non_camel_case_types, clippy::missing_safety_doc, clippy::undocumented_unsafe_blocks)]

mod arguments;
mod boundary;
mod classify;
mod embed;
mod generate;
mod handles;
mod hearing;
mod job;
mod library;
mod lora;
mod memory;
mod model;
mod options;
mod runtime;
mod session;
mod snapshot;
mod source;
mod speech;
mod tools;
mod transcript;
mod types;
mod verify;
