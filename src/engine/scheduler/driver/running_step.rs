//! A step that has begun, and the handing out of its results.

use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::step_queue::JobEntry;
use crate::backend::{Executor, Pool, Progress, ShortlistedRow, Slice, TableRows};
use crate::engine::memory::Component;
use crate::error::{Result, contain};
use crate::formats::Table;
use crate::ir::{Batch, Op};
use crate::step::StepResults;

/// From this size on, copying a step's results takes longer than waking the pool to share it.
const SHARED_FLOATS: usize = 256 << 10;

pub struct RunningStep {
    /// Weak, so that a step whose jobs were cancelled keeps no component alive.
    pub component: Weak<Component>,
    pub batch: Batch,
    pub members: Vec<Member>,
    /// The rows of the batch whose per-layer embeddings are yet to be read. The executor begins after them.
    unread: Range<usize>,
    progress: Progress,
    /// How long it has taken, if all its jobs are decoding.
    time: Option<Duration>,
    /// When it was left to the GPU.
    waiting_since: Option<Instant>,
    shortlisted: Vec<Arc<dyn ShortlistedRow>>,
    /// The members that have their results.
    served: usize,
}

/// A job that has rows in a step.
pub struct Member {
    pub entry: JobEntry,
    /// The job's range of the batch's outputs.
    pub outputs: Range<usize>,
    pub is_decoding: bool,
}

impl RunningStep {
    pub fn new(component: &Arc<Component>, batch: Batch, members: Vec<Member>) -> Self {
        let has_table =
            matches!(component.graph[batch.program].ops.first(), Some(Op::Given { is_from_table: true, .. }));
        Self {
            component: Arc::downgrade(component),
            unread: 0..if has_table { batch.tokens.len() } else { 0 },
            batch,
            progress: Progress::Paused,
            time: members.iter().all(|member| member.is_decoding).then_some(Duration::ZERO),
            members,
            waiting_since: None,
            shortlisted: Vec::new(),
            served: 0,
        }
    }

    /// Must be called again while rows are unread.
    pub fn begin(&mut self, component: &Component, slice: Slice, pool: &Pool) -> Result<()> {
        if !self.unread.is_empty() {
            self.unread.start = contain(|| self.read_table(component, slice, pool))?;
        }
        if !self.unread.is_empty() {
            return Ok(());
        }
        let start = Instant::now();
        self.progress = contain(|| component.executor.lock().begin(&self.batch))?;
        self.waiting_since = self.is_on_device().then_some(start);
        for member in self.members.iter().take_while(|_| self.is_on_device() && !slice.is_over()) {
            member.entry.job.work(|task, _| task.overlap());
        }
        Ok(())
    }

    fn read_table(&mut self, component: &Component, slice: Slice, pool: &Pool) -> Result<usize> {
        let table: &Table = component.table.get().expect("a load opens the table");
        let rows = TableRows { cols: table.cols, read: &|token, values| table.read(token, values) };
        component.executor.lock().take_table_rows(rows, &mut self.batch, self.unread.start, slice, pool)
    }

    pub fn is_on_device(&self) -> bool {
        self.progress == Progress::Waiting
    }

    /// Returns whether every job has its results. A step that nobody wants any more counts as done.
    pub fn advance(&mut self, slice: Slice, pool: &Pool) -> Result<bool> {
        let Some(component) = self.component.upgrade() else { return Ok(true) };
        let is_unwanted = self.members.iter().all(|member| member.entry.job.has_ended());
        if !self.unread.is_empty() && !is_unwanted {
            return self.begin(&component, slice, pool).map(|()| false);
        }
        let mut executor = component.executor.lock();
        if is_unwanted && (!self.is_on_device() || executor.is_compiling()) {
            return Ok(true);
        }
        if self.progress != Progress::Done {
            self.run(&component, &mut **executor, slice)?;
        }
        Ok(self.progress == Progress::Done && self.hand_out(&component, &**executor, slice, pool))
    }

    fn run(&mut self, component: &Component, executor: &mut dyn Executor, slice: Slice) -> Result<()> {
        let start = self.waiting_since.unwrap_or_else(Instant::now);
        self.time.take_if(|_| executor.is_compiling());
        self.progress = executor.advance(&self.batch, slice)?;
        self.time = self.time.map(|time| time + start.elapsed());
        self.waiting_since = self.is_on_device().then(Instant::now);
        if self.progress == Progress::Done {
            if let Some(time) = self.time {
                component.paces.record(self.batch.program, self.batch.tokens.len(), self.members.len(), time);
            }
            self.shortlisted = executor.take_shortlisted();
        }
        Ok(())
    }

    /// Returns whether every job has its results. A row of logits may be a megabyte, so this too is cut into slices.
    fn hand_out(&mut self, component: &Component, executor: &dyn Executor, slice: Slice, pool: &Pool) -> bool {
        let graph = &*component.graph;
        let program = self.batch.program;
        let all: Vec<_> = (0..graph[program].results.len()).map(|index| executor.result(index)).collect();
        let results =
            |member: &Member| StepResults::new(graph, program, &all, &self.shortlisted, member.outputs.clone());
        let absorb = |member: &Member| member.entry.job.work(|task, report| task.absorb(&results(member), report));

        let width: usize = graph[program].results.iter().map(|&result| graph[result].width).sum();
        if width * self.batch.outputs.len() < SHARED_FLOATS || !self.shortlisted.is_empty() {
            self.members.iter().for_each(absorb);
            return true;
        }
        for member in self.members[self.served..].iter().filter(|member| member.outputs.len() > 1) {
            let mut has_more = false;
            member.entry.job.work(|task, _| {
                while !has_more && task.copy_row(&results(member))? {
                    has_more = slice.is_over();
                }
                Ok(())
            });
            if has_more {
                return false;
            }
        }
        let absorb_one = |member: usize, _| absorb(&self.members[member]);
        self.served = pool.run(self.served..self.members.len(), Some(slice.deadline), &absorb_one);
        self.served == self.members.len()
    }
}
