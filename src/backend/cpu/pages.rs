//! The stores in host memory. A page is one allocation that serves every layer of its store.
//!
//! Within it, each head of each cache is stored as strips, so that attention runs on the linear op's inner loop:
//! keys as `[head_dim][32 tokens]`, then values as `[head_dim / 32][32 tokens][32]`. A state is stored as
//! `[head][cols / 16][row][16]`, so that a kernel can keep 16 columns in the first-level cache.

use std::sync::Arc;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::f16;

use super::isa::{LANES, Simd};
use super::math::load_some;
use super::product::Element;
use super::strips::STRIP;
use crate::backend::PageReader;
use crate::error::Result;
use crate::ir::{Cache, CacheId, Graph, PAGE_TOKENS, PageCopy, PageId, Part, PerStore, State, StateId, Store};
use crate::memory::Arena;

const _: () = assert!(PAGE_TOKENS == STRIP);

/// 16 columns of one row of a state.
pub type Lanes = [f32; LANES];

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

/// Where each part lies in a page.
pub struct Layout {
    pub page_bytes: PerStore<usize>,
    element_bytes: usize,
    /// For each cache: its shape, its first byte, and the bytes of one head.
    caches: Vec<(Cache, usize, usize)>,
    /// For each state: its shape and its first byte.
    states: Vec<(State, usize)>,
}

impl Layout {
    pub fn new(graph: &Graph) -> Self {
        let (mut page_bytes, element_bytes) = (PerStore::<usize>::default(), graph.kv_bytes());
        let (mut caches, mut states) = (Vec::new(), Vec::new());
        for &cache in &graph.caches {
            let head_bytes = (cache.head_dim + cache.head_dim.next_multiple_of(STRIP)) * PAGE_TOKENS * element_bytes;
            caches.push((cache, page_bytes[cache.store], head_bytes));
            page_bytes[cache.store] += cache.kv_heads * head_bytes;
        }
        for &state in &graph.states {
            states.push((state, page_bytes[Store::State]));
            page_bytes[Store::State] += state.heads * state.cols.div_ceil(LANES) * state.rows * size_of::<Lanes>();
        }
        Self { page_bytes, element_bytes, caches, states }
    }
}

pub struct Pages {
    /// Shared only with readers, which run between steps.
    stores: PerStore<Vec<Arc<Arena<u8>>>>,
    layout: Arc<Layout>,
}

/// One head's share of one page.
pub struct Head<'a, T> {
    pub keys: &'a [[T; STRIP]],
    pub values: &'a [[[T; STRIP]; PAGE_TOKENS]],
}

impl Pages {
    pub fn new(graph: &Graph) -> Self {
        Self { stores: PerStore::default(), layout: Arc::new(Layout::new(graph)) }
    }

    pub fn sizes(&self) -> PerStore<usize> {
        PerStore::new(|store| self.stores[store].len())
    }

    pub fn resize(&mut self, store: Store, pages: usize) -> Result<()> {
        let old_len = self.stores[store].len();
        let new = (old_len..pages).map(|_| Arena::new(self.layout.page_bytes[store]).map(Arc::new));
        let new: Vec<_> = new.collect::<Result<_>>()?;
        self.stores[store].truncate(pages);
        self.stores[store].extend(new);
        Ok(())
    }

    pub fn copy(&mut self, PageCopy { store, from, to }: PageCopy) {
        assert_ne!(from, to);
        let (from, to) = (&self.stores[store][from as usize], &self.stores[store][to as usize]);
        // SAFETY: the pages differ, and no step is running.
        unsafe { to.part(0, from.len()) }.copy_from_slice(from);
    }

    #[inline(always)]
    pub fn head<T: CacheElement>(&self, cache: CacheId, page: PageId, head: usize) -> Head<'_, T> {
        let (shape, start, head_bytes) = self.layout.caches[cache.index()];
        let columns = cast_slice(&self.stores[shape.store][page as usize][start + head * head_bytes..][..head_bytes]);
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
        let (shape, start, head_bytes) = self.layout.caches[cache.index()];
        // SAFETY: the caller has the page to itself.
        let bytes = unsafe { self.stores[shape.store][page as usize].part(start + head * head_bytes, head_bytes) };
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

    /// The rows of one band of 16 columns. Bands count on through the heads. The page must not be one that the step
    /// writes.
    #[inline(always)]
    pub fn band(&self, state: StateId, page: PageId, band: usize) -> &[Lanes] {
        let (shape, start) = self.layout.states[state.index()];
        let bytes = shape.rows * size_of::<Lanes>();
        cast_slice(&self.stores[Store::State][page as usize][start + band * bytes..][..bytes])
    }

    /// # Safety
    /// No other thread may be using the band.
    #[inline(always)]
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn band_mut(&self, state: StateId, page: PageId, band: usize) -> &mut [Lanes] {
        let (shape, start) = self.layout.states[state.index()];
        let bytes = shape.rows * size_of::<Lanes>();
        // SAFETY: the caller has the band to itself.
        cast_slice_mut(unsafe { self.stores[Store::State][page as usize].part(start + band * bytes, bytes) })
    }

