//! The stores on the device: a buffer for each cache and each state, which holds its share of every page.
//!
//! A state lies in its plain form. `cache_floats.wgsl` and `cache_blocks.wgsl` in `shaders/lib` have the layouts of
//! a cache.

use std::sync::Arc;

use wgpu::Buffer;

use super::context::Context;
use super::readback::ReadbackBuffer;
use crate::backend::{PageReader, Progress, Slice};
use crate::error::Result;
use crate::ir::{Cache, Graph, PAGE_TOKENS, PageCopy, PageId, Part, PerStore, Store};
use crate::options::Kv;

/// Uploads wait in host memory until a submission, so one is made after this many bytes.
const MAX_STAGED_BYTES: usize = 8 << 20;

const LAYER: &str = "KV cache or state of one layer";

pub struct Stores {
    pub sizes: PerStore<usize>,
    graph: Arc<Graph>,
    buffers: PerStore<Vec<(Part, Buffer)>>,
    /// A buffer can't be copied to itself, so a page goes by way of this one.
    spare_page: Buffer,
    staged_bytes: usize,
    context: Arc<Context>,
}

/// Growing a store copies it and rebuilds the bind groups, so it doubles.
pub fn room_for(pages: usize) -> usize {
    pages.next_power_of_two().max(4)
}

pub fn page_bytes(graph: &Graph, part: Part) -> usize {
    match part {
        Part::Cache(id) => {
            PAGE_TOKENS * 2 * graph[id].kv_heads * graph.kv.head_bytes(graph[id].head_dim.next_multiple_of(4))
        }
        Part::State(_) => graph.plain_bytes(part),
    }
}

pub fn spare_page_bytes(graph: &Graph) -> usize {
    let caches = Store::CACHES.into_iter().flat_map(|store| graph.parts(store));
    caches.map(|part| page_bytes(graph, part)).max().unwrap_or(0)
}

/// Calls `copy(in page, in plain form, length)` with the byte offsets of each run that is the same in both.
fn for_each_run(graph: &Graph, part: Part, mut copy: impl FnMut(usize, usize, usize)) {
    match part {
        Part::Cache(cache) if graph.kv.is_quantized() => for_each_block_run(graph[cache], graph.kv, copy),
        Part::Cache(cache) => for_each_float_run(graph[cache], graph.kv.head_bytes(1), copy),
        Part::State(_) => copy(0, 0, graph.plain_bytes(part)),
    }
}

fn for_each_block_run(cache: Cache, kv: Kv, mut copy: impl FnMut(usize, usize, usize)) {
    let kv_heads = cache.kv_heads;
    let blocks = cache.head_dim.div_ceil(Kv::BLOCK);
    let len = kv.code_bytes();
    let head_bytes = kv.head_bytes(cache.head_dim);
    let side_bytes = PAGE_TOKENS * blocks * len;
    for (head, token) in (0..kv_heads).flat_map(|head| (0..PAGE_TOKENS).map(move |token| (head, token))) {
        let keys = head * 2 * PAGE_TOKENS * head_bytes;
        for block in 0..blocks {
            let key = (token * 2 * kv_heads + head) * head_bytes + block * kv.head_bytes(Kv::BLOCK);
            let value = key + kv_heads * head_bytes;
            let scales = keys + 2 * side_bytes + (block * PAGE_TOKENS + token) * 4;
            copy(scales, key, Kv::SCALE_BYTES);
            copy(scales + Kv::SCALE_BYTES, value, Kv::SCALE_BYTES);
            for word in (0..len).step_by(4) {
                copy(keys + (block * len + word) * PAGE_TOKENS + 4 * token, key + Kv::SCALE_BYTES + word, 4);
            }
            copy(keys + side_bytes + (token * blocks + block) * len, value + Kv::SCALE_BYTES, len);
        }
    }
}

fn for_each_float_run(cache: Cache, size: usize, mut copy: impl FnMut(usize, usize, usize)) {
    let Cache { kv_heads, head_dim: dim, .. } = cache;
    let quads = dim.div_ceil(4);
    for (head, token) in (0..kv_heads).flat_map(|head| (0..PAGE_TOKENS).map(move |token| (head, token))) {
        let keys = head * 2 * PAGE_TOKENS * quads;
        let key = (token * 2 * kv_heads + head) * dim;
        for quad in 0..quads {
            copy((keys + quad * PAGE_TOKENS + token) * 4 * size, (key + 4 * quad) * size, 4.min(dim - 4 * quad) * size);
        }
        copy((keys + (PAGE_TOKENS + token) * quads) * 4 * size, (key + kv_heads * dim) * size, dim * size);
    }
}

impl Stores {
    pub fn new(context: &Arc<Context>, graph: &Arc<Graph>) -> Result<Self> {
        let mut buffers = PerStore::<Vec<_>>::default();
        for store in Store::ALL {
            buffers[store] =
                graph.parts(store).map(|part| Ok((part, context.storage("store", 0)?))).collect::<Result<_>>()?;
        }
        let spare_page = context.storage("KV cache", spare_page_bytes(graph))?;
        let context = context.clone();
        let graph = graph.clone();
        Ok(Self { sizes: PerStore::default(), context, graph, buffers, spare_page, staged_bytes: 0 })
    }

