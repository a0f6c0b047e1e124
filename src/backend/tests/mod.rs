//! Every op of every back end against the reference, on seeded random shapes.

mod adapters;
mod harness;
mod mixers;
mod ops;
mod steps;
