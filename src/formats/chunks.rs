//! Reading tensors a chunk at a time. Each thread reads one, and fingerprints it while it is still in its cache.

use std::borrow::Cow;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use parking_lot::Mutex;

use super::blob::BlobId;
use super::{Blob, Fingerprinter};
use crate::backend::Pool;
use crate::error::Result;
use crate::memory::reserved;

/// The fingerprint is defined over chunks of this size.
const CHUNK_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub struct Chunk {
    /// A whole tensor.
    pub blob: Blob,
    pub index: usize,
}

type Key = (BlobId, usize);

/// The chunks that a run of rows needs, in buffers that serve again for the next run.
#[derive(Default)]
pub struct Chunks {
    pub fingerprinter: Fingerprinter,
    held: BTreeMap<Key, (Chunk, Vec<u8>)>,
    /// The chunks that are needed and not yet held.
    missing: VecDeque<Chunk>,
    /// The chunks that will be needed soon, nearest first. They give work to threads that would have none.
    ahead: VecDeque<Chunk>,
    spare: Vec<Vec<u8>>,
}

impl Chunk {
    pub fn count(blob: &Blob) -> usize {
        blob.len().div_ceil(CHUNK_BYTES as u64) as usize
    }

    /// The indices of the chunks that have some of `bytes`.
    pub fn indices(bytes: &Range<u64>) -> Range<usize> {
        (bytes.start / CHUNK_BYTES as u64) as usize..bytes.end.div_ceil(CHUNK_BYTES as u64) as usize
    }

    fn key(&self) -> Key {
        (self.blob.id(), self.index)
    }

    fn start(&self) -> u64 {
        self.index as u64 * CHUNK_BYTES as u64
    }

    fn len(&self) -> usize {
        (self.blob.len() - self.start()).min(CHUNK_BYTES as u64) as usize
    }
}

impl Chunks {
    /// Says what the next run needs, and lets go of the chunks that it has left behind.
    pub fn want(&mut self, mut needed: Vec<Chunk>, pool: Option<&Pool>) {
        needed.sort_unstable_by_key(Chunk::key);
        needed.dedup_by_key(|chunk| chunk.key());
        let stretches = needed.chunk_by(|left, right| (left.blob.id(), left.index + 1) == right.key());
        let ends: Vec<_> = stretches.filter_map(<[_]>::last).collect();
        let mut kept: Vec<_> = needed.iter().map(Chunk::key).collect();
        self.ahead.clear();
        for (distance, end) in (1..threads(pool)).flat_map(|distance| ends.iter().map(move |end| (distance, end))) {
            let chunk = Chunk { blob: end.blob.clone(), index: end.index + distance };
            if chunk.index < Chunk::count(&chunk.blob) && !kept.contains(&chunk.key()) {
                kept.push(chunk.key());
                self.ahead.push_back(chunk);
            }
        }
        self.spare.extend(self.held.extract_if(.., |key, _| !kept.contains(key)).map(|(_, (_, buffer))| buffer));
        self.ahead.retain(|chunk| !self.held.contains_key(&chunk.key()));
        self.missing = needed.into_iter().filter(|chunk| !self.held.contains_key(&chunk.key())).collect();
    }

    /// Reads a chunk on each thread. Returns whether any that the run needs was missing.
    pub fn advance(&mut self, pool: Option<&Pool>) -> Result<bool> {
        let Some(first) = self.missing.front() else { return Ok(false) };
        let count = at_once(&first.blob, pool);
        let next = std::iter::from_fn(|| self.missing.pop_front().or_else(|| self.ahead.pop_front()));
        let mut read = Vec::new();
        for chunk in next.take(count) {
            let mut buffer = self.spare.pop().unwrap_or_default();
            if buffer.len() < chunk.len() {
                buffer = reserved(chunk.len())?;
            }
            read.push((chunk, buffer));
        }
        for_each(pool, &mut read, |(chunk, buffer)| {
            // A new buffer's pages are first touched here, by all threads at once.
            buffer.resize(buffer.len().max(chunk.len()), 0);
            read_chunk(chunk, &mut buffer[..chunk.len()], &self.fingerprinter)
        })?;
        self.held.extend(read.into_iter().map(|(chunk, buffer)| (chunk.key(), (chunk, buffer))));
        Ok(true)
    }

    /// Some bytes of chunks that are held. Only those that span two are copied.
    pub fn bytes(&self, blob: &Blob, range: Range<u64>) -> Cow<'_, [u8]> {
        let part = |index: usize| {
            let (chunk, buffer) = &self.held[&(blob.id(), index)];
            let start = range.start.saturating_sub(chunk.start()) as usize;
            &buffer[start..chunk.len().min((range.end - chunk.start()) as usize)]
        };
        match Chunk::indices(&range) {
            indices if indices.len() == 1 => part(indices.start).into(),
            indices => indices.map(part).collect::<Vec<_>>().concat().into(),
        }
    }

    /// Reads a chunk on each thread into a copy of `blob` that has `done` bytes so far. Returns how many it has then.
    pub fn fill(&self, blob: &Blob, copy: &mut [u8], done: usize, pool: Option<&Pool>) -> Result<usize> {
        let end = copy.len().min(done + at_once(blob, pool) * CHUNK_BYTES);
        let mut places: Vec<_> = (done / CHUNK_BYTES..).zip(copy[done..end].chunks_mut(CHUNK_BYTES)).collect();
        for_each(pool, &mut places, |(index, place)| {
            read_chunk(&Chunk { blob: blob.clone(), index: *index }, place, &self.fingerprinter)
        })?;
        Ok(end)
    }

    /// Reads a little of what counts in the fingerprint and has not been read. Returns whether any was left.
    pub fn advance_fingerprint(&mut self, pool: Option<&Pool>) -> Result<bool> {
        let Some(unseen) = self.fingerprinter.unseen(threads(pool)) else { return Ok(false) };
        self.want(unseen, None);
        self.advance(pool)?;
        Ok(true)
    }
}

pub fn threads(pool: Option<&Pool>) -> usize {
    pool.map_or(1, Pool::threads_present)
}

/// How many chunks are read in one go.
fn at_once(blob: &Blob, pool: Option<&Pool>) -> usize {
    if blob.is_lent() { 1 } else { threads(pool) }
}

fn read_chunk(chunk: &Chunk, buffer: &mut [u8], fingerprinter: &Fingerprinter) -> Result<()> {
    chunk.blob.read_into(chunk.start(), buffer)?;
    fingerprinter.show(chunk, buffer);
    Ok(())
}

pub fn for_each<T: Send>(
    pool: Option<&Pool>,
    items: &mut [T],
    work: impl Fn(&mut T) -> Result<()> + Sync,
) -> Result<()> {
    let Some(pool) = pool else { return items.iter_mut().try_for_each(work) };
    let outcome = Mutex::new(Ok(()));
    pool.for_each_chunk(items, 1, |_, item| {
        if let Err(cause) = work(&mut item[0]) {
            *outcome.lock() = Err(cause);
        }
    });
    outcome.into_inner()
}
