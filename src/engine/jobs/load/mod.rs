//! Loading a model.
//!
//! Reading headers, compiling shaders and parsing the tokenizer can't be cut into slices, so they are errands.
//! Matrices that the cache of weights lacks are then copied slice by slice.

mod caching;
mod upload;

use std::path::Path;
use std::sync::{Arc, LazyLock};

use upload::Upload;

use super::Loaded;
use crate::backend::Slice;
use crate::engine::errands::{DeferredDrop, Offloaded, Runner};
use crate::engine::model::{LoadedModel, TextFiles};
use crate::engine::runtime::RuntimeCore;
use crate::engine::scheduler::{JobResult, Next, Report, Task};
use crate::error::Result;
use crate::families;
use crate::formats::{Folder, Loan};
use crate::options::{Drive, ModelOptions};

pub struct Load {
    opening: Offloaded<Upload>,
    upload: Option<Upload>,
    text: DeferredDrop<Offloaded<TextFiles>>,
    closing: Option<Offloaded<LoadedModel>>,
    loaded: Option<Arc<LoadedModel>>,
    loan: Loan,
}

/// Whether the thread that asked for a load waits for it.
#[derive(Clone, Copy, PartialEq)]
pub enum LoadMode {
    Blocking,
    Async,
}

impl LoadMode {
    /// Whether the load goes on under the budgets of a host's frames.
    fn is_in_frames(self, runtime: &RuntimeCore) -> bool {
        self == Self::Async && runtime.drive == Drive::Manual
    }
}

impl Load {
    /// Starts two errands: one opens the weights, and the other reads the text files.
    pub fn new(runtime: &Arc<RuntimeCore>, path: &Path, options: &ModelOptions, mode: LoadMode) -> Result<Self> {
        options.check()?;
        let loan = Loan::new(options.source.as_ref())?;
        // Whichever errand comes first opens the folder for both.
        let folder = Arc::new(LazyLock::new(loan.opener(path, &families::REGISTRY)));
        let folder = move || (**folder).clone();
        let opening = start_opening(runtime, folder.clone(), options.clone(), mode, &loan)?;
        let own_template = options.chat_template.clone();
        let cache = runtime.weight_cache.clone();
        let text = runtime.offload(move || TextFiles::read(&folder()?, own_template.as_deref(), cache.as_ref()))?;
        Ok(Self {
            opening,
            upload: None,
            text: DeferredDrop::new(text, runtime.errands()),
            closing: None,
            loaded: None,
            loan,
        })
    }
}

fn start_opening(
    runtime: &Arc<RuntimeCore>,
    folder: impl FnOnce() -> Result<Folder> + Send + 'static,
    options: ModelOptions,
    mode: LoadMode,
    loan: &Loan,
) -> Result<Offloaded<Upload>> {
    let is_in_frames = runtime.drive == Drive::Manual && runtime.errands().runner != Runner::Caller;
    let has_ended = loan.watcher();
    let owner = runtime.clone();
    let assistant = options.assistant.as_ref().map(|path| loan.opener(path.as_ref(), &families::REGISTRY));
    runtime.offload(move || {
        let assistant = assistant.map(|open| open()).transpose()?;
        let mut upload = Upload::open(owner, &folder()?, assistant.as_ref(), &options, mode, &has_ended)?;
        if is_in_frames {
            upload.prepare_for_frames(mode, has_ended)?;
        }
        Ok(upload)
    })
}

impl Drop for Load {
    fn drop(&mut self) {
        if let Some(Upload { model, reader, mut caching, table, .. }) = self.upload.take() {
            model.runtime.errands().discard((reader, table));
            caching.abandon();
        }
    }
}

impl Task for Load {
    fn poll(&mut self, slice: Slice, report: &Report) -> Result<Next> {
        if let Some(closing) = &self.closing {
            let Some(loaded) = closing.take()?.map(Arc::new) else { return Ok(Next::Blocked) };
            loaded.runtime.ledger.register(Arc::downgrade(&loaded));
            self.loaded = Some(loaded);
            return Ok(Next::Finished);
        }
        if self.upload.is_none() {
            self.upload = self.opening.take()?;
        }
        let Some(upload) = &mut self.upload else { return Ok(Next::Blocked) };
        let fingerprint = loop {
            if !slice.may_wait && upload.waits_for_disk() || upload.waits_for_device(slice)? {
                report.update(|streams| streams.progress = upload.progress());
                return Ok(Next::Device);
            }
            if let Some(fingerprint) = upload.advance(slice)? {
                break fingerprint;
            }
            if slice.is_over() {
                report.update(|streams| streams.progress = upload.progress());
                return Ok(Next::Again);
            }
        };
        while upload.caching.write_some() {
            if slice.is_over() {
                return Ok(Next::Again);
            }
        }

        let Some(text) = self.text.take()? else { return Ok(Next::Blocked) };
        let Upload { model, reader, caching, .. } = self.upload.take().expect("it was just borrowed");
        let model = model.finish(fingerprint, text);
        // Giving back large buffers can't be cut into slices, and nor can closing files.
        let runtime = model.runtime.clone();
        let close = self.loan.closer();
        let has_ended = self.loan.watcher();
        self.closing = Some(runtime.offload(move || {
            drop(reader);
            close();
            caching.finish(fingerprint, has_ended);
            Ok(model)
        })?);
        Ok(Next::Again)
    }

    fn finish(mut self: Box<Self>, ending: Result<()>, _: &Report) -> Result<Box<dyn JobResult>> {
        ending?;
        Ok(Box::new(Loaded(self.loaded.take())))
    }
}
