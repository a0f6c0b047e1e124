//! The library through its Rust API: against references, and as hosts use and misuse it.

#[path = "../support/mod.rs"]
mod support;

mod chat;
mod common;
mod embeddings;
mod files;
mod jobs;
mod parity;
mod sessions;
