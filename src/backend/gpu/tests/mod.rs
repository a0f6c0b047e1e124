//! What only the GPU has. Its ops are tested with those of the other back ends.

mod half_range;
mod hlsl;
mod overrun;
mod pacing;
mod pipelines;
mod shortlists;
mod staging;
mod step_limits;
mod tiles;
mod translation;
mod uploads;
