//! Selecting the largest logits on the device.
//!
//! A step's results then have only those, and the next step can begin at once. The whole rows follow in a submission of
//! their own, and are copied out of its buffer only if someone asks, or still holds them when the buffer is needed again.

use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Instant;

use parking_lot::Mutex;

use super::context::Context;
use super::dispatch::{Dispatch, Extent, Resource, When};
use super::readback::Staging;
use super::shader::{Shader, shader, wgsl};
use crate::backend::{Progress, Shortlist, ShortlistedRow, Slice};
use crate::error::{Error, Result};
use crate::ir::{Graph, Program, Rows, ValueId};
use crate::memory::reserved;
use crate::quant::are_finite;

/// A step with more outputs reads them whole.
pub const MOST_ROWS: usize = 32;

/// Fewer logits are read as soon as their lists would be.
const LEAST_VOCAB: usize = 16 << 10;

/// The lists of a row, and the tokens that each can hold. Between them they have the best two or three hundred.
const LISTS: usize = 32;
const ROOM: usize = 31;

/// Of [`Resource::Scratch`].
pub const ROW_WORDS: usize = LISTS * 2 * (1 + ROOM);

/// The program's logits, if they are worth selecting from.
pub fn logits(graph: &Graph, program: &Program) -> Option<ValueId> {
    program.logits.filter(|&logits| graph[logits].width >= LEAST_VOCAB)
}

pub fn lower(graph: &Graph, program: &Program) -> Option<Dispatch> {
    let logits = logits(graph, program)?;
    let shader = shader!("shortlist").size("VOCAB", graph[logits].width).size("LISTS", LISTS).size("ROOM", ROOM);
    let grid = [Extent::Fixed(LISTS), Extent::Rows(Rows::Outputs, 1)];
    Some(Dispatch::new(shader, &[Resource::Scratch, Resource::Value(logits)], &grid).when(When::Shortlisted))
}

/// Two transfers of whole rows alternate, since a session holds one step's row until the next has ended. They grow with
/// the sessions in a step, up to [`MOST_ROWS`]. Like the sessions' own logits, they are outside `memory_limit`.
pub struct RowTransfers([(Arc<Transfer>, Vec<Weak<LateRow>>); 2]);

struct Transfer {
    staging: Mutex<Staging>,
    context: Arc<Context>,
}

struct LateRow {
    shortlist: Shortlist,
    floats: Range<usize>,
    copy: OnceLock<Result<Vec<f32>>>,
    transfer: Arc<Transfer>,
}

impl RowTransfers {
    pub fn new(context: &Arc<Context>) -> Self {
        Self([(); 2].map(|()| {
            let staging = Mutex::new(Staging::new(context, 0));
            (Arc::new(Transfer { staging, context: context.clone() }), Vec::new())
        }))
    }

    /// Call after submitting a step that leaves so many floats in `logits`.
    pub fn send(&mut self, logits: &wgpu::Buffer, floats: usize) -> Result<()> {
        self.0.swap(0, 1);
        let (transfer, rows) = &mut self.0[0];
        // A row keeps its error for whoever asks.
        rows.drain(..).filter_map(|row| row.upgrade()).for_each(|row| drop(row.logits()));
        let mut staging = transfer.staging.lock();
        if staging.capacity() < 4 * floats {
            *staging = transfer.context.scoped(|| Ok(Staging::new(&transfer.context, 4 * floats)))?;
        }
        let mut encoder = transfer.context.encoder();
        staging.copy(&mut encoder, logits, 0..4 * floats, 0);
        staging.fetch(&transfer.context, encoder, 4 * floats);
        Ok(())
    }

    /// The rows that were sent last, given what the shader made of them.
    pub fn rows(&mut self, lists: &[u32], vocab: usize) -> Vec<Arc<dyn ShortlistedRow>> {
        let (transfer, rows) = &mut self.0[0];
        let row = |(index, lists): (usize, &[u32])| {
            let shortlist = join(lists);
            let floats = index * vocab..(index + 1) * vocab;
            let row = Arc::new(LateRow { shortlist, floats, copy: OnceLock::new(), transfer: transfer.clone() });
            rows.push(Arc::downgrade(&row));
            row as _
        };
        lists.chunks(ROW_WORDS).enumerate().map(row).collect()
    }
}

fn join(lists: &[u32]) -> Shortlist {
    let lists = || lists.as_chunks::<2>().0.chunks(1 + ROOM).map(|list| (list[0], &list[1..]));
    let floors =
        lists().map(|([floor, count], _)| if count as usize > ROOM { f32::MAX } else { f32::from_bits(floor) });
    let floor = floors.fold(f32::MIN, f32::max);
    let mut tokens = Vec::with_capacity(LISTS * ROOM / 2);
    for ([_, count], entries) in lists().filter(|_| floor < f32::MAX) {
        let listed = entries[..count as usize].iter().map(|&[token, logit]| (token as usize, f32::from_bits(logit)));
        tokens.extend(listed.filter(|&(_, logit)| logit > floor));
    }
    Shortlist { floor, tokens }
}

impl Transfer {
    fn read(&self, floats: Range<usize>) -> Result<Vec<f32>> {
        let staging = self.staging.lock();
        let mut row = reserved(floats.len())?;
        self.context.scoped(|| {
            staging.wait(&self.context)?;
            row.extend(&bytemuck::cast_slice(&staging.view(&self.context)?)[floats]);
            if are_finite(&row) { Ok(row) } else { Err(Error::not_finite()) }
        })
    }
}

impl ShortlistedRow for LateRow {
    fn shortlist(&self) -> &Shortlist {
        &self.shortlist
    }

    fn has_arrived(&self) -> bool {
        let Transfer { staging, context } = &*self.transfer;
        let now = Slice { deadline: Instant::now(), may_wait: false };
        self.copy.get().is_some()
            || !matches!(context.scoped(|| staging.lock().poll(context, now)), Ok(Progress::Waiting))
    }

    fn logits(&self) -> Result<&[f32]> {
        self.copy.get_or_init(|| self.transfer.read(self.floats.clone())).as_deref().map_err(Error::clone)
    }
}
