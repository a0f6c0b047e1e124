//! Reference-counted pages, shared between sequences and copied on write.
//!
//! A page only grows, and each holder reads only up to its own length. So the holder that is at the page's end may
//! append in place although others share the page, and only one that would overwrite something needs a copy.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::ir::{PAGE_TOKENS, PageCopy, PageId};

/// Hands out the lowest free id, so that the caches grow only when they are full.
#[derive(Clone, Default)]
pub struct PagePool(Arc<Mutex<Ids>>);

#[derive(Default)]
struct Ids {
    free: BinaryHeap<Reverse<PageId>>,
    issued: PageId,
}

struct Page {
    id: PageId,
    /// The tokens written so far, by anyone. Only the thread that builds steps uses it.
    filled: AtomicUsize,
    pool: PagePool,
}

impl PagePool {
    fn take(&self) -> Arc<Page> {
        let mut ids = self.0.lock();
        let id = ids.free.pop().map_or(ids.issued, |Reverse(id)| id);
        ids.issued = ids.issued.max(id + 1);
        Arc::new(Page { id, filled: AtomicUsize::new(0), pool: self.clone() })
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        self.pool.0.lock().free.push(Reverse(self.id));
    }
}

/// The pages that hold the first `len` tokens of a sequence. A clone shares them.
#[derive(Clone, Default)]
pub struct PageTable {
    pages: Vec<Arc<Page>>,
    len: usize,
}

impl PageTable {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn ids(&self) -> impl Iterator<Item = PageId> {
        self.pages.iter().map(|page| page.id)
    }

    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
        self.pages.truncate(self.len.div_ceil(PAGE_TOKENS));
    }

    /// Claims room for `count` more tokens. Returns the copy, if any, that must come before they are written.
    pub fn extend(&mut self, count: usize, pool: &PagePool) -> Option<PageCopy> {
        let (first, used) = (self.len / PAGE_TOKENS, self.len % PAGE_TOKENS);
        let contested =
            self.pages.get_mut(first).filter(|page| Arc::strong_count(page) > 1 && page.filled.load(Relaxed) != used);
        let copy = contested.map(|page| {
            let from = std::mem::replace(page, pool.take());
            PageCopy { from: from.id, to: page.id }
        });
        self.len += count;
        self.pages.resize_with(self.len.div_ceil(PAGE_TOKENS), || pool.take());
        for (index, page) in self.pages.iter().enumerate().skip(first) {
            page.filled.store(PAGE_TOKENS.min(self.len - index * PAGE_TOKENS), Relaxed);
        }
        copy
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ids(table: &PageTable) -> Vec<PageId> {
        table.ids().collect()
    }

    #[test]
    fn the_first_to_append_to_a_shared_page_keeps_it_and_the_second_copies() {
        let (pool, mut first) = (PagePool::default(), PageTable::default());
        assert!(first.extend(40, &pool).is_none());
        let mut second = first.clone();
        assert!(first.extend(1, &pool).is_none());
        assert!(matches!(second.extend(1, &pool), Some(PageCopy { from: 1, to: 2 })));
        assert_eq!((ids(&first), ids(&second)), (vec![0, 1], vec![0, 2]));
    }

    #[test]
    fn going_back_overwrites_only_a_page_that_nobody_else_holds() {
        let (pool, mut table) = (PagePool::default(), PageTable::default());
        table.extend(20, &pool);
        table.truncate(10);
        assert!(table.extend(5, &pool).is_none());
        let _snapshot = table.clone();
        table.truncate(10);
        assert!(table.extend(5, &pool).is_some());
    }

    #[test]
    fn released_pages_are_reused_lowest_first() {
        let (pool, mut table) = (PagePool::default(), PageTable::default());
        table.extend(4 * PAGE_TOKENS, &pool);
        table.truncate(PAGE_TOKENS);
        table.extend(4 * PAGE_TOKENS, &pool);
        assert_eq!(ids(&table), [0, 1, 2, 3, 4]);
    }
}
