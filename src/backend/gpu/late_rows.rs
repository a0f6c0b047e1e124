//! The whole rows of logits, which follow a step's shortlists in a submission of their own.
//!
//! They are copied out of its buffer only if someone asks, or still holds them when the buffer is needed again. Many rows
//! would keep the next step waiting for the bus, so while nobody asks for any, those are held on the device.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};
use wgpu::Buffer;

use super::context::Context;
use super::readback::ReadbackBuffer;
use super::step::{FEW_ROWS, StepShape};
use super::{AdapterKind, Gpu, shortlist};
use crate::backend::{Progress, Shortlist, ShortlistedRow, Slice};
use crate::error::{Error, Result};
use crate::ir::Rows;
use crate::memory::reserved;
use crate::quant::are_finite;

/// Fewer have crossed the bus before the host has the next step ready.
const LEAST_HELD_ROWS: usize = 8;

/// After someone has asked for a row, those of so many steps are sent at once.
const EAGER_STEPS: usize = 16;

/// Two transfers alternate, since a session holds one step's row until the next has ended. They grow with the sessions
/// in a step, up to [`shortlist::MOST_ROWS`]. Like the sessions' own logits, they are outside `memory_limit`.
pub struct RowTransfers {
    /// The latest comes first.
    transfers: [(Arc<Transfer>, Vec<Weak<LateRow>>); 2],
    may_hold: bool,
    all: Arc<AllTransfers>,
}

/// Those of every model on a device.
#[derive(Default)]
pub struct AllTransfers(Mutex<Vec<Weak<Transfer>>>);

struct Transfer {
    buffers: Mutex<Buffers>,
    /// What is left of [`EAGER_STEPS`]. A model's two transfers share it.
    eager_steps: Arc<AtomicUsize>,
    context: Arc<Context>,
}

struct Buffers {
    staging: ReadbackBuffer,
    on_device: Option<Buffer>,
    /// The bytes there that have not been sent.
    held: Option<usize>,
}

struct LateRow {
    shortlist: Shortlist,
    floats: Range<usize>,
    copy: OnceLock<Result<Vec<f32>>>,
    transfer: Arc<Transfer>,
}

impl AllTransfers {
    /// Call before the device is paused, or is given work that a reader shouldn't have to wait for.
    pub fn send_held(&self) {
        // A reader tries again, and hears of the error.
        self.0.lock().retain(|transfer| transfer.upgrade().inspect(|transfer| drop(transfer.sent())).is_some());
    }

    #[cfg(test)]
    pub fn buffers_on_device(&self) -> usize {
        self.0.lock().iter().filter_map(Weak::upgrade).filter(|each| each.buffers.lock().on_device.is_some()).count()
    }
}

impl RowTransfers {
    pub fn new(gpu: &Gpu, kind: AdapterKind) -> Self {
        let eager_steps = Arc::<AtomicUsize>::default();
        let transfers = [(); 2].map(|()| {
            let buffers =
                Mutex::new(Buffers { staging: ReadbackBuffer::new(&gpu.context, 0), on_device: None, held: None });
            let transfer =
                Arc::new(Transfer { buffers, eager_steps: eager_steps.clone(), context: gpu.context.clone() });
            gpu.transfers.0.lock().push(Arc::downgrade(&transfer));
            (transfer, Vec::new())
        });
        Self { transfers, may_hold: kind == AdapterKind::Discrete, all: gpu.transfers.clone() }
    }

    /// Call before submitting any step, so that [`Self::send`] never has to wait for it.
    pub fn make_way(&self, shape: StepShape) {
        let (older, rows) = &self.transfers[1];
        if !is_short(shape) {
            self.all.send_held();
        } else if may_be_asked_for(rows) {
            drop(older.sent());
        }
    }

    /// Call after submitting a step that leaves its rows in `logits`.
    pub fn send(&mut self, shape: StepShape, logits: &Buffer, vocab: usize) -> Result<()> {
        self.transfers.swap(0, 1);
        let (transfer, rows) = &mut self.transfers[0];
        // A row keeps its error for whoever asks.
        rows.drain(..).filter_map(|row| row.upgrade()).for_each(|row| drop(row.copied()));
        let count = shape.count(Rows::Outputs);
        let bytes = 4 * count * vocab;
        let is_eager = transfer.eager_steps.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok();
        let mut buffers = transfer.buffers.lock();
        buffers.held = None;
        let holds = self.may_hold && count >= LEAST_HELD_ROWS && is_short(shape) && !is_eager;
        // A device that has no room to hold them can still send them.
        if holds && buffers.hold(&transfer.context, logits, bytes).is_some() {
            return Ok(());
        }
        buffers.send(&transfer.context, logits, bytes)
    }

