//! Loading a model.
//!
//! Reading headers, compiling pipelines and parsing the tokenizer can't be cut into slices, so they run on threads of
//! their own, or in the calling thread of a runtime that may start none. Matrices are then copied slice by slice.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::{Next, Task};
use crate::backend::{Executor, ROW_GRAIN, Slice};
use crate::engine::job::Report;
use crate::engine::model::LoadedModel;
use crate::engine::runtime::Shared;
use crate::engine::scheduler::Offloaded;
use crate::engine::{Model, ModelInfo};
use crate::error::{Result, error};
use crate::ir::{Graph, Id};
use crate::load::{EmbedderConfig, Folder, GenerationConfig};
use crate::models::{self, Blueprint, MatrixSource};
use crate::options::{Backend, Drive, ModelOptions};
use crate::text::{ChatTemplate, Tokenizer};

/// The weights that one thread converts at a time: well under a millisecond's work.
const THREAD_RUN_WEIGHTS: usize = 128 << 10;

pub(in crate::engine) struct Load {
    opening: Offloaded<Upload>,
    upload: Option<Upload>,
    text: Offloaded<(Result<Tokenizer>, Result<ChatTemplate>)>,
}

/// A model that lacks its tokenizer and some of its matrices.
struct Upload {
    model: LoadedModel,
    sources: Vec<MatrixSource>,
    /// The next matrix to copy, and its next row.
    matrix: usize,
    row: usize,
    bytes_done: u64,
    buffer: Vec<u8>,
}

impl Load {
    pub fn new(runtime: &Arc<Shared>, path: &Path, options: &ModelOptions) -> Result<Self> {
        options.check()?;
        let folder = Folder::open(path)?;
        let (shared, weights_folder, options) = (runtime.clone(), folder.clone(), options.clone());
        let opening = offload(runtime, move || Upload::open(shared, &weights_folder, &options))?;
        Ok(Self { opening, upload: None, text: offload(runtime, move || read_text_files(&folder))? })
    }
}

fn offload<T: Send + 'static>(
    runtime: &Shared,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<Offloaded<T>> {
    if runtime.drive == Drive::Manual && runtime.pool.threads() == 1 {
        return Ok(Offloaded::ready(work()));
    }
    runtime.scheduler.offload(work)
}

fn read_text_files(folder: &Folder) -> Result<(Result<Tokenizer>, Result<ChatTemplate>)> {
    let tokenizer = Tokenizer::read(folder)?.ok_or_else(|| folder.missing("tokenizer.json"));
    let template = tokenizer.as_ref().map_err(Clone::clone).and_then(|tokenizer| ChatTemplate::read(folder, tokenizer));
    Ok((tokenizer, template))
}

impl Task for Load {
    fn poll(&mut self, slice: Slice, report: &Report) -> Result<Next> {
        if self.upload.is_none() {
            self.upload = self.opening.take()?;
        }
        let Some(upload) = &mut self.upload else { return Ok(Next::Blocked) };
        while upload.matrix < upload.sources.len() {
            upload.copy_rows()?;
            if Instant::now() >= slice.deadline {
                report.update(|output| {
                    output.progress = upload.bytes_done as f32 / upload.model.info.weight_bytes as f32
                });
                return Ok(Next::Again);
            }
        }

        let Some((tokenizer, template)) = self.text.take()? else { return Ok(Next::Blocked) };
        let mut model = self.upload.take().expect("it was just borrowed").model;
        model.generation.eos.extend(tokenizer.as_ref().ok().and_then(Tokenizer::eos));
        (model.tokenizer, model.template) =
            (tokenizer.map(|tokenizer| tokenizer.limited_to(model.outline.vocab)), template);
        report.update(|output| output.model = Some(Model { loaded: Arc::new(model) }));
        Ok(Next::Finished)
    }
}

