//! Copying a model's matrices from its files to its devices, a few rows at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use super::LoadMode;
use super::caching::Caching;
use crate::backend::{RowSource, Slice};
use crate::engine::errands::DeferredDrop;
use crate::engine::model::{PlacedModel, Unread};
use crate::engine::runtime::RuntimeCore;
use crate::error::Result;
use crate::formats::{Folder, ReadAhead, Record, RowReader, StorageFormat, TableOpening, long_run_rows, run_rows};
use crate::ir::{Id, MatrixId};
use crate::nn::MatrixSource;
use crate::options::{Backend, ModelOptions};
use crate::pipeline::MAIN;

pub struct Upload {
    pub model: PlacedModel,
    pub reader: RowReader,
    pub caching: Caching,
    /// The per-layer embeddings, until they are open.
    pub table: Option<TableOpening>,
    /// The matrices that are still to be copied, each with its component's index, and the first one's next row.
    matrices: VecDeque<(usize, MatrixId, MatrixSource)>,
    row: usize,
    /// Only for a load that goes on in a game's frames.
    read_ahead: Option<ReadAhead>,
    bytes: u64,
    bytes_done: u64,
}

impl Upload {
    pub fn open(
        runtime: Arc<RuntimeCore>,
        folder: &Folder,
        assistant: Option<&Folder>,
        options: &ModelOptions,
        mode: LoadMode,
        has_ended: impl Fn() -> bool,
    ) -> Result<Self> {
        let files = Record::default();
        let folder = folder.recorded_in(&files);
        let assistant = assistant.map(|folder| folder.recorded_in(&files));
        let (model, Unread { sources, table, fingerprinter }) =
            PlacedModel::open(runtime, &folder, assistant.as_ref(), options)?;
        let caching = Caching::open(&model, &files, options, mode, has_ended)?;
        let matrices = sources.into_iter().enumerate().flat_map(|(component, sources)| {
            sources.into_iter().enumerate().map(move |(index, source)| (component, Id::new(index), source))
        });
        let matrices = matrices.collect();
        let reader = RowReader::fingerprinting(fingerprinter);
        let table = table.map(|table| table.opening(&model.runtime.scratch)).transpose()?;
        let bytes = model.info.weight_bytes + table.as_ref().map_or(0, TableOpening::bytes_to_copy);
        let mut upload =
            Self { model, reader, caching, table, matrices, row: 0, read_ahead: None, bytes, bytes_done: 0 };
        upload.skip_mapped();
        Ok(upload)
    }

    /// A component whose weights are mapped from the cache needs none copied.
    fn skip_mapped(&mut self) {
        self.matrices.retain(|&(component, ..)| self.caching.mapped[component].is_none());
    }

    /// Does in errands what would overrun a frame's budget: waiting for the disk, and for the system's pages.
    pub fn prepare_for_frames(
        &mut self,
        mode: LoadMode,
        has_ended: impl Fn() -> bool + Clone + Send + 'static,
    ) -> Result<()> {
        if mode == LoadMode::Async {
            let tensors = self.matrices.iter().map(|(.., source)| source.tensor.clone()).collect();
            let (read_ahead, errand) = ReadAhead::of(tensors, has_ended.clone());
            self.model.runtime.offload(move || {
                errand();
                Ok(())
            })?;
            self.read_ahead = Some(read_ahead);
        }
        // In a virtual machine, first touching one huge page can take longer than a frame's whole budget.
        for component in self.model.components.iter().filter(|component| component.backend == Backend::Cpu) {
            let mut executor = component.executor.lock();
            while mode == LoadMode::Async && !has_ended() && executor.commit_weights() {}
            (0..).take_while(|&run| !has_ended() && executor.touch(run)).for_each(drop);
        }
        Ok(())
    }

    pub fn waits_for_disk(&self) -> bool {
        self.read_ahead.as_ref().is_some_and(|ahead| !ahead.has_passed(self.matrices.len()))
    }

    pub fn waits_for_device(&self, slice: Slice) -> Result<bool> {
        let components = &self.model.components;
        let watched = self.matrices.front().map_or(&components[..], |&(index, ..)| &components[index..=index]);
        watched.iter().try_fold(false, |waits, component| Ok(waits || component.device.is_behind_with_weights(slice)?))
    }

    pub fn progress(&self) -> f32 {
        (self.bytes_done + self.table.as_ref().map_or(0, |table| table.bytes_copied)) as f32 / self.bytes as f32
    }

    /// Does a fraction of a millisecond of work, or up to a long run if the slice may wait. Once none is left, returns the
    /// fingerprint of the weights.
    pub fn advance(&mut self, slice: Slice) -> Result<Option<u64>> {
        if self.caching.check_some() {
            self.skip_mapped();
            return Ok(None);
        }
        if let Some(opening) = &mut self.table {
            if let Some(table) = opening.advance()? {
                self.bytes_done += opening.bytes_copied;
                self.table = None;
                self.model.components[MAIN]
                    .table
                    .get_or_init(|| DeferredDrop::new(table, self.model.runtime.errands()));
            }
            return Ok(None);
        }
        let pool = &self.model.runtime.pool;
        let Some(&(index, id, MatrixSource { tensor: ref source, ref columns })) = self.matrices.front() else {
            return self.caching.mapped[MAIN]
                .map_or_else(|| self.reader.poll_fingerprint(pool), |known| Ok(Some(known)));
        };
        let component = &self.model.components[index];
        let matrix = component.graph[id];
        // On the CPU a long run would save little, and its bytes would add to the peak of memory.
        let is_short = !slice.may_wait || component.backend == Backend::Cpu;
        let rows = if is_short { run_rows(matrix.cols, pool) } else { long_run_rows(matrix.cols, matrix.format, pool) };
        let wanted = self.row..source.rows.min(self.row + rows);
        let storage = StorageFormat { format: matrix.format, columns: columns.clone() };
        let Some(fetched) = self.reader.poll(source, wanted, storage, Some(pool))? else { return Ok(None) };
        let copied = fetched.hand_to(|rows| component.executor.lock().write_rows(id, rows));
        if let Err(cause) = copied {
            self.model.do_without(index, id, cause)?;
            self.caching.abandon();
        }

        self.bytes_done += (fetched.rows().len() * matrix.format.row_bytes(matrix.cols)) as u64;
        self.row = fetched.rows().end;
        if self.row == source.rows {
            self.matrices.pop_front();
            self.row = 0;
        }
        Ok(None)
    }
}