    /// Frees the device's buffers, but for any that has the only copy of someone's row. Call between steps.
    pub fn release(&self) {
        for (transfer, rows) in &self.transfers {
            let mut buffers = transfer.buffers.lock();
            if buffers.held.is_none() || !may_be_asked_for(rows) {
                (buffers.on_device, buffers.held) = (None, None);
            }
        }
    }

    /// The rows that were sent last, given what the shader made of them.
    pub fn rows(&mut self, lists: &[u32], vocab: usize) -> Vec<Arc<dyn ShortlistedRow>> {
        let (transfer, rows) = &mut self.transfers[0];
        let row = |(index, lists): (usize, &[u32])| {
            let shortlist = shortlist::join(lists);
            let floats = index * vocab..(index + 1) * vocab;
            let row = Arc::new(LateRow { shortlist, floats, copy: OnceLock::new(), transfer: transfer.clone() });
            rows.push(Arc::downgrade(&row));
            row as _
        };
        lists.chunks(shortlist::ROW_WORDS).enumerate().map(row).collect()
    }
}

fn may_be_asked_for(rows: &[Weak<LateRow>]) -> bool {
    rows.iter().filter_map(Weak::upgrade).any(|row| row.copy.get().is_none())
}

fn is_short(shape: StepShape) -> bool {
    shape.count(Rows::Tokens) <= FEW_ROWS
}

impl Buffers {
    /// `None` if the device has no room.
    fn hold(&mut self, context: &Context, logits: &Buffer, bytes: usize) -> Option<()> {
        let buffer = match self.on_device.take().filter(|buffer| buffer.size() >= bytes as u64) {
            Some(buffer) => buffer,
            None if context.spare_bytes_now() < bytes as u64 => return None,
            None => context.scoped(|| context.storage("logits", bytes)).ok()?,
        };
        let mut encoder = context.encoder();
        encoder.copy_buffer_to_buffer(logits, 0, self.on_device.insert(buffer), 0, bytes as u64);
        context.flush(Some(encoder));
        self.held = Some(bytes);
        Some(())
    }

    fn send(&mut self, context: &Context, source: &Buffer, bytes: usize) -> Result<()> {
        if self.staging.capacity() < bytes {
            self.staging = context.scoped(|| Ok(ReadbackBuffer::new(context, bytes)))?;
        }
        let mut encoder = context.encoder();
        self.staging.copy(&mut encoder, source, 0..bytes, 0);
        self.staging.fetch(context, encoder, bytes);
        Ok(())
    }
}

impl Transfer {
    /// The buffers, once the rows are on their way to the host.
    fn sent(&self) -> Result<MutexGuard<'_, Buffers>> {
        let mut buffers = self.buffers.lock();
        if let Some((bytes, source)) = buffers.held.zip(buffers.on_device.clone()) {
            self.context.scoped(|| buffers.send(&self.context, &source, bytes))?;
            buffers.held = None;
        }
        Ok(buffers)
    }

    fn read(&self, floats: Range<usize>) -> Result<Vec<f32>> {
        let staging = &self.sent()?.staging;
        let mut row = reserved(floats.len())?;
        self.context.scoped(|| {
            staging.wait(&self.context)?;
            row.extend(&bytemuck::cast_slice(&staging.view(&self.context)?)[floats]);
            if are_finite(&row) { Ok(row) } else { Err(Error::not_finite()) }
        })
    }
}

impl LateRow {
    fn copied(&self) -> Result<&[f32]> {
        self.copy.get_or_init(|| self.transfer.read(self.floats.clone())).as_deref().map_err(Error::clone)
    }
}

impl ShortlistedRow for LateRow {
    fn shortlist(&self) -> &Shortlist {
        &self.shortlist
    }

    fn has_arrived(&self) -> bool {
        let context = &self.transfer.context;
        let now = Slice { deadline: Instant::now(), may_wait: false };
        let poll = || self.transfer.sent()?.staging.poll(context, now);
        self.copy.get().is_some() || !matches!(context.scoped(poll), Ok(Progress::Waiting))
    }

    fn logits(&self) -> Result<&[f32]> {
        self.transfer.eager_steps.store(EAGER_STEPS, Relaxed);
        self.copied()
    }
}
