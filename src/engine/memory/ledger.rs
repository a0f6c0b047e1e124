//! The memory that a runtime's models take, and making room under `memory_limit`.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::component::Component;
use crate::backend::Footprint;
use crate::error::{Error, Result, error};
use crate::ir::{Batch, PerStore, Store};
use crate::options::Backend;

/// A holder of pages that it can work out again, which is a session.
pub trait Evict: Send + Sync {
    /// Where its pages are.
    fn backend(&self) -> Backend;

    /// Gives up its pages. Returns whether it had any.
    fn evict(&self) -> bool;
}

/// A loaded model, as far as its memory goes.
pub trait ModelMemory: Send + Sync {
    fn components(&self) -> &[Arc<Component>];

    /// Frees what the model keeps outside any account, only to save time. What is slow to make again goes only if the
    /// runtime takes more than `target` bytes.
    fn trim(&self, target: u64);
}

pub struct Ledger {
    limit: u64,
    /// Weights and activations, and with the stores too.
    fixed: AtomicU64,
    used: AtomicU64,
    models: Mutex<Vec<Weak<dyn ModelMemory>>>,
    /// Counts uses of sessions, to tell which has been idle longest.
    clock: AtomicU64,
    /// The sessions that may have pages. The first gives them up first.
    holders: Mutex<BTreeMap<Claim, Weak<dyn Evict>>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Claim {
    pub has_job: bool,
    pub last_used: u64,
}

/// A step that is in flight, and may still use pages that nobody holds.
#[derive(Clone, Copy)]
pub struct Stepping<'a> {
    pub component: &'a Component,
    pub batch: &'a Batch,
}

/// The share of one component or adapter. Dropping it gives the memory back.
pub struct Account {
    pub ledger: Arc<Ledger>,
    pub footprint: Footprint,
    /// Changed only between steps.
    sizes: Mutex<PerStore<usize>>,
}

impl Ledger {
    pub fn new(limit: Option<u64>) -> Arc<Self> {
        Arc::new(Self {
            limit: limit.unwrap_or(u64::MAX),
            fixed: AtomicU64::new(0),
            used: AtomicU64::new(0),
            models: Mutex::default(),
            clock: AtomicU64::new(0),
            holders: Mutex::default(),
        })
    }

    pub fn next_use(&self) -> u64 {
        self.clock.fetch_add(1, Relaxed)
    }

    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    /// Sessions may have to make way for the model, which [`Self::keep_to_limit`] sees to.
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

