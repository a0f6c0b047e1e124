//! What a model has worked out for the first tokens of a sequence.
//!
//! Recurrent state can't be wound back, and a window has given its old pages away. So a few earlier tails are kept
//! as checkpoints, and going back means running the tokens after one of them again.

use std::sync::Arc;

use super::pages::{Page, PagePool, PageTable};
use crate::ir::{Batch, Graph, PAGE_TOKENS, PageCopy, PerStore, StateMove, Store};

/// A checkpoint is taken at the first step that starts past each multiple of this.
const CHECKPOINT_SPACING: usize = 256;

const MAX_CHECKPOINTS: usize = 4;

/// A window keeps this many tokens more than it sees, so that a short way back needs no checkpoint.
const WINDOW_SLACK: usize = PAGE_TOKENS;

/// A model's pages.
pub struct Pools {
    /// `None` for a store that the model doesn't use.
    pools: PerStore<Option<PagePool>>,
    window: usize,
}

/// Keeps pages from being taken again while a step is built: a job in it may be cancelled at any moment.
#[derive(Default)]
pub struct Pins(Vec<Arc<Page>>);

/// A value whose clones share their pages.
#[derive(Clone, Default)]
pub struct Cached {
    pub full: PageTable,
    pub now: Tail,
    /// Oldest first.
    pub checkpoints: Vec<Arc<Tail>>,
    /// The cache was worked out with a RoPE's long frequencies.
    pub is_long: bool,
    /// The cache came from a snapshot's bytes, perhaps of other settings, so no other session may share it.
    pub is_foreign: bool,
}

/// The part of the cache that is valid at one length alone: the window, and the recurrent state.
#[derive(Clone, Default)]
pub struct Tail {
    pub len: usize,
    pub window: PageTable,
    pub state: Option<Arc<Page>>,
    /// The lowest length that it can be truncated to.
    floor: usize,
    /// The sequence is expected to come back here.
    pub is_marked: bool,
}

impl Pins {
    /// Extends a table by `count` tokens, and makes it that of the batch's last segment.
    pub fn extend(&mut self, table: &mut PageTable, store: Store, count: usize, pools: &Pools, batch: &mut Batch) {
        let Some(pool) = pools.get(store) else { return };
        if let Some((from, to)) = table.extend(count, pool) {
            batch.copies.push(PageCopy { store, from: from.id, to });
            self.0.push(from);
        }
        self.hold(table, store, batch);
    }

    /// Makes a table that of the batch's last segment.
    pub fn hold(&mut self, table: &PageTable, store: Store, batch: &mut Batch) {
        batch.set_pages(store, table.padded_ids());
        self.0.extend(table.pages().cloned());
    }
}

impl Pools {
    pub fn new(graph: &Graph) -> Self {
        Self {
            pools: PerStore::new(|store| graph.uses(store).then(PagePool::default)),
            window: graph.window().unwrap_or(0),
        }
    }

    pub fn get(&self, store: Store) -> Option<&PagePool> {
        self.pools[store].as_ref()
    }

    pub fn needs_checkpoints(&self) -> bool {
        self.get(Store::Window).is_some() || self.get(Store::State).is_some()
    }

    /// The most pages that one session of `tokens` holds, with a job that runs steps of `rows` on its copy of it.
    pub fn most_pages(&self, tokens: usize, rows: usize) -> PerStore<usize> {
        let all = tokens.div_ceil(PAGE_TOKENS);
        let tails = 2 * (1 + MAX_CHECKPOINTS.min(2 + tokens / CHECKPOINT_SPACING));
        let windows = tails * ((self.window + WINDOW_SLACK).div_ceil(PAGE_TOKENS) + 1) + rows.div_ceil(PAGE_TOKENS);
        PerStore::new(|store| match store {
            _ if self.get(store).is_none() => 0,
            Store::Full => all + 1,
            Store::Window => windows.min(all + 1),
            Store::State => tails + 1,
            Store::Source => rows.div_ceil(PAGE_TOKENS),
            Store::Head => 0,
        })
    }
}

impl Tail {
    /// New pages for a tail that is read from a snapshot.
    pub fn allocate(len: usize, window_start: usize, pools: &Pools) -> Self {
        let window = pools.get(Store::Window).map(|pool| PageTable::covering(window_start..len, pool));
        let state = pools.get(Store::State).map(PagePool::take);
        let mut tail = Self { len, window: window.unwrap_or_default(), state, floor: 0, is_marked: false };
        tail.update_floor(pools);
        tail
    }

    pub fn marked(self) -> Self {
        Self { is_marked: true, ..self }
    }

    fn update_floor(&mut self, pools: &Pools) {
        self.floor = match self.window.positions().start {
            _ if self.state.is_some() => self.len,
            0 => 0,
            start => start + pools.window - 1,
        };
    }
}

impl Cached {
    pub fn len(&self) -> usize {
        self.now.len
    }

    /// The latest tail that can go back to `len` or less.
    fn tail_for(&self, len: usize) -> Option<&Tail> {
        let tails = self.checkpoints.iter().map(|tail| &**tail).chain([&self.now]);
        tails.filter(|tail| tail.floor <= len).max_by_key(|tail| tail.len.min(len))
    }

