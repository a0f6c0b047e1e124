//! Conversations as games have them: on any template, interrupted, edited, saved, and long.

#[allow(dead_code, reason = "the API's tests use the rest")]
#[path = "../api/common.rs"]
mod common;
#[allow(dead_code, reason = "the API's tests use the rest")]
#[path = "../support/mod.rs"]
mod support;

mod edits;
mod fixtures;
mod overflow;
mod play;
mod saves;
mod shapes;
mod sharing;
mod splicing;
