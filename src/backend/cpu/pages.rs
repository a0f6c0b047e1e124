//! The KV cache in host memory. A page is one allocation that serves every layer.
//!
//! Within it, each head of each cache is stored as strips, so that attention runs on the linear op's inner loop:
//! keys as `[head_dim][32 tokens]`, then values as `[head_dim / 32][32 tokens][32]`.

use bytemuck::{cast_slice, cast_slice_mut};
use half::f16;

use super::isa::{LANES, Simd};
use super::math::load_some;
use super::product::Element;
use super::strips::STRIP;
use crate::error::Result;
use crate::ir::{Cache, CacheId, Graph, PAGE_TOKENS, PageCopy, PageId};
use crate::memory::Arena;
use crate::options::Kv;

const _: () = assert!(PAGE_TOKENS == STRIP);

/// A type that keys and values are stored as.
pub trait CacheElement: Element {
    fn narrow<S: Simd>(simd: S, values: S::Floats) -> [Self; LANES];
}

impl CacheElement for f32 {
    #[inline(always)]
    fn narrow<S: Simd>(simd: S, values: S::Floats) -> [Self; LANES] {
        simd.to_array(values)
    }
}

impl CacheElement for f16 {
    #[inline(always)]
    fn narrow<S: Simd>(simd: S, values: S::Floats) -> [Self; LANES] {
        const MAX: f32 = f16::MAX.to_f32_const();
        simd.to_f16(simd.min(simd.splat(MAX), simd.max(simd.splat(-MAX), values)))
    }
}

pub struct Pages {
    pages: Vec<Arena<u8>>,
    page_bytes: usize,
    /// For each cache: its shape, its first byte in a page, and the bytes of one head.
    caches: Vec<(Cache, usize, usize)>,
}

/// One head's share of one page.
pub struct Head<'a, T> {
    pub keys: &'a [[T; STRIP]],
    pub values: &'a [[[T; STRIP]; PAGE_TOKENS]],
}

impl Pages {
    pub fn new(graph: &Graph) -> Self {
        let element_bytes = match graph.kv {
            Kv::F16 => 2,
            Kv::F32 => 4,
        };
        let (mut page_bytes, mut caches) = (0, Vec::new());
        for &cache in &graph.caches {
            let head_bytes = (cache.head_dim + cache.head_dim.next_multiple_of(STRIP)) * PAGE_TOKENS * element_bytes;
            caches.push((cache, page_bytes, head_bytes));
            page_bytes += cache.kv_heads * head_bytes;
        }
        Self { pages: Vec::new(), page_bytes, caches }
    }

    pub fn len(&self) -> usize {
        self.pages.len()
    }

    pub fn reserve(&mut self, pages: usize) -> Result<()> {
        while self.pages.len() < pages {
            self.pages.push(Arena::new(self.page_bytes)?);
        }
        Ok(())
    }

    pub fn copy(&mut self, copy: PageCopy) {
        let [from, to] = self.pages.get_disjoint_mut([copy.from as usize, copy.to as usize]).expect("two pages");
        to.copy_from_slice(from);
    }

    #[inline(always)]
    pub fn head<T: CacheElement>(&self, cache: CacheId, page: PageId, head: usize) -> Head<'_, T> {
        let (shape, start, head_bytes) = self.caches[cache.index()];
        let columns = cast_slice(&self.pages[page as usize][start + head * head_bytes..][..head_bytes]);
        let (keys, values) = columns.split_at(shape.head_dim);
        Head { keys, values: values.as_chunks().0 }
    }

    /// Stores one head's key and value of the token at `slot` of a page.
    ///
    /// # Safety
    /// No other thread may be using the page.
    #[inline(always)]
    pub unsafe fn write<S: Simd, T: CacheElement>(
        &self,
        simd: S,
        (cache, page, head): (CacheId, PageId, usize),
        slot: usize,
        key: &[f32],
        value: &[f32],
    ) {
        let (shape, start, head_bytes) = self.caches[cache.index()];
        // SAFETY: the caller has the page to itself.
        let bytes = unsafe { self.pages[page as usize].part(start + head * head_bytes, head_bytes) };
        let (keys, values) = cast_slice_mut::<_, [T; STRIP]>(bytes).split_at_mut(shape.head_dim);
        for (columns, key) in keys.chunks_mut(LANES).zip(key.chunks(LANES)) {
            for (column, element) in columns.iter_mut().zip(T::narrow(simd, load_some(simd, key))) {
                column[slot] = element;
            }
        }
        for (index, value) in value.chunks(LANES).enumerate() {
            values[index / 2 * PAGE_TOKENS + slot].as_chunks_mut().0[index % 2] =
                T::narrow(simd, load_some(simd, value));
        }
    }
}
