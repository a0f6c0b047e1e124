//! Embedding texts, packed whole into steps.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{Demand, Next, StepBuilder, StepResults, Task};
use crate::backend::Slice;
use crate::cache::PageTable;
use crate::engine::Token;
use crate::engine::job::Report;
use crate::engine::model::LoadedModel;
use crate::error::Result;
use crate::memory::reserved;
use crate::models::HIDDEN;
use crate::options::Pooling;

pub(in crate::engine) struct Recipe {
    pub pooling: Pooling,
    pub dimensions: usize,
    pub normalize: bool,
}

pub(in crate::engine) struct Embed {
    pub recipe: Recipe,
    /// Before truncation.
    pub token_counts: Vec<usize>,
    model: Arc<LoadedModel>,
    waiting: VecDeque<Vec<Token>>,
    /// The keys and values of the texts in flight.
    tables: Vec<PageTable>,
    /// Room for all the vectors, so that a lack of memory shows before any work. It becomes the job's stream.
    room: Option<Vec<f32>>,
}

impl Embed {
    pub fn new(model: Arc<LoadedModel>, recipe: Recipe, texts: usize) -> Result<Self> {
        let room = Some(reserved(texts.saturating_mul(recipe.dimensions))?);
        Ok(Self {
            recipe,
            token_counts: reserved(texts)?,
            model,
            waiting: reserved(texts)?.into(),
            tables: Vec::new(),
            room,
        })
    }

    pub fn push(&mut self, tokens: Vec<Token>, count_before_truncation: usize) {
        self.waiting.push_back(tokens);
        self.token_counts.push(count_before_truncation);
    }
}

impl Task for Embed {
    fn poll(&mut self, _: Slice, _: &Report) -> Result<Next> {
        if self.waiting.is_empty() && self.tables.is_empty() {
            return Ok(Next::Finished);
        }
        Ok(Next::Step(Demand { model: self.model.clone(), program: self.model.outline.forward, is_decoding: false }))
    }

    fn schedule(&mut self, step: &mut StepBuilder<'_>) -> Result<()> {
        while let Some(tokens) =
            self.waiting.pop_front_if(|tokens| tokens.len() <= step.free_rows() && step.free_outputs() > 0)
        {
            let mut table = PageTable::default();
            let rows = step.push(&mut table, &tokens)?;
            self.tables.push(table);
            step.batch.outputs.push(match self.recipe.pooling {
                Pooling::Mean => rows,
                Pooling::Cls => rows.start..rows.start + 1,
                Pooling::Last => rows.end - 1..rows.end,
            });
        }
        Ok(())
    }

    fn absorb(&mut self, results: &StepResults<'_>, report: &Report) -> Result<()> {
        self.tables.clear();
        report.update(|output| {
            if let Some(room) = self.room.take() {
                output.floats = room.into();
            }
            for pooled in results.rows(HIDDEN).chunks(self.model.outline.hidden) {
                let vector = &pooled[..self.recipe.dimensions];
                let length = vector.iter().map(|value| value * value).sum::<f32>().sqrt();
                let divisor = if self.recipe.normalize { length.max(1e-12) } else { 1.0 };
                output.floats.extend(vector.iter().map(|value| value / divisor));
            }
            output.progress = 1.0 - self.waiting.len() as f32 / self.token_counts.len() as f32;
        });
        Ok(())
    }

    fn finish(self: Box<Self>, ending: Result<()>, _: &Report) -> Result<serde_json::Value> {
        ending.map(|()| serde_json::json!({ "dimensions": self.recipe.dimensions, "token_counts": self.token_counts }))
    }
}