    pub fn buffer(&self, part: Part) -> &Buffer {
        let found = self.buffers[self.graph.store_of(part)].iter().find(|(other, _)| *other == part);
        &found.expect("each part has a buffer").1
    }

    fn sized(&self, store: Store) -> impl Iterator<Item = (Part, &Buffer, u64)> {
        self.buffers[store].iter().map(|(part, buffer)| (*part, buffer, page_bytes(&self.graph, *part) as u64))
    }

    pub fn grown_size(&self, store: Store, needed: usize) -> Result<usize> {
        let sizes = || self.sized(store).map(|(_, _, bytes)| bytes as usize);
        let largest = sizes().max().unwrap_or(1);
        let page = sizes().sum::<usize>().max(1) as u64;
        self.context.check_binding(LAYER, needed * largest)?;
        // The old buffers are held until they have been copied, so all of the new ones count.
        let spare = self.context.spare_bytes("the sessions' cache", needed as u64 * page)?;
        let most = (self.context.binding_bytes / largest).min(usize::try_from(spare / page).unwrap_or(usize::MAX));
        Ok(room_for(needed).min(most))
    }

    pub fn resize(&mut self, store: Store, pages: usize) -> Result<()> {
        let context = &self.context;
        self.buffers[store] = context.scoped(|| {
            let mut encoder = context.encoder();
            let resize = |(part, old, bytes): (Part, &Buffer, u64)| {
                let new = context.storage(LAYER, pages * bytes as usize)?;
                encoder.copy_buffer_to_buffer(old, 0, &new, 0, pages.min(self.sizes[store]) as u64 * bytes);
                Ok((part, new))
            };
            let buffers = self.sized(store).map(resize).collect::<Result<_>>()?;
            context.flush(Some(encoder));
            Ok(buffers)
        })?;
        self.sizes[store] = pages;
        Ok(())
    }

    pub fn copy(&self, copies: &[PageCopy]) -> wgpu::CommandEncoder {
        let mut encoder = self.context.encoder();
        for copy in copies {
            for (_, buffer, bytes) in self.sized(copy.store) {
                encoder.copy_buffer_to_buffer(buffer, u64::from(copy.from) * bytes, &self.spare_page, 0, bytes);
                encoder.copy_buffer_to_buffer(&self.spare_page, 0, buffer, u64::from(copy.to) * bytes, bytes);
            }
        }
        encoder
    }

    pub fn write(&mut self, part: Part, page: PageId, plain: &[u8]) -> Result<()> {
        let mut bytes = vec![0; page_bytes(&self.graph, part)];
        for_each_run(&self.graph, part, |in_page, in_plain, len| {
            bytes[in_page..][..len].copy_from_slice(&plain[in_plain..][..len])
        });
        self.staged_bytes += bytes.len();
        self.context.clone().scoped(|| {
            self.context.queue.write_buffer(self.buffer(part), u64::from(page) * bytes.len() as u64, &bytes);
            if self.staged_bytes >= MAX_STAGED_BYTES {
                self.context.flush(None);
                self.staged_bytes = 0;
            }
            Ok(())
        })
    }

    pub fn fetch(&self, store: Store, pages: &[PageId]) -> Result<impl PageReader + use<>> {
        let context = &self.context;
        context.scoped(|| {
            let total = self.sized(store).map(|(_, _, bytes)| bytes as usize * pages.len()).sum();
            let mut staging = ReadbackBuffer::new(context, total);
            let mut encoder = context.encoder();
            let mut starts = Vec::new();
            let mut end = 0;
            for (part, buffer, bytes) in self.sized(store) {
                starts.push((part, end));
                for run in pages.chunk_by(|page, next| page + 1 == *next) {
                    let [start, len] = [run[0] as usize, run.len()].map(|pages| pages * bytes as usize);
                    staging.copy(&mut encoder, buffer, start..start + len, end);
                    end += len;
                }
            }
            staging.fetch(context, encoder, total);
            Ok(Reader { context: context.clone(), graph: self.graph.clone(), staging, starts })
        })
    }
}

struct Reader {
    graph: Arc<Graph>,
    staging: ReadbackBuffer,
    /// Where each part's pages start.
    starts: Vec<(Part, usize)>,
    context: Arc<Context>,
}

impl PageReader for Reader {
    fn poll(&mut self, slice: Slice) -> Result<Progress> {
        self.context.scoped(|| self.staging.poll(&self.context, slice))
    }

    fn read(&self, part: Part, index: usize, plain: &mut [u8]) -> Result<()> {
        let (_, start) = self.starts.iter().find(|(other, _)| *other == part).expect("the part is of this store");
        let page = &self.staging.view(&self.context)?[start + index * page_bytes(&self.graph, part)..];
        for_each_run(&self.graph, part, |in_page, in_plain, len| {
            plain[in_plain..][..len].copy_from_slice(&page[in_page..][..len])
        });
        Ok(())
    }
}
