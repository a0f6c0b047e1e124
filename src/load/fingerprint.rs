//! A checksum of the tensors that a model is made from, as the files have them. Snapshots store it, so its definition
//! (`docs/snapshot-format.md`) can never change.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::Tensor;
use crate::backend::Pool;

const CHUNK_BYTES: usize = 256 << 10;

/// Works through each tensor just after it was copied, while it is still resident, and then drops its pages.
pub struct Fingerprinter {
    unseen: BTreeMap<Arc<str>, Tensor>,
    queue: VecDeque<Tensor>,
    /// Of the first tensor in the queue.
    next_chunk: usize,
    sum: AtomicU64,
}

impl Fingerprinter {
    pub fn new(tensors: BTreeMap<Arc<str>, Tensor>) -> Self {
        Self { unseen: tensors, queue: VecDeque::new(), next_chunk: 0, sum: AtomicU64::new(0) }
    }

    pub fn enqueue(&mut self, tensor: &Tensor) {
        match self.unseen.remove(&tensor.name) {
            Some(tensor) => self.queue.push_back(tensor),
            None if self.queue.iter().any(|queued| queued.name == tensor.name) => {}
            None => tensor.drop_pages(0..tensor.bytes().len()),
        }
    }

    pub fn enqueue_rest(&mut self) {
        self.queue.extend(std::mem::take(&mut self.unseen).into_values());
    }

    /// Does some tens of microseconds of work. Returns whether there was any.
    pub fn advance(&mut self, pool: &Pool) -> bool {
        let Some(tensor) = self.queue.front() else { return false };
        let (bytes, seed) = (tensor.bytes(), xxh3_64(tensor.name.as_bytes()));
        let (chunks, start) = (bytes.len().div_ceil(CHUNK_BYTES), self.next_chunk);
        self.next_chunk = pool.run(start..chunks.min(start + 2 * pool.threads()), None, &|index, _| {
            let chunk = &bytes[index * CHUNK_BYTES..bytes.len().min((index + 1) * CHUNK_BYTES)];
            self.sum.fetch_add(xxh3_64_with_seed(chunk, seed.wrapping_add(index as u64)), Relaxed);
        });
        tensor.drop_pages(start * CHUNK_BYTES..bytes.len().min(self.next_chunk * CHUNK_BYTES));
        if self.next_chunk == chunks {
            self.queue.pop_front();
            self.next_chunk = 0;
        }
        true
    }

    pub fn finish(self) -> u64 {
        self.sum.into_inner()
    }
}
