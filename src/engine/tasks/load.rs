//! Loading a model.
//!
//! Reading headers, compiling pipelines and parsing the tokenizer can't be cut into slices, so they run on threads of
//! their own, or in the calling thread of a runtime that may start none. Matrices are then copied slice by slice.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;

use super::{Next, Task};
use crate::backend::{Device, Executor, ROW_GRAIN, Slice};
use crate::cache::Pools;
use crate::engine::job::Report;
use crate::engine::ledger::Account;
use crate::engine::model::LoadedModel;
use crate::engine::plan::with_engine;
use crate::engine::runtime::Shared;
use crate::engine::scheduler::Offloaded;
use crate::engine::spare_rows::SpareRows;
use crate::engine::{Model, ModelInfo};
use crate::error::{Result, Status, ensure, error};
use crate::ir::{Graph, Id, Matrix};
use crate::load::{Checkpoint, EmbedderConfig, Fingerprinter, Folder, GenerationConfig, Holding, Loan, RowReader};
use crate::models::{self, Blueprint, MatrixSource};
use crate::options::{Backend, ModelOptions};
use crate::text::{ChatTemplate, Tokenizer};

/// The weights that one thread converts at a time: well under a millisecond's work.
const THREAD_RUN_WEIGHTS: usize = 128 << 10;

pub(in crate::engine) struct Load {
    opening: Offloaded<Upload>,
    upload: Option<Upload>,
    text: Offloaded<(Result<Tokenizer>, Result<ChatTemplate>)>,
    _loan: Loan,
}

/// A model that lacks its tokenizer and some of its matrices.
struct Upload {
    model: LoadedModel,
    sources: Vec<MatrixSource>,
    /// The next matrix to copy, and its next row.
    matrix: usize,
    row: usize,
    reader: RowReader,
    fingerprinter: Fingerprinter,
    bytes_done: u64,
}

impl Load {
    pub fn new(runtime: &Arc<Shared>, path: &Path, options: &ModelOptions) -> Result<Self> {
        options.check()?;
        let loan = Loan::new(options.source.as_ref())?;
        // Whichever thread comes first opens it for both.
        let folder = Arc::new(LazyLock::new(loan.opener(path)));
        let (shared, weights_folder, options) = (runtime.clone(), folder.clone(), options.clone());
        let opening = runtime.offload(move || Upload::open(shared, &(**weights_folder).clone()?, &options))?;
        let text = runtime.offload(move || read_text_files(&(**folder).clone()?))?;
        Ok(Self { opening, upload: None, text, _loan: loan })
    }
}

fn read_text_files(folder: &Folder) -> Result<(Result<Tokenizer>, Result<ChatTemplate>)> {
    let tokenizer = Tokenizer::read(folder)?.ok_or_else(|| folder.missing("tokenizer.json"));
    let template = tokenizer.as_ref().map_err(Clone::clone).and_then(|tokenizer| ChatTemplate::read(folder, tokenizer));
    // A model can do without a template, but not because its file happened to be unreadable.
    match (&tokenizer, template) {
        (Ok(_), Err(cause)) if matches!(cause.status(), Status::Io | Status::OutOfMemory) => Err(cause),
        (_, template) => Ok((tokenizer, template)),
    }
}

impl Task for Load {
    fn poll(&mut self, slice: Slice, report: &Report) -> Result<Next> {
        if self.upload.is_none() {
            self.upload = self.opening.take()?;
        }
        let Some(upload) = &mut self.upload else { return Ok(Next::Blocked) };
        while upload.fingerprinter.advance(&upload.model.runtime.pool)? || upload.copy_rows()? {
            if slice.is_over() {
                report.update(|output| {
                    output.progress = upload.bytes_done as f32 / upload.model.info.weight_bytes as f32
                });
                return Ok(Next::Again);
            }
        }

        let Some((tokenizer, template)) = self.text.take()? else { return Ok(Next::Blocked) };
        let Upload { mut model, fingerprinter, .. } = self.upload.take().expect("it was just borrowed");
        model.fingerprint = fingerprinter.finish();
        model.generation.eos.extend(tokenizer.as_ref().ok().and_then(Tokenizer::eos));
        (model.tokenizer, model.template) =
            (tokenizer.map(|tokenizer| tokenizer.limited_to(model.outline.vocab)), template);
        let loaded = Arc::new(model);
        loaded.runtime.ledger.register(&loaded);
        report.update(|output| output.model = Some(Model { loaded }));
        Ok(Next::Finished)
    }
}

