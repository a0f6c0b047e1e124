//! The library through its Rust API: against references, and as hosts use and misuse it.

#[path = "../support/mod.rs"]
mod support;

mod common;
mod encoders;
#[cfg(feature = "hearing")]
mod hearing;
mod hosting;
mod models;
mod sessions;
mod speculation;
mod speech;
