//! Fetching tokens' embeddings from wherever the table lives.

use std::sync::Arc;

use super::{Demand, Next, StepBuilder, StepResults, Task};
use crate::backend::Slice;
use crate::engine::Token;
use crate::engine::job::Report;
use crate::engine::model::LoadedModel;
use crate::error::Result;
use crate::memory::reserved;

pub(in crate::engine) struct Lookup {
    model: Arc<LoadedModel>,
    tokens: Vec<Token>,
    rows: Vec<f32>,
}

impl Lookup {
    pub fn new(model: Arc<LoadedModel>, tokens: &[Token]) -> Result<Self> {
        Ok(Self { rows: reserved(tokens.len().saturating_mul(model.outline.hidden))?, tokens: tokens.to_vec(), model })
    }

    fn waiting(&self) -> &[Token] {
        &self.tokens[self.rows.len() / self.model.outline.hidden..]
    }
}

impl Task for Lookup {
    fn poll(&mut self, _: Slice, report: &Report) -> Result<Next> {
        if self.waiting().is_empty() {
            report.update(|output| output.floats = std::mem::take(&mut self.rows).into());
            return Ok(Next::Finished);
        }
        let (program, rows) = (self.model.outline.lookup, self.waiting().len());
        Ok(Next::Step(Demand::new(&self.model, program, rows)))
    }

    fn schedule(&mut self, step: &mut StepBuilder<'_>) -> Result<()> {
        let count = self.waiting().len().min(step.free_rows()).min(step.free_outputs());
        if count > 0 {
            let rows = step.batch.push(&self.waiting()[..count], 0).rows.clone();
            step.want_each(rows);
        }
        Ok(())
    }

    fn absorb(&mut self, results: &StepResults<'_>, _: &Report) -> Result<()> {
        self.rows.extend(results.rows(0));
        Ok(())
    }
}
