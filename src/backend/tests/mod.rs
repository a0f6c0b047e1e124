//! Every op of every back end against the reference, on seeded random shapes.

pub mod attention;
pub mod harness;
mod loras;
pub mod mixers;
mod non_finite;
mod ops;
pub mod samples;
pub mod sources;
pub mod steps;
