//! What a model remembers of a sequence, and the kinds of page that hold it.

mod kv;

use std::ops::{Index, IndexMut};

use super::{CacheId, Graph, Id, StateId};

/// The tokens in one page of a cache.
pub const PAGE_TOKENS: usize = 32;

/// An index into one store. It addresses the same tokens in every part of that store.
pub type PageId = u32;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Store {
    /// Keys and values that are needed for as long as the sequence lives.
    Full,
    /// Keys and values of sliding-window layers. A page is given back once the window has passed it.
    Window,
    /// Recurrent state, one page for a whole sequence. A step reads one page and writes another.
    State,
    /// Keys and values of a prediction head. Only speculation takes them, and no snapshot has them.
    Head,
    /// Keys and values of what an encoder has read, which a decoder attends over. No session has them.
    Source,
}

impl Store {
    pub const ALL: [Self; 5] = [Self::Full, Self::Window, Self::State, Self::Head, Self::Source];

    /// The stores of keys and values.
    pub const CACHES: [Self; 4] = [Self::Full, Self::Window, Self::Head, Self::Source];
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct PerStore<T>([T; 5]);

impl<T> PerStore<T> {
    pub fn new(each: impl FnMut(Store) -> T) -> Self {
        Self(Store::ALL.map(each))
    }
}

impl<T> Index<Store> for PerStore<T> {
    type Output = T;

    fn index(&self, store: Store) -> &T {
        &self.0[store as usize]
    }
}

impl<T> IndexMut<Store> for PerStore<T> {
    fn index_mut(&mut self, store: Store) -> &mut T {
        &mut self.0[store as usize]
    }
}

/// Keys and values of one attention layer.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Cache {
    pub kv_heads: usize,
    pub head_dim: usize,
    /// One of [`Store::CACHES`].
    pub store: Store,
}

/// The f32 state of one recurrent op, as `[heads, rows, cols]`.
#[derive(Debug, Clone, Copy)]
pub struct State {
    pub heads: usize,
    pub rows: usize,
    pub cols: usize,
}

/// One op's share of each page of a store.
///
/// Back ends lay it out as they like, and exchange it in a plain form: a cache as
/// `[token][keys, values][head]`, each encoded in the graph's KV type, and a state as `[head][row][col]`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Part {
    Cache(CacheId),
    State(StateId),
}

impl Graph {
    pub fn parts(&self, store: Store) -> impl Iterator<Item = Part> {
        let caches = (0..self.caches.len()).map(Id::new).filter(move |&cache: &CacheId| self[cache].store == store);
        let states = (0..if store == Store::State { self.states.len() } else { 0 }).map(Id::new);
        caches.map(Part::Cache).chain(states.map(Part::State))
    }

    pub fn uses(&self, store: Store) -> bool {
        self.parts(store).next().is_some()
    }

    pub fn store_of(&self, part: Part) -> Store {
        match part {
            Part::Cache(cache) => self[cache].store,
            Part::State(_) => Store::State,
        }
    }

    /// The size of a part of one page in its plain form.
    pub fn plain_bytes(&self, part: Part) -> usize {
        match part {
            Part::Cache(id) => PAGE_TOKENS * 2 * self[id].kv_heads * self.kv.head_bytes(self[id].head_dim),
            Part::State(id) => self[id].heads * self[id].rows * self[id].cols * size_of::<f32>(),
        }
    }
}