    /// What [`Self::truncate`] would keep.
    pub fn reach(&self, len: usize) -> usize {
        self.tail_for(len).map_or(0, |tail| tail.len.min(len))
    }

    /// Keeps at most `len` tokens.
    pub fn truncate(&mut self, len: usize) {
        if len >= self.len() {
            return;
        }
        let Some(tail) = self.tail_for(len).filter(|_| len > 0) else { return *self = Self::default() };
        self.now = Tail { len: tail.len.min(len), is_marked: false, ..tail.clone() };
        self.now.window.truncate(self.now.len);
        self.full.truncate(self.now.len);
        self.checkpoints.retain(|tail| tail.len <= self.now.len);
    }

    /// Call before each step. It takes a checkpoint if one is due, or if `is_marked`.
    pub fn checkpoint(&mut self, is_marked: bool, pools: &Pools) {
        let len = self.len();
        let last = self.checkpoints.last().map_or(0, |tail| tail.len);
        if !pools.needs_checkpoints() || len == 0 || !is_marked && len / CHECKPOINT_SPACING == last / CHECKPOINT_SPACING
        {
            return;
        }
        self.checkpoints.pop_if(|tail| tail.len == len);
        self.checkpoints.push(Arc::new(Tail { is_marked, ..self.now.clone() }));
        if self.checkpoints.len() > MAX_CHECKPOINTS {
            self.checkpoints.remove(self.least_missed());
        }
    }

    /// Gaps may grow with their distance from the end. The first mark, often a shared prompt, and the last stay.
    fn least_missed(&self) -> usize {
        let tails = &self.checkpoints;
        let kept = [tails.iter().position(|tail| tail.is_marked), tails.iter().rposition(|tail| tail.is_marked)];
        let cost = |index: usize| {
            let before = index.checked_sub(1).map_or(0, |index| tails[index].len);
            let after = tails[index + 1].len;
            (after - before) as f64 / (self.len() + CHECKPOINT_SPACING - after) as f64
        };
        let candidates = (0..tails.len() - 1).filter(|&index| !kept.contains(&Some(index)));
        candidates.min_by(|&left, &right| cost(left).total_cmp(&cost(right))).expect("there are more than three")
    }

    /// The most pages that [`Self::extend`] takes.
    pub fn pages_for(&self, count: usize, pools: &Pools) -> PerStore<usize> {
        PerStore::new(|store| match store {
            _ if pools.get(store).is_none() => 0,
            Store::Full => self.full.pages_for(count),
            Store::Window => self.now.window.pages_for(count),
            Store::State => 1,
            Store::Head | Store::Source => 0,
        })
    }

    /// Adds a segment for `tokens` to the batch, and to `pins` every page that the segment reads or writes.
    pub fn extend(&mut self, tokens: &[i32], pools: &Pools, batch: &mut Batch, pins: &mut Pins) {
        self.branch(&[], tokens, pools, batch, pins);
    }

    /// Whether there is a last token, and the cache still has all that it saw.
    pub fn can_peek(&self, pools: &Pools) -> bool {
        self.len() > 0 && self.now.window.positions().start <= self.len().saturating_sub(pools.window)
    }

    /// Adds a row for the next token that writes nothing, and sees what the last token saw.
    pub fn peek(&self, token: i32, pools: &Pools, batch: &mut Batch, pins: &mut Pins) {
        assert!(self.can_peek(pools));
        let segment = batch.push(&[token], self.len() - 1);
        segment.rope_offset = 1;
        segment.is_long = self.is_long;
        pins.hold(&self.full, Store::Full, batch);
        pins.hold(&self.now.window, Store::Window, batch);
    }

    /// Like [`Self::extend`], for tokens that follow some `ancestors`, which are rows that the batch has already.
    pub fn branch(&mut self, ancestors: &[usize], tokens: &[i32], pools: &Pools, batch: &mut Batch, pins: &mut Pins) {
        let count = ancestors.len() + tokens.len();
        let before = std::mem::replace(&mut self.now.state, pools.get(Store::State).map(PagePool::take));
        let segment = batch.push(tokens, self.now.len + ancestors.len());
        segment.is_long = self.is_long;
        segment.state =
            self.now.state.as_ref().map(|to| StateMove { from: before.as_ref().map(|from| from.id), to: to.id });
        pins.0.extend(before.into_iter().chain(self.now.state.clone()));
        batch.set_ancestors(ancestors);
        pins.extend(&mut self.full, Store::Full, count, pools, batch);
        pins.extend(&mut self.now.window, Store::Window, count, pools, batch);
        self.now.len += count;
        self.now.window.pass(self.now.len.saturating_sub(pools.window + WINDOW_SLACK));
        self.now.update_floor(pools);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::Id;

    #[test]
    fn a_cache_that_is_dropped_while_a_step_is_built_leaves_its_pages_to_that_step() {
        let pools = Pools { pools: PerStore::new(|_| Some(PagePool::default())), window: 40 };
        let mut batch = Batch::new(Id::new(0));
        let mut pins = Pins::default();
        for _ in 0..2 {
            Cached::default().extend(&[1; 100], &pools, &mut batch, &mut pins);
        }
        let needed = batch.pages_needed();
        assert_eq!(Store::ALL.map(|store| needed[store]), [8, 8, 2, 0, 0]);
    }
}