    pub fn models(&self) -> Vec<Arc<dyn ModelMemory>> {
        self.models.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// The components of all loaded models.
    pub fn components(&self) -> Vec<Arc<Component>> {
        self.models().iter().flat_map(|model| model.components()).cloned().collect()
    }

    /// Whether any store has free pages below one that is held, and so can't give their room back.
    pub fn has_gaps(&self) -> bool {
        self.components().iter().any(|component| {
            Store::ALL
                .into_iter()
                .filter_map(|store| component.pools.get(store))
                .any(|pool| pool.held() < pool.size_with(0))
        })
    }

    pub fn register(&self, model: Weak<impl ModelMemory + 'static>) {
        let mut models = self.models.lock();
        models.retain(|model| model.strong_count() > 0);
        models.push(model);
    }

    /// Moves a session among those that may have pages. `None` is for one that has none.
    pub fn change_claim(&self, session: &Weak<dyn Evict>, old: Option<Claim>, new: Option<Claim>) {
        if old != new {
            let mut holders = self.holders.lock();
            old.map(|claim| holders.remove(&claim));
            holders.extend(new.map(|claim| (claim, session.clone())));
        }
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
    pub fn keep_to_limit(&self) -> Result<()> {
        while self.used() > self.limit && self.reclaim(None)? {}
        Ok(())
    }

    /// Evicts what is idle until at most `target` bytes are held, and frees the pages that nobody holds.
    pub fn give_back(&self, target: u64, stepping: Option<Stepping<'_>>, may_use_gpu: bool) -> Result<()> {
        let components = self.components();
        let held =
            || self.fixed.load(Relaxed) + components.iter().map(|component| component.cache_bytes()).sum::<u64>();
        while held() > target && self.evict(&components, |claim| !claim.has_job) {}
        for component in &components {
            let batch = stepping.filter(|step| std::ptr::eq(step.component, &**component)).map(|step| step.batch);
            // A GPU shrinks a store by copying it, and binds it anew.
            if component.backend == Backend::Cpu || may_use_gpu && batch.is_none() {
                component.give_back(batch)?;
            }
            if batch.is_none() {
                component.executor.lock().release_activations()?;
            }
        }
        Ok(())
    }

    /// Does what a step or a pause kept [`Self::give_back`] from. Call between steps.
    pub fn give_back_the_rest(&self) -> Result<()> {
        // Unmapping the CPU's activations would overrun a slice.
        for component in self.components().iter().filter(|component| component.backend != Backend::Cpu) {
            component.executor.lock().release_activations()?;
        }
        self.shrink(None)
    }

    /// Shrinks the stores to what is held in them, but for the pages that `spared` is about to take. Call between steps.
    fn shrink(&self, spared: Option<(&Component, PerStore<usize>)>) -> Result<()> {
        for component in self.components() {
            let more = spared.filter(|(spared, _)| std::ptr::eq(*spared, &*component)).map(|(_, more)| more);
            component
                .sizes_with(more.unwrap_or_default())
                .try_for_each(|(store, size)| component.shrink(store, size))?;
        }
        Ok(())
    }

    /// Shrinks the stores, or else evicts. Returns whether it could.
    fn reclaim(&self, spared: Option<(&Component, PerStore<usize>)>) -> Result<bool> {
        let before = self.used();
        self.shrink(spared)?;
        Ok(self.used() < before || self.evict(&self.components(), |_| true))
    }

    /// Has a kept system prompt, or else the session with the least claim, give up its pages. Returns whether one did.
    fn evict(&self, components: &[Arc<Component>], may_evict: impl Fn(&Claim) -> bool) -> bool {
        let next_holder = || Some(self.holders.lock().first_entry().filter(|first| may_evict(first.key()))?.remove());
        components.iter().any(|component| component.preambles.evict())
            || std::iter::from_fn(next_holder).any(|session| session.upgrade().is_some_and(|session| session.evict()))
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
        let bytes = self.footprint.weights + self.footprint.activations;
        let sizes = *self.sizes.get_mut();
        self.ledger.fixed.fetch_sub(bytes, Relaxed);
        self.ledger.used.fetch_sub(bytes + self.bytes(sizes), Relaxed);
    }
}

impl Component {
    /// Sees to it that `more` pages can be taken, or returns why they can't. Call between steps.
    pub fn make_room(&self, more: PerStore<usize>) -> Result<Option<Error>> {
        let account = &self.account;
        let ledger = &self.account.ledger;
        let lacking = || {
            let sizes = *account.sizes.lock();
            let mut lacking = PerStore::<usize>::default();
            self.sizes_with(more).for_each(|(store, size)| lacking[store] = size.saturating_sub(sizes[store]));
            lacking
        };
        let spare = |lacking| ledger.limit.checked_sub(ledger.used() + account.bytes(lacking));
        while lacking() != PerStore::default() && spare(lacking()).is_none() {
            if !ledger.reclaim(Some((self, more)))? {
                return Ok(Some(account.refusal(more)));
            }
        }
        while let Some((store, needed)) =
            self.sizes_with(more).find(|&(store, size)| size > account.sizes.lock()[store])
        {
            let wanted = self.executor.lock().grown_size(store, needed);
            match wanted {
                Ok(wanted) => {
                    // A back end may like to grow by more than is needed. It gets half of what is to spare.
                    let affordable = spare(lacking()).unwrap_or(0) / 2 / account.footprint.page[store];
                    self.resize(store, needed + (affordable.min((wanted - needed) as u64) as usize))?;
                }
                Err(_) if self.relieve_device(store)? => {}
                Err(shortage) => return Ok(Some(shortage)),
            }
        }
        Ok(None)
    }

    /// Like [`Ledger::reclaim`], for when the device has no room to grow `store`.
    fn relieve_device(&self, store: Store) -> Result<bool> {
        let ledger = &self.account.ledger;
        let mut components = ledger.components();
        components.retain(|component| component.backend == self.backend);
        for other in components.iter().filter(|&component| !std::ptr::eq(&**component, self)) {
            for store in Store::ALL {
                if other.halve(store)? {
                    return Ok(true);
                }
            }
        }
        let holders: Vec<_> = ledger.holders.lock().values().cloned().collect();
        let mut sessions = holders.iter().filter_map(Weak::upgrade).filter(|each| each.backend() == self.backend);
        let has_evicted =
            components.iter().any(|component| component.preambles.evict()) || sessions.any(|each| each.evict());
        Ok(has_evicted || self.halve(store)?)
    }

    /// Shrinks a store that is at least half empty, if the device has room to copy it. Returns whether it did.
    fn halve(&self, store: Store) -> Result<bool> {
        let held = self.pools.get(store).map_or(0, |pool| pool.size_with(0));
        let size = self.account.sizes.lock()[store];
        let shrinks = size > 0 && 2 * held <= size && self.executor.lock().grown_size(store, held).is_ok();
        if shrinks {
            self.resize(store, held)?;
        }
        Ok(shrinks)
    }

    /// The memory in the pages that are held.
    pub fn cache_bytes(&self) -> u64 {
        self.account.bytes(PerStore::new(|store| self.pools.get(store).map_or(0, |pool| pool.held())))
    }

    fn give_back(&self, in_flight: Option<&Batch>) -> Result<()> {
        let needed = in_flight.map(Batch::pages_needed).unwrap_or_default();
        let in_use: HashSet<_> = in_flight.into_iter().flat_map(Batch::pages_used).collect();
        for (store, size) in self.sizes_with(PerStore::default()) {
            self.shrink(store, size.max(needed[store]))?;
            let mut gaps = self.pools.get(store).map(|pool| pool.gaps()).unwrap_or_default();
            gaps.retain(|&page| !in_use.contains(&(store, page)));
            self.executor.lock().release_pages(store, &gaps)?;
        }
        Ok(())
    }

    fn shrink(&self, store: Store, size: usize) -> Result<()> {
        if size < self.account.sizes.lock()[store] { self.resize(store, size) } else { Ok(()) }
    }

    fn sizes_with(&self, more: PerStore<usize>) -> impl Iterator<Item = (Store, usize)> {
        Store::ALL.into_iter().filter_map(move |store| Some((store, self.pools.get(store)?.size_with(more[store]))))
    }

    fn resize(&self, store: Store, size: usize) -> Result<()> {
        self.executor.lock().resize(store, size)?;
        let account = &self.account;
        let old = std::mem::replace(&mut self.account.sizes.lock()[store], size);
        account.ledger.used.fetch_add(size as u64 * account.footprint.page[store], Relaxed);
        account.ledger.used.fetch_sub(old as u64 * account.footprint.page[store], Relaxed);
        Ok(())
    }
}
