//! A load's use of the cache of weights: mapping the matrices that it has, and leaving the others there.

use std::io;
use std::sync::Arc;

use super::LoadMode;
use crate::engine::errands::Runner;
use crate::engine::memory::Component;
use crate::engine::model::PlacedModel;
use crate::engine::runtime::RuntimeCore;
use crate::error::Result;
use crate::formats::{CHUNK_BYTES, CacheDraft, CacheEntry, Record, Unchecked};
use crate::memory::HUGE_PAGE;
use crate::options::ModelOptions;

/// What an errand checks before it looks whether the load has ended.
const CHECKED_BYTES: usize = 32 * HUGE_PAGE;

pub struct Caching {
    runtime: Arc<RuntimeCore>,
    /// Errands would run inside the host's frames, so files are checked and written in slices.
    is_sliced: bool,
    checking_threads: usize,
    /// For each component that is mapped, the model's fingerprint.
    pub mapped: Vec<Option<u64>>,
    unchecked: Vec<(Cacheable, Unchecked)>,
    drafts: Vec<(Cacheable, CacheDraft)>,
}

/// A component whose back end gives its packed weights.
struct Cacheable {
    index: usize,
    component: Arc<Component>,
    entry: CacheEntry,
    len: usize,
}

impl Caching {
    /// `files` are those that the model was built from.
    pub fn open(
        model: &PlacedModel,
        files: &Record,
        options: &ModelOptions,
        mode: LoadMode,
        has_ended: impl Fn() -> bool,
    ) -> Result<Self> {
        let runtime = &model.runtime;
        let is_in_frames = mode.is_in_frames(runtime);
        let mut caching = Self {
            runtime: runtime.clone(),
            is_sliced: is_in_frames && runtime.errands().runner == Runner::Caller,
            // More threads would take the core of the host's frames.
            checking_threads: if is_in_frames { 1 } else { runtime.own_threads() },
            mapped: vec![None; model.components.len()],
            unchecked: Vec::new(),
            drafts: Vec::new(),
        };
        let Some(cache) = &runtime.weight_cache else { return Ok(caching) };
        let packed = |(index, component): (usize, &Arc<Component>)| {
            Some((index, component.clone(), component.executor.lock().packed_weights()?.len()))
        };
        let packed: Vec<_> = model.components.iter().enumerate().filter_map(packed).collect();
        // The version takes samples of every file, so a model on a GPU does without.
        if packed.is_empty() {
            return Ok(caching);
        }
        let Some(version) = files.version()? else { return Ok(caching) };
        for (index, component, len) in packed {
            let formats = format!("{:?} {:?}", options.weights, component.graph.matrices);
            let entry = cache.entry(version, (index, component.device.name(), formats), "");
            let cacheable = Cacheable { index, component, entry, len };
            match cacheable.entry.open() {
                Some(file) => caching.unchecked.push((cacheable, file)),
                None => caching.begin_draft(cacheable),
            }
        }
        while !caching.is_sliced && !has_ended() && caching.check(CHECKED_BYTES) {}
        Ok(caching)
    }

    /// Checks a little of the files that were found. Returns whether there was any left.
    pub fn check_some(&mut self) -> bool {
        self.check(CHUNK_BYTES)
    }

    /// For a model that lacks some of its matrices.
    pub fn abandon(&mut self) {
        let drafts = self.drafts.drain(..).map(|(_, draft)| draft);
        let files = self.unchecked.drain(..).map(|(_, file)| file);
        self.runtime.errands().discard((Vec::from_iter(drafts), Vec::from_iter(files)));
    }

    /// Call once every matrix has been copied. Writes a little, and returns whether more is left for slices.
    pub fn write_some(&mut self) -> bool {
        self.is_sliced && self.write(CHUNK_BYTES)
    }

    /// Writes the rest. Unless that would stall a frame, the files then replace the memory that was packed.
    pub fn finish(mut self, fingerprint: u64, has_ended: impl Fn() -> bool) {
        // Writing whole huge pages lets the system cache, and later map, the file as such.
        while self.write(HUGE_PAGE) {
            if has_ended() {
                return;
            }
        }
        for (cacheable, draft) in std::mem::take(&mut self.drafts) {
            if let Err(cause) = draft.complete(fingerprint, !self.is_sliced) {
                self.warn(&cacheable, &cause);
                continue;
            }
            self.runtime.log(&format!("the weights were written to {}", cacheable.entry.path.display()));
            self.unchecked.extend(cacheable.entry.open().map(|file| (cacheable, file)));
        }
        while !self.is_sliced && !has_ended() && self.check(CHECKED_BYTES) {}
    }

    fn check(&mut self, most: usize) -> bool {
        let Some((cacheable, mut file)) = self.unchecked.pop() else { return false };
        if file.check(most, self.runtime.pool.placement(), self.checking_threads) {
            self.unchecked.push((cacheable, file));
        } else if let Some(cached) = file.if_sound() {
            cacheable.component.executor.lock().map_weights(cached.packed);
            self.mapped[cacheable.index] = Some(cached.fingerprint);
            self.runtime.log(&format!("the weights are mapped from {}", cacheable.entry.path.display()));
        } else {
            self.begin_draft(cacheable);
        }
        true
    }

    fn begin_draft(&mut self, cacheable: Cacheable) {
        let len = cacheable.len;
        match cacheable.entry.draft(len) {
            Ok(Some(draft)) => self.drafts.push((cacheable, draft)),
            Ok(None) => self.runtime.log(&format!("`cache_limit` or the disk has no room for {len} bytes of weights")),
            Err(cause) => self.warn(&cacheable, &cause),
        }
    }

    fn write(&mut self, most: usize) -> bool {
        for index in 0..self.drafts.len() {
            let (Cacheable { component, .. }, draft) = &mut self.drafts[index];
            let outcome = draft.write(component.executor.lock().packed_weights().expect("it has given them"), most);
            match outcome {
                Ok(false) => {}
                Ok(true) => return true,
                Err(cause) => {
                    let (cacheable, _) = self.drafts.remove(index);
                    self.warn(&cacheable, &cause);
                    return true;
                }
            }
        }
        false
    }

    fn warn(&self, cacheable: &Cacheable, cause: &io::Error) {
        let path = cacheable.entry.path.display();
        let cure = "set `cache_dir` to a folder that may be written and has room, or `cache_limit` to 0";
        self.runtime.log(&format!("warning: can't cache the weights as {path}: {cause}; {cure}"));
    }
}
