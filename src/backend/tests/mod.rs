//! Every op of every back end against the reference, on seeded random shapes.

mod harness;
mod mixers;
mod ops;
mod steps;
