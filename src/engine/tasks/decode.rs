//! Running a session's pending tokens, in as many steps as it takes.

use std::sync::Arc;

use super::{Demand, Next, StepBuilder, StepResults, Task};
use crate::backend::Slice;
use crate::cache::Outputs as OutputRows;
use crate::engine::job::Report;
use crate::engine::state::Lease;
use crate::error::Result;
use crate::memory::reserved;
use crate::models::{HIDDEN, LOGITS};
use crate::options::Outputs;

pub(in crate::engine) struct Decode {
    pub lease: Lease,
    wanted: Outputs,
    rows: OutputRows,
    /// The tokens that were pending at the start, and those of them whose step hasn't ended.
    total: usize,
    unfinished: usize,
}

impl Decode {
    pub fn new(lease: Lease, wanted: Outputs) -> Result<Self> {
        let mut decode = Self { lease, wanted, rows: OutputRows::default(), total: 0, unfinished: 0 };
        decode.restart()?;
        Ok(decode)
    }

    /// Takes up tokens that were appended since the last ones were run.
    pub fn restart(&mut self) -> Result<()> {
        self.total = self.lease.state.sequence.pending();
        self.unfinished = self.total;
        let rows = match self.wanted {
            Outputs::All => self.total,
            Outputs::Last => 1,
            Outputs::None => 0,
        };
        let outline = &self.lease.session.model.outline;
        self.rows = OutputRows { logits: reserved(rows * outline.vocab)?, hidden: reserved(rows * outline.hidden)? };
        Ok(())
    }

    /// `None` once every token has been run.
    pub fn demand(&self) -> Option<Demand> {
        let model = &self.lease.session.model;
        (self.unfinished > 0).then(|| Demand {
            model: model.clone(),
            program: model.outline.forward,
            is_decoding: self.total == 1,
        })
    }
}

impl Task for Decode {
    fn poll(&mut self, _: Slice, _: &Report) -> Result<Next> {
        if let Some(demand) = self.demand() {
            return Ok(Next::Step(demand));
        }
        self.lease.commit();
        Ok(Next::Finished)
    }

    fn schedule(&mut self, step: &mut StepBuilder<'_>) -> Result<()> {
        let sequence = &mut self.lease.state.sequence;
        let (start, pending) = (sequence.cached.len(), sequence.pending());
        let count = step.free_rows().min(match self.wanted {
            Outputs::All => pending.min(step.free_outputs()),
            Outputs::Last if step.free_outputs() == 0 => pending - 1,
            Outputs::Last | Outputs::None => pending,
        });
        if count == 0 {
            return Ok(());
        }
        let (table, tokens) = sequence.next_tokens(count);
        let rows = step.push(table, tokens)?;
        step.batch.embedded.extend(sequence.embedded_rows(start..start + count).flatten());
        match self.wanted {
            Outputs::All => step.want_each(rows),
            Outputs::Last if count == pending => step.want_each(rows.end - 1..rows.end),
            Outputs::Last | Outputs::None => {}
        }
        Ok(())
    }

    fn absorb(&mut self, results: &StepResults<'_>, report: &Report) -> Result<()> {
        let sequence = &mut self.lease.state.sequence;
        self.rows.logits.extend(results.rows(LOGITS));
        self.rows.hidden.extend(results.rows(HIDDEN));
        self.unfinished = sequence.pending();
        if self.unfinished == 0 && self.wanted != Outputs::None {
            sequence.outputs = Some(Arc::new(std::mem::take(&mut self.rows)));
        }
        report.update(|output| output.progress = 1.0 - self.unfinished as f32 / self.total as f32);
        Ok(())
    }
}
