//! A step as tasks see it: the room that is left in the batch, and afterwards their share of the results.

use std::ops::Range;

use crate::backend::Executor;
use crate::cache::PageTable;
use crate::engine::model::LoadedModel;
use crate::error::Result;
use crate::ir::{Batch, Graph, ProgramId};

pub struct StepBuilder<'a> {
    pub batch: &'a mut Batch,
    model: &'a LoadedModel,
    executor: &'a mut dyn Executor,
    rows: usize,
}

impl<'a> StepBuilder<'a> {
    /// A step of at most `rows` rows.
    pub(in crate::engine) fn new(
        model: &'a LoadedModel,
        executor: &'a mut dyn Executor,
        batch: &'a mut Batch,
        rows: usize,
    ) -> Self {
        Self { batch, model, executor, rows: rows.min(model.graph.limits.rows) }
    }

    pub fn free_rows(&self) -> usize {
        self.rows - self.batch.tokens.len()
    }

    pub fn free_outputs(&self) -> usize {
        self.model.graph.limits.outputs - self.batch.outputs.len()
    }

    /// Adds tokens that continue what `table` holds, and returns their rows. On failure the batch is unchanged.
    pub fn push(&mut self, table: &mut PageTable, tokens: &[i32]) -> Result<Range<usize>> {
        let position = table.len();
        let copy = table.extend(tokens.len(), &self.model.pages);
        self.executor.reserve_pages(table.ids().max().map_or(0, |id| id as usize + 1))?;
        self.batch.copies.extend(copy);
        Ok(self.batch.push(tokens, position, table.ids()))
    }

    /// Asks for an output for each of `rows`.
    pub fn want_each(&mut self, rows: Range<usize>) {
        self.batch.outputs.extend(rows.map(|row| row..row + 1));
    }
}

pub struct StepResults<'a> {
    graph: &'a Graph,
    program: ProgramId,
    executor: &'a dyn Executor,
    outputs: Range<usize>,
}

impl<'a> StepResults<'a> {
    pub fn new(graph: &'a Graph, program: ProgramId, executor: &'a dyn Executor, outputs: Range<usize>) -> Self {
        Self { graph, program, executor, outputs }
    }

    /// Some of the task's outputs, counted from its first.
    pub fn part(&self, outputs: Range<usize>) -> Self {
        Self { outputs: self.outputs.start + outputs.start..self.outputs.start + outputs.end, ..*self }
    }

    /// The task's rows of one of the program's results, end to end.
    pub fn rows(&self, result: usize) -> &[f32] {
        let width = self.graph[self.graph[self.program].results[result]].width;
        &self.executor.result(result)[self.outputs.start * width..self.outputs.end * width]
    }
}
