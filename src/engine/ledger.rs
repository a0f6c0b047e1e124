//! The memory that a runtime's models take, and making room under `memory_limit`.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::resident::Resident;
use crate::backend::Footprint;
use crate::error::{Error, Result, error};
use crate::ir::{PerStore, Store};

pub(super) struct Ledger {
    limit: u64,
    /// Weights and activations, and with the stores too.
    fixed: AtomicU64,
    used: AtomicU64,
    models: Mutex<Vec<Weak<Resident>>>,
    /// Counts uses of sessions, to tell which has been idle longest.
    clock: AtomicU64,
}

/// One model's share. Dropping it gives the memory back.
pub(super) struct Account {
    ledger: Arc<Ledger>,
    pub footprint: Footprint,
    /// Changed only between steps.
    sizes: Mutex<PerStore<usize>>,
}

impl Ledger {
    pub fn new(limit: Option<u64>) -> Arc<Self> {
        let [fixed, used, clock] = Default::default();
        Arc::new(Self { limit: limit.unwrap_or(u64::MAX), fixed, used, models: Mutex::default(), clock })
    }

    pub fn tick(&self) -> u64 {
        self.clock.fetch_add(1, Relaxed)
    }

    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    /// Sessions may have to make way for the model, which [`Self::trim`] sees to.
    pub fn admit(self: &Arc<Self>, what: &str, footprint: Footprint) -> Result<Account> {
        let bytes = footprint.weights + footprint.activations;
        let fits = |fixed: u64| Some(fixed + bytes).filter(|&total| total <= self.limit);
        self.fixed.fetch_update(Relaxed, Relaxed, fits).map_err(|_| self.refusal(what, bytes))?;
        self.used.fetch_add(bytes, Relaxed);
        Ok(Account { ledger: self.clone(), footprint, sizes: Mutex::default() })
    }

    pub fn has_limit(&self) -> bool {
        self.limit < u64::MAX
    }

    pub fn models(&self) -> Vec<Arc<Resident>> {
        self.models.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// Whether any store has free pages below one that is held, and so can't give their room back.
    pub fn has_gaps(&self) -> bool {
        self.models().iter().any(|model| {
            Store::ALL
                .into_iter()
                .filter_map(|store| model.pools.get(store))
                .any(|pool| pool.held() < pool.size_with(0))
        })
    }

    pub fn register(&self, model: &Arc<Resident>) {
        let mut models = self.models.lock();
        models.retain(|model| model.strong_count() > 0);
        models.push(Arc::downgrade(model));
    }

    fn refusal(&self, what: &str, bytes: u64) -> Error {
        let [needed, limit, fixed] =
            [bytes, self.limit, self.fixed.load(Relaxed)].map(|bytes| bytes.div_ceil(100_000) as f64 / 10.0);
        error!(
            OutOfMemory,
            "{what} needs {needed:.1} MB more, and loaded models take {fixed:.1} of the {limit:.1} MB of `memory_limit`: \
             raise it, use fewer tokens or quantised `weights`, or release models and snapshots"
        )
    }

    /// Call between steps.
    pub fn trim(&self) -> Result<()> {
        while self.used() > self.limit && self.reclaim(None)? {}
        Ok(())
    }

    /// Shrinks the stores to what is held in them, but for `spared`, or else evicts a preamble or a session.
    /// Returns whether it could.
    fn reclaim(&self, spared: Option<(&Resident, PerStore<usize>)>) -> Result<bool> {
        let (before, models) = (self.used(), self.models());
        for model in &models {
            let more =
                spared.filter(|(spared, _)| std::ptr::eq(*spared, &**model)).map(|(_, more)| more).unwrap_or_default();
            for (store, size) in model.sizes_with(more) {
                if size < model.account.sizes.lock()[store] {
                    model.resize(store, size)?;
                }
            }
        }
        if self.used() < before || models.iter().any(|model| model.preambles.evict()) {
            return Ok(true);
        }
        let mut sessions: Vec<_> = models.iter().flat_map(|model| model.sessions()).collect();
        sessions.sort_by_cached_key(|session| session.claim());
        Ok(sessions.iter().any(|session| session.evict()))
    }
}

impl Account {
    pub fn bytes(&self, pages: PerStore<usize>) -> u64 {
        Store::ALL.into_iter().map(|store| pages[store] as u64 * self.footprint.page[store]).sum()
    }

    pub fn refusal(&self, pages: PerStore<usize>) -> Error {
        self.ledger.refusal("the sequence", self.bytes(pages))
    }

    /// Whether these pages could ever be had.
    pub fn allows(&self, pages: PerStore<usize>) -> bool {
        self.ledger.fixed.load(Relaxed).saturating_add(self.bytes(pages)) <= self.ledger.limit
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        let (bytes, sizes) = (self.footprint.weights + self.footprint.activations, *self.sizes.get_mut());
        self.ledger.fixed.fetch_sub(bytes, Relaxed);
        self.ledger.used.fetch_sub(bytes + self.bytes(sizes), Relaxed);
    }
}

impl Resident {
    /// Sees to it that `more` pages can be taken, or returns false. Call between steps.
    pub fn make_room(&self, more: PerStore<usize>) -> Result<bool> {
        let (account, ledger) = (&self.account, &self.account.ledger);
        let lacking = || {
            let (sizes, mut lacking) = (*account.sizes.lock(), PerStore::<usize>::default());
            self.sizes_with(more).for_each(|(store, size)| lacking[store] = size.saturating_sub(sizes[store]));
            lacking
        };
        let spare = |lacking| ledger.limit.checked_sub(ledger.used() + account.bytes(lacking));
        while lacking() != PerStore::default() && spare(lacking()).is_none() {
            if !ledger.reclaim(Some((self, more)))? {
                return Ok(false);
            }
        }
        for (store, needed) in self.sizes_with(more).filter(|&(store, size)| size > account.sizes.lock()[store]) {
            // A back end may like to grow by more than is needed. It gets half of what is to spare.
            let affordable = spare(lacking()).unwrap_or(0) / 2 / account.footprint.page[store];
            let wanted = self.executor.lock().grown_size(store, needed);
            self.resize(store, needed + (affordable.min((wanted - needed) as u64) as usize))?;
        }
        Ok(true)
    }

    fn sizes_with(&self, more: PerStore<usize>) -> impl Iterator<Item = (Store, usize)> {
        Store::ALL.into_iter().filter_map(move |store| Some((store, self.pools.get(store)?.size_with(more[store]))))
    }

    fn resize(&self, store: Store, size: usize) -> Result<()> {
        self.executor.lock().resize(store, size)?;
        let (account, old) = (&self.account, std::mem::replace(&mut self.account.sizes.lock()[store], size));
        account.ledger.used.fetch_add(size as u64 * account.footprint.page[store], Relaxed);
        account.ledger.used.fetch_sub(old as u64 * account.footprint.page[store], Relaxed);
        Ok(())
    }
}