    pub fn reader(&self, store: Store, pages: &[PageId]) -> impl PageReader + use<> {
        Reader {
            pages: pages.iter().map(|&page| self.stores[store][page as usize].clone()).collect(),
            layout: self.layout.clone(),
        }
    }

    pub fn write_plain(&mut self, store: Store, part: Part, page: PageId, plain: &[u8]) {
        let page = &self.stores[store][page as usize];
        // SAFETY: no step is running, and readers hold no reference between their calls.
        let page = unsafe { page.part(0, self.layout.page_bytes[store]) };
        self.layout.exchange(part, Inward { page, plain });
    }
}

struct Reader {
    pages: Vec<Arc<Arena<u8>>>,
    layout: Arc<Layout>,
}

impl PageReader for Reader {
    fn read(&self, part: Part, index: usize, plain: &mut [u8]) -> Result<()> {
        self.layout.exchange(part, Outward { page: &self.pages[index], plain });
        Ok(())
    }
}

/// A direction of copying between a page and a plain form. Offsets count elements.
trait Exchange {
    fn run<T: Pod>(&mut self, in_page: usize, in_plain: usize, len: usize);
    /// Column `in_page` of a matrix 32 wide, and a run of the plain form.
    fn column<T: Pod>(&mut self, in_page: usize, in_plain: usize, len: usize);
}

struct Inward<'a> {
    page: &'a mut [u8],
    plain: &'a [u8],
}

struct Outward<'a> {
    page: &'a [u8],
    plain: &'a mut [u8],
}

impl Exchange for Inward<'_> {
    fn run<T: Pod>(&mut self, in_page: usize, in_plain: usize, len: usize) {
        let plain = &cast_slice::<_, T>(self.plain)[in_plain..][..len];
        cast_slice_mut::<_, T>(self.page)[in_page..][..len].copy_from_slice(plain);
    }

    fn column<T: Pod>(&mut self, in_page: usize, in_plain: usize, len: usize) {
        let rows = cast_slice_mut::<_, T>(self.page)[in_page - in_page % STRIP..].as_chunks_mut::<STRIP>().0;
        for (row, &value) in rows.iter_mut().zip(&cast_slice::<_, T>(self.plain)[in_plain..][..len]) {
            row[in_page % STRIP] = value;
        }
    }
}

impl Exchange for Outward<'_> {
    fn run<T: Pod>(&mut self, in_page: usize, in_plain: usize, len: usize) {
        let page = &cast_slice::<_, T>(self.page)[in_page..][..len];
        cast_slice_mut::<_, T>(self.plain)[in_plain..][..len].copy_from_slice(page);
    }

    fn column<T: Pod>(&mut self, in_page: usize, in_plain: usize, len: usize) {
        let rows = cast_slice::<_, T>(self.page)[in_page - in_page % STRIP..].as_chunks::<STRIP>().0;
        for (row, value) in rows.iter().zip(&mut cast_slice_mut::<_, T>(self.plain)[in_plain..][..len]) {
            *value = row[in_page % STRIP];
        }
    }
}

impl Layout {
    /// Elements go as bytes, because a plain form may lie at any address.
    fn exchange(&self, part: Part, mut direction: impl Exchange) {
        match part {
            Part::Cache(cache) if self.element_bytes == 2 => self.exchange_cache::<[u8; 2]>(cache, direction),
            Part::Cache(cache) => self.exchange_cache::<[u8; 4]>(cache, direction),
            Part::State(state) => {
                let (State { heads, rows, cols }, start) = self.states[state.index()];
                for (head, row) in (0..heads).flat_map(|head| (0..rows).map(move |row| (head, row))) {
                    for col in (0..cols).step_by(LANES) {
                        let band = head * cols.div_ceil(LANES) + col / LANES;
                        let (in_page, in_plain) =
                            (start / 4 + (band * rows + row) * LANES, (head * rows + row) * cols + col);
                        direction.run::<[u8; 4]>(in_page, in_plain, LANES.min(cols - col));
                    }
                }
            }
        }
    }

    fn exchange_cache<T: Pod>(&self, cache: CacheId, mut direction: impl Exchange) {
        let (Cache { kv_heads, head_dim: dim, .. }, start, head_bytes) = self.caches[cache.index()];
        for head in 0..kv_heads {
            let keys = (start + head * head_bytes) / size_of::<T>();
            for token in 0..PAGE_TOKENS {
                let key = (token * 2 * kv_heads + head) * dim;
                direction.column::<T>(keys + token, key, dim);
                for element in (0..dim).step_by(STRIP) {
                    let in_page = keys + (dim + element + token) * STRIP;
                    direction.run::<T>(in_page, key + kv_heads * dim + element, STRIP.min(dim - element));
                }
            }
        }
    }
}
