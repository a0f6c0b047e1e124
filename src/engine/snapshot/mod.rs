//! Snapshots: a session's state at one moment, which shares its pages or exists as bytes.

mod export;
mod file;
mod format;
mod identity;
mod restore;

use std::sync::Arc;

use export::Export;
pub use file::{Open, Save};
use format::{Block, Header};
use parking_lot::Mutex;
pub use restore::Restore;

use super::errands::DeferredDrop;
use super::model::LoadedModel;
use super::runtime::RuntimeCore;
use super::scheduler::{Next, Report, Task};
use super::session::{SessionCore, State};
use crate::backend::Slice;
use crate::cache::{PageTable, Tail};
use crate::error::{Result, bail, ensure};
use crate::ir::{PageId, Store};
use crate::memory::Arena;
use crate::options::{Drive, SnapshotKind};

pub struct SnapshotCore {
    pub runtime: Arc<RuntimeCore>,
    live: Option<Arc<Live>>,
    stored: Mutex<Stored>,
}

pub struct Live {
    model: Arc<LoadedModel>,
    /// The fingerprint of the session's LoRA adapter.
    lora: Option<u64>,
    state: State,
}

enum Stored {
    Nothing,
    /// A caller is still writing them.
    Open(Arena<u8>),
    Sealed(Bytes),
}

#[derive(Clone)]
pub struct Bytes {
    pub data: Arc<DeferredDrop<Arena<u8>>>,
    /// The checksums are known to hold.
    is_verified: bool,
}

impl Bytes {
    fn verified(data: Arena<u8>, runtime: &RuntimeCore) -> Self {
        Self { data: Arc::new(DeferredDrop::new(data, runtime.errands())), is_verified: true }
    }
}

impl Live {
    /// Without the cache and the outputs, which a restore works out again.
    fn compact(&self) -> Self {
        let mut state = self.state.clone();
        state.sequence.evict();
        state.sequence.outputs = None;
        Self { model: self.model.clone(), lora: self.lora, state }
    }
}

impl SnapshotCore {
    pub fn of_session(session: &SessionCore, kind: SnapshotKind) -> Arc<Self> {
        let model = session.model.clone();
        let full = Live { model, lora: session.settings.lora_fingerprint(), state: session.read(State::clone) };
        let live = if kind == SnapshotKind::Compact { full.compact() } else { full };
        Self::new(&session.model.runtime, Some(Arc::new(live)), Stored::Nothing)
    }

    /// With room for `size` bytes, which the host writes.
    pub fn blank(runtime: &Arc<RuntimeCore>, size: u64) -> Result<Arc<Self>> {
        Ok(Self::new(runtime, None, Stored::Open(room_for_bytes(size, runtime)?)))
    }

    fn of_bytes(runtime: &Arc<RuntimeCore>, bytes: Bytes) -> Arc<Self> {
        Self::new(runtime, None, Stored::Sealed(bytes))
    }

    fn new(runtime: &Arc<RuntimeCore>, live: Option<Arc<Live>>, stored: Stored) -> Arc<Self> {
        Arc::new(Self { runtime: runtime.clone(), live, stored: Mutex::new(stored) })
    }

    pub fn messages(self: &Arc<Self>) -> Result<String> {
        match &self.live {
            Some(live) => Ok(live.state.transcript.messages_json()),
            None => Ok(Header::read(&self.exported(None)?.data)?.0.transcript.messages_json()),
        }
    }

    pub fn size(&self) -> u64 {
        match (&*self.stored.lock(), &self.live) {
            (Stored::Open(data), _) => data.len() as u64,
            (Stored::Sealed(bytes), _) => bytes.data.len() as u64,
            (Stored::Nothing, live) => live.as_ref().map_or(0, |live| live.header().write(&live.model.graph).1),
        }
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        let Stored::Open(data) = &mut *self.stored.lock() else {
            bail!(
                InvalidArgument,
                "the snapshot can't change: only a newly created one takes bytes, until it is first used"
            )
        };
        let size = data.len() as u64;
        let count = bytes.len() as u64;
        ensure!(
            offset <= size && count <= size - offset,
            InvalidArgument,
            "{count} bytes at {offset} don't fit a snapshot of {size}"
        );
        data[offset as usize..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    /// The snapshot's bytes, if it has any. From then on they can't change.
    fn sealed(&self) -> Option<Bytes> {
        let mut stored = self.stored.lock();
        let bytes = match std::mem::replace(&mut *stored, Stored::Nothing) {
            Stored::Nothing => return None,
            Stored::Open(data) => Bytes { is_verified: false, ..Bytes::verified(data, &self.runtime) },
            Stored::Sealed(bytes) => bytes,
        };
        *stored = Stored::Sealed(bytes.clone());
        Some(bytes)
    }

    /// The snapshot's bytes. It waits for them to be made if there are none yet.
    pub fn exported(self: &Arc<Self>, priority: Option<i64>) -> Result<Bytes> {
        if self.sealed().is_none() {
            let scheduler = &self.runtime.scheduler;
            let task = MakeBytes::new(self)?;
            // Waiting here would hang an `_async` call, and perhaps the only thread that could resume.
            ensure!(
                task.outlasts_pause() || !scheduler.is_paused(),
                Busy,
                "the snapshot's cache is on the GPU, and its runtime is paused: resume it, or set `kind` to compact"
            );
            scheduler.run(task, priority)?;
        }
        Ok(self.sealed().expect("they were just made"))
    }
}

/// Makes a snapshot's bytes, and leaves them with it.
pub struct MakeBytes {
    snapshot: Arc<SnapshotCore>,
    export: Option<Export>,
}

impl MakeBytes {
    pub fn new(snapshot: &Arc<SnapshotCore>) -> Result<Self> {
        let export = snapshot.live.as_ref().filter(|_| snapshot.sealed().is_none()).map(Export::new).transpose()?;
        Ok(Self { snapshot: snapshot.clone(), export })
    }
}

impl Task for MakeBytes {
    fn outlasts_pause(&self) -> bool {
        !self.export.as_ref().is_some_and(Export::needs_gpu)
    }

    fn poll(&mut self, slice: Slice, report: &Report) -> Result<Next> {
        let Some(export) = &mut self.export else { return Ok(Next::Finished) };
        let next = export.advance(slice, report)?;
        if matches!(next, Next::Finished) {
            *self.snapshot.stored.lock() = Stored::Sealed(export.take());
        }
        Ok(next)
    }
}

pub fn room_for_bytes(size: u64, runtime: &RuntimeCore) -> Result<Arena<u8>> {
    let len = size.try_into().unwrap_or(usize::MAX);
    if runtime.drive == Drive::Manual { Arena::of_small_pages(len) } else { Arena::new(len) }
}

pub fn page_of(block: Block, full: &PageTable, tail: &Tail) -> PageId {
    match block.store {
        Store::Full => full.id(block.index),
        Store::Window => tail.window.id(block.index),
        Store::State => tail.state.as_ref().expect("a tail after a token has state").id,
        Store::Head | Store::Source => unreachable!("no snapshot has their pages"),
    }
}