impl Upload {
    fn open(runtime: Arc<Shared>, folder: &Folder, options: &ModelOptions) -> Result<Self> {
        let config = folder.required_config("config.json")?;
        let mut embedder = EmbedderConfig::read(folder)?;
        let Blueprint { graph, sources, outline, checkpoint, tensors, prediction_head, .. } =
            models::build(&config, &embedder, options, || Checkpoint::open(folder, &config))?;
        // Their folders would keep the model's files open.
        embedder.dense.clear();
        let architecture = config.require::<String>("model_type")?;
        let generation = GenerationConfig::read(folder, &config)?;
        // Only sessions have snapshots.
        let fingerprinter = Fingerprinter::new(tensors, outline.is_decoder);

        let name = folder.root().display().to_string();
        let (graph, executor, account, backend, device) = place(&runtime, graph, &name)?;
        runtime.log(&format!("{name} runs on the {} ({})", backend.name().to_uppercase(), device.name()));
        checkpoint.shelf.warnings().iter().for_each(|warning| runtime.log(&format!("warning: {name} {warning}")));
        for key in &generation.not_applied {
            runtime.log(&format!("warning: `{key}` in the generation_config.json of {name} is not applied"));
        }

        let info = ModelInfo {
            architecture,
            is_decoder: outline.is_decoder,
            vocab_size: outline.vocab,
            hidden_size: outline.hidden,
            layers: outline.layers,
            context: if outline.is_decoder { outline.positions } else { outline.max_text },
            max_text_tokens: outline.max_text,
            labels: outline.classifier.map_or(0, |(_, program)| graph[graph[program].results[0]].width),
            weight_bytes: graph.matrices.iter().map(|matrix| matrix.stored_bytes()).sum(),
            backend,
            device: device.name(),
        };
        let unread = error!(Internal, "the tokenizer has not been read");
        let model = LoadedModel {
            runtime,
            info,
            outline,
            prediction_head,
            fingerprint: 0,
            sources: sources
                .iter()
                .map(|source| MatrixSource { tensor: source.tensor.outline(), ..source.clone() })
                .collect(),
            device,
            pools: Pools::new(&graph),
            graph,
            executor: Mutex::new(executor),
            account,
            sessions: Mutex::default(),
            tokenizer: Err(unread.clone()),
            template: Err(unread),
            embedder,
            generation,
            vocabulary: Default::default(),
            spare_rows: SpareRows::new(outline.vocab),
            paces: Default::default(),
        };
        Ok(Self { model, sources, matrix: 0, row: 0, reader: RowReader::default(), fingerprinter, bytes_done: 0 })
    }

    /// Converts and stores the next run of rows. Returns whether there was one.
    fn copy_rows(&mut self) -> Result<bool> {
        let Some(MatrixSource { tensor: source, columns }) = self.sources.get(self.matrix) else { return Ok(false) };
        let (id, pool) = (Id::new(self.matrix), &self.model.runtime.pool);
        let matrix: Matrix = self.model.graph[id];
        let run = pool.threads() * THREAD_RUN_WEIGHTS.div_ceil(matrix.cols).next_multiple_of(ROW_GRAIN);
        let (first, rows, row_bytes) =
            (self.row, run.min(source.rows - self.row), matrix.format.row_bytes(matrix.cols));

        let holding = Holding { format: matrix.format, columns: columns.clone() };
        self.model.executor.get_mut().write_rows(id, &self.reader.fetch(source, first..first + rows, holding)?)?;

        self.bytes_done += (rows * row_bytes) as u64;
        self.row += rows;
        self.reader.passed.drain(..).for_each(|(stored, end)| self.fingerprinter.pass(&stored, end));
        if self.row == source.rows {
            source.for_each_stored(&mut |stored| self.fingerprinter.pass(stored, stored.blob.len()));
            (self.matrix, self.row) = (self.matrix + 1, 0);
        }
        if self.matrix == self.sources.len() {
            self.fingerprinter.pass_rest();
        }
        Ok(true)
    }
}

type Placed = (Arc<Graph>, Box<dyn Executor>, Account, Backend, Arc<dyn Device>);

/// On the GPU if there is one and the model fits it, else on the CPU if that is allowed.
fn place(runtime: &Shared, graph: Graph, name: &str) -> Result<Placed> {
    let create = |graph: Graph, device: &Arc<dyn Device>, backend: Backend| {
        let account = runtime.ledger.admit("the model", with_engine(device.footprint(&graph), &graph))?;
        let graph = Arc::new(graph);
        Ok((graph.clone(), device.create(&graph)?, account, backend, device.clone()))
    };
    // A GPU's slots are separate buffers, with no room for guards.
    ensure!(
        !graph.has_guards || runtime.cpu.is_some(),
        Unsupported,
        "`guards` work on the CPU alone: set `backend` to cpu"
    );
    if let Some(gpu) = runtime.gpu.as_ref().filter(|_| !graph.has_guards) {
        // Under a limit, the memory is better left to pages.
        let wide = gpu.widened(&graph).filter(|_| !runtime.ledger.has_limit());
        let wide = wide.and_then(|wide| create(wide, gpu, Backend::Gpu).ok());
        match wide.map_or_else(|| create(graph.clone(), gpu, Backend::Gpu), Ok) {
            Err(cause) if runtime.cpu.is_some() => runtime.log(&format!("{name} can't run on the GPU: {cause}")),
            outcome => return outcome,
        }
    }
    create(graph, runtime.cpu.as_ref().expect("a runtime has a device"), Backend::Cpu)
}