impl Upload {
    fn open(runtime: Arc<Shared>, folder: &Folder, options: &ModelOptions) -> Result<Self> {
        let config = folder.required_config("config.json")?;
        let Blueprint { graph, sources, outline } = models::build(folder, &config, options)?;
        let (graph, architecture) = (Arc::new(graph), config.require::<String>("model_type")?);
        let generation = GenerationConfig::read(folder, &config)?;
        let embedder = match outline.is_decoder {
            true => Err(error!(
                Unsupported,
                "a {architecture} model is a decoder: embedding needs an encoder, such as BERT"
            )),
            false => Ok(EmbedderConfig::read(folder, outline.positions)?),
        };

        let name = folder.root().display().to_string();
        let (executor, backend, device) = place(&runtime, &graph, &name)?;
        runtime.log(&format!("{name} runs on the {} ({device})", backend.name().to_uppercase()));
        for key in &generation.not_applied {
            runtime.log(&format!("warning: `{key}` in the generation_config.json of {name} is not applied"));
        }

        let info = ModelInfo {
            architecture,
            is_decoder: outline.is_decoder,
            vocab_size: outline.vocab,
            hidden_size: outline.hidden,
            layers: outline.layers,
            context: embedder.as_ref().map_or(outline.positions, |embedder| embedder.max_tokens),
            weight_bytes: graph
                .matrices
                .iter()
                .map(|matrix| (matrix.rows * matrix.format.row_bytes(matrix.cols)) as u64)
                .sum(),
            backend,
            device,
        };
        let unread = error!(Internal, "the tokenizer has not been read");
        let model = LoadedModel {
            runtime,
            info,
            outline,
            graph,
            executor: Mutex::new(executor),
            pages: Default::default(),
            tokenizer: Err(unread.clone()),
            template: Err(unread),
            embedder,
            generation,
            vocabulary: Default::default(),
        };
        Ok(Self { model, sources, matrix: 0, row: 0, bytes_done: 0, buffer: Vec::new() })
    }

    /// Converts and stores the next run of rows.
    fn copy_rows(&mut self) -> Result<()> {
        let (id, pool) = (Id::new(self.matrix), &self.model.runtime.pool);
        let (matrix, source): (crate::ir::Matrix, _) = (self.model.graph[id], &self.sources[self.matrix]);
        let run = (pool.threads() * THREAD_RUN_WEIGHTS).div_ceil(matrix.cols).next_multiple_of(ROW_GRAIN);
        let (first, rows, row_bytes) =
            (self.row, run.min(matrix.rows - self.row), matrix.format.row_bytes(matrix.cols));

        const TILE_ROWS: usize = 8;
        self.buffer.resize(rows * row_bytes, 0);
        pool.for_each_chunk(&mut self.buffer, TILE_ROWS * row_bytes, |tile, bytes| {
            for (row, bytes) in (first + tile * TILE_ROWS..).zip(bytes.chunks_mut(row_bytes)) {
                source.read_row(row, matrix.format, bytes);
            }
        });
        self.model.executor.get_mut().write_rows(id, first, &self.buffer)?;

        self.bytes_done += self.buffer.len() as u64;
        self.row += rows;
        if self.row == matrix.rows {
            source.drop_pages();
            (self.matrix, self.row) = (self.matrix + 1, 0);
        }
        Ok(())
    }
}

/// On the GPU if there is one and the model fits it, else on the CPU if that is allowed.
fn place(runtime: &Shared, graph: &Arc<Graph>, name: &str) -> Result<(Box<dyn Executor>, Backend, String)> {
    if let Some(gpu) = &runtime.gpu {
        match gpu.create(graph) {
            Ok(executor) => return Ok((executor, Backend::Gpu, gpu.name())),
            Err(cause) if runtime.cpu.is_none() => return Err(cause),
            Err(cause) => runtime.log(&format!("{name} can't run on the GPU: {cause}")),
        }
    }
    let cpu = runtime.cpu.as_ref().expect("a runtime has a device");
    Ok((cpu.create(graph)?, Backend::Cpu, cpu.name()))
}
