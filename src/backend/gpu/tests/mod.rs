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

/// How many the device has had. Counting them makes one.
fn submissions(gpu: &super::Gpu) -> u32 {
    let receipts = gpu.context.receipts();
    receipts.submit(&gpu.context.queue, None, [receipts.signature(&gpu.context)]).receipt
}
