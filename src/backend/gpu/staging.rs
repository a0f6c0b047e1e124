//! Memory through which weights reach the device.
//!
//! `Queue::write_buffer` would copy them on one thread, into memory that the driver allocates anew. These buffers are
//! written by all threads at once, and serve again as soon as the device has copied them.

use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use wgpu::{Buffer, BufferUsages, WriteOnly};

use super::context::Context;
use crate::error::{Result, error};

/// A device that is so far behind is waited for, or else a slow bus would leave much of a model staged.
const MOST_BYTES_UNDER_WAY: u64 = 32 << 20;

/// A device that takes longer is busy with something else.
const PATIENCE: Duration = Duration::from_millis(4);

/// The buffers that have been sent, oldest first.
#[derive(Default)]
pub struct Staging(Mutex<Vec<Sent>>);

struct Sent {
    buffer: Buffer,
    /// Is set once the buffer has been copied, and can be written again.
    mapped: Arc<OnceLock<()>>,
}

/// The copies of one submission.
pub struct Transfer<'a> {
    context: &'a Context,
    staging: Arc<Staging>,
    encoder: wgpu::CommandEncoder,
    written: Vec<Buffer>,
}

impl Staging {
    /// A mapped buffer of at least so many bytes.
    fn take(&self, context: &Context, bytes: u64) -> Buffer {
        let under_way: u64 = self.0.lock().iter().filter(|sent| !sent.is_mapped()).map(|sent| sent.buffer.size()).sum();
        if under_way >= MOST_BYTES_UNDER_WAY {
            context.wait_at_most(PATIENCE);
        }
        let mut all = self.0.lock();
        // Those that are too small go, so there are never more than were once under way together.
        let reused = all.extract_if(.., |sent| sent.is_mapped()).find(|sent| sent.buffer.size() >= bytes);
        drop(all);
        let create = || {
            context.device.create_buffer(&wgpu::BufferDescriptor {
                label: Some("staging"),
                size: if bytes < MOST_BYTES_UNDER_WAY { bytes.next_power_of_two() } else { bytes },
                usage: BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC,
                mapped_at_creation: true,
            })
        };
        reused.map_or_else(create, |sent| sent.buffer)
    }

    /// Call once the buffer's copies have been submitted.
    fn keep(&self, buffer: Buffer) {
        let mapped = Arc::new(OnceLock::new());
        let on_mapped = mapped.clone();
        buffer.map_async(wgpu::MapMode::Write, .., move |outcome| drop(outcome.map(|()| on_mapped.set(()))));
        self.0.lock().push(Sent { buffer, mapped });
    }

    #[cfg(test)]
    pub fn buffers(&self) -> usize {
        self.0.lock().len()
    }
}

impl Sent {
    fn is_mapped(&self) -> bool {
        self.mapped.get().is_some()
    }
}

impl Context {
    /// Submits all that `write` writes.
    pub fn transfer(&self, write: impl FnOnce(&mut Transfer<'_>) -> Result<()>) -> Result<()> {
        let mut transfer =
            Transfer { context: self, staging: self.staging(), encoder: self.encoder(), written: Vec::new() };
        write(&mut transfer)?;
        let Transfer { staging, encoder, written, .. } = transfer;
        self.flush(Some(encoder));
        written.into_iter().for_each(|buffer| staging.keep(buffer));
        Ok(())
    }
}

impl Transfer<'_> {
    /// Has `fill` write the new bytes of a range of each buffer. That memory may be write-combined: write it in long runs.
    pub fn write<const N: usize>(
        &mut self,
        targets: [(&Buffer, Range<usize>); N],
        fill: impl FnOnce([WriteOnly<'_, [u8]>; N]),
    ) -> Result<()> {
        let bytes = targets.iter().map(|(_, range)| range.len() as u64).sum();
        let buffer = self.staging.take(self.context, bytes);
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
