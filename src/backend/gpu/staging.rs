//! Memory through which weights, and the rows of tables, reach the device.
//!
//! `Queue::write_buffer` would copy them on one thread, into memory that the driver allocates anew. These buffers are
//! written by all threads at once, and serve again as soon as the device has copied them.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use wgpu::{Buffer, BufferUsages, WriteOnly};

use super::context::Context;
use crate::backend::Slice;
use crate::error::{Result, error};

/// A device that is so far behind is waited for, or else a slow bus would leave much of a model staged.
const MOST_BYTES_UNDER_WAY: u64 = 32 << 20;

/// The buffers that have been sent, oldest first.
#[derive(Default)]
pub struct Staging(Mutex<Vec<Sent>>);

struct Sent {
    buffer: Buffer,
    /// Once the buffer has been copied: whether it can be written again.
    is_mapped: Arc<OnceLock<bool>>,
}

/// The copies of one submission.
pub struct StagedCopies<'a> {
    context: &'a Context,
    staging: Arc<Staging>,
    encoder: wgpu::CommandEncoder,
    written: Vec<Buffer>,
}

impl Staging {
    /// A mapped buffer of at least so many bytes. It never waits for one that is under way, which could overrun a slice.
    pub fn take(&self, context: &Context, bytes: u64) -> Buffer {
        // Those that are too small go, so there are never more than were once under way together.
        let serves = |sent: &Sent| sent.is_mapped.get() == Some(&true) && sent.buffer.size() >= bytes;
        let reused = self.0.lock().extract_if(.., |sent| !sent.is_under_way()).find(serves);
        let create = || {
            context.device.create_buffer(&wgpu::BufferDescriptor {
                label: Some("staging"),
                size: bytes,
                usage: BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC,
                mapped_at_creation: true,
            })
        };
        reused.map_or_else(create, |sent| sent.buffer)
    }

    /// Call once the buffer's copies have been submitted.
    pub fn keep(&self, buffer: Buffer) {
        let is_mapped = Arc::new(OnceLock::new());
        let on_mapped = is_mapped.clone();
        buffer.map_async(wgpu::MapMode::Write, .., move |outcome| _ = on_mapped.set(outcome.is_ok()));
        self.0.lock().push(Sent { buffer, is_mapped });
    }

    fn is_full(&self) -> bool {
        let bytes: u64 = self.0.lock().iter().filter(|sent| sent.is_under_way()).map(|sent| sent.buffer.size()).sum();
        bytes >= MOST_BYTES_UNDER_WAY
    }

    #[cfg(test)]
    pub fn buffers(&self) -> Vec<Buffer> {
        self.0.lock().iter().map(|sent| sent.buffer.clone()).collect()
    }
}

impl Sent {
    fn is_under_way(&self) -> bool {
        self.is_mapped.get().is_none()
    }
}

impl Context {
    /// Whether a load must wait for the device to copy more, after any wait that `slice` allows.
    pub fn is_behind_with_weights(&self, slice: Slice) -> Result<bool> {
        let staging = self.staging();
        // The buffers that were under way when the last load let go are freed only by a poll after their copies.
        let is_unused = Arc::strong_count(&staging) == 1;
        let is_behind = || if is_unused { self.staged.load(Relaxed) > 0 } else { staging.is_full() };
        if is_behind() {
            self.poll(None, slice)?;
        }
        Ok(is_behind())
    }

    /// Submits all that `write` writes.
    pub fn stage(&self, write: impl FnOnce(&mut StagedCopies<'_>) -> Result<()>) -> Result<()> {
        let mut copies =
            StagedCopies { context: self, staging: self.staging(), encoder: self.encoder(), written: Vec::new() };
        write(&mut copies)?;
        let StagedCopies { staging, encoder, written, .. } = copies;
        self.flush(Some(encoder));
        let staged = self.staged.clone();
        staged.fetch_add(1, Relaxed);
        self.queue.on_submitted_work_done(move || _ = staged.fetch_sub(1, Relaxed));
        written.into_iter().for_each(|buffer| staging.keep(buffer));
        Ok(())
    }
}

/// A way for weights to reach the device.
pub trait Route {
    /// Has `fill` write the new bytes of a range of each buffer. That memory may be write-combined: write it in long runs.
    fn write(&mut self, targets: Targets<'_>, fill: impl FnOnce([WriteOnly<'_, [u8]>; 2])) -> Result<()>;
}

type Targets<'a> = [(&'a Buffer, Range<usize>); 2];

/// It submits nothing, so it may be used while the runtime is paused. The bytes go with the next submission.
impl Route for &wgpu::Queue {
    fn write(&mut self, targets: Targets<'_>, fill: impl FnOnce([WriteOnly<'_, [u8]>; 2])) -> Result<()> {
        let mut written = targets.each_ref().map(|(_, range)| vec![0; range.len()]);
        fill(written.each_mut().map(|bytes| bytes.as_mut_slice().into()));
        for ((target, range), bytes) in targets.into_iter().zip(written) {
            self.write_buffer(target, range.start as u64, &bytes);
        }
        Ok(())
    }
}

impl Route for StagedCopies<'_> {
    fn write(&mut self, targets: Targets<'_>, fill: impl FnOnce([WriteOnly<'_, [u8]>; 2])) -> Result<()> {
        let bytes: u64 = targets.iter().map(|(_, range)| range.len() as u64).sum();
        // Runs differ in size, and a buffer should serve many.
        let size = if bytes < MOST_BYTES_UNDER_WAY { bytes.next_power_of_two() } else { bytes };
        let buffer = self.staging.take(self.context, size);
        let mut view = buffer
            .get_mapped_range_mut(..bytes)
            .map_err(|cause| error!(Internal, "can't stage weights, please report it: {cause}"))?;
        let mut rest = view.slice(..);
        fill(targets.each_ref().map(|(_, range)| rest.split_off(..range.len()).expect("the view has room for all")));
        drop(view);
        buffer.unmap();
        let mut start = 0;
        for (target, range) in targets.into_iter().filter(|(_, range)| !range.is_empty()) {
            self.encoder.copy_buffer_to_buffer(&buffer, start, target, range.start as u64, range.len() as u64);
            start += range.len() as u64;
        }
        self.written.push(buffer);
        Ok(())
    }
}
