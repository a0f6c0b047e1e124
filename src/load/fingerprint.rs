//! A checksum of the tensors that a model is made from, as the files have them. Snapshots store it, so its definition
//! (`docs/snapshot-format.md`) can never change.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Blob, Stored};
use crate::backend::Pool;
use crate::error::Result;

const CHUNK_BYTES: u64 = 256 << 10;

/// Enough chunks for several threads. Dropping pages interrupts them all, so it is done as seldom.
const RUN_BYTES: u64 = 8 * CHUNK_BYTES;

/// Follows just behind the copying of each tensor, while its pages are still resident, and then drops them.
pub struct Fingerprinter {
    /// Each tensor, and how much of it has been queued.
    tensors: BTreeMap<Arc<str>, (Blob, u64)>,
    /// Runs of whole chunks, each with the seed of its first.
    queue: VecDeque<(Blob, u64)>,
    /// `None` if pages are only to be dropped.
    sum: Option<AtomicU64>,
}

impl Fingerprinter {
    pub fn new(tensors: BTreeMap<Arc<str>, Blob>, sums: bool) -> Self {
        let tensors = tensors.into_iter().map(|(name, blob)| (name, (blob, 0))).collect();
        Self { tensors, queue: VecDeque::new(), sum: sums.then(AtomicU64::default) }
    }

    /// Says that a tensor has been copied up to the byte `end`.
    pub fn pass(&mut self, stored: &Stored, end: u64) {
        let is_whole = end == stored.blob.len();
        let end = if is_whole { end } else { end - end % RUN_BYTES };
        match self.tensors.get_mut(&stored.name) {
            Some((blob, queued)) if *queued < end => self.queue.push_back(next_run(&stored.name, blob, queued, end)),
            // Some of it may have been read a second time.
            _ if is_whole => stored.blob.drop_pages(),
            _ => {}
        }
    }

    pub fn pass_rest(&mut self) {
        for (name, (blob, queued)) in self.tensors.iter_mut().filter(|(_, (blob, queued))| *queued < blob.len()) {
            self.queue.push_back(next_run(name, blob, queued, blob.len()));
        }
    }

    /// Does a fraction of a millisecond of work. Returns whether there was any.
    pub fn advance(&mut self, pool: &Pool) -> Result<bool> {
        let Some((run, seed)) = self.queue.pop_front() else { return Ok(false) };
        let (chunks, len) = ((RUN_BYTES / CHUNK_BYTES).max(2 * pool.threads() as u64), run.len());
        let now = run.slice(0..len.min(chunks * CHUNK_BYTES));
        if let Some(sum) = &self.sum {
            let bytes = now.read_all()?;
            let chunks: Vec<_> = bytes.chunks(CHUNK_BYTES as usize).collect();
            pool.run(0..chunks.len(), None, &|index, _| {
                sum.fetch_add(xxh3_64_with_seed(chunks[index], seed.wrapping_add(index as u64)), Relaxed);
            });
        }
        now.drop_pages();
        if now.len() < len {
            self.queue.push_front((run.slice(now.len()..len), seed.wrapping_add(chunks)));
        }
        Ok(true)
    }

    pub fn finish(self) -> u64 {
        self.sum.map_or(0, AtomicU64::into_inner)
    }
}

fn next_run(name: &str, blob: &Blob, queued: &mut u64, end: u64) -> (Blob, u64) {
    let start = std::mem::replace(queued, end);
    (blob.slice(start..end), xxh3_64(name.as_bytes()).wrapping_add(start / CHUNK_BYTES))
}
