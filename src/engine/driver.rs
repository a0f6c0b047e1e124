//! One turn: advance the step in flight, let each job do its host work, and batch the next step.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::job::JobCore;
use super::ledger::Ledger;
use super::resident::Resident;
use super::tasks::{Demand, Next, StepBuilder, StepResults};
use crate::backend::{Progress, Slice};
use crate::error::{Error, Result, contain};
use crate::ir::Batch;

/// The prompt rows that a step takes while any session is decoding, so that its text keeps flowing.
const PREFILL_ROWS_BESIDE_DECODING: usize = 32;

/// A caller that decodes token by token has no job between its calls, so it is still reckoned with for some steps.
const DECODING_MEMORY_STEPS: u64 = 2;

/// How long jobs may be polled past the end of a slice, and how much of each poll doesn't count.
const MAX_OVERRUN: Duration = Duration::from_micros(200);
const IDLE_POLL: Duration = Duration::from_micros(10);

/// From this size on, copying a step's results takes longer than waking the pool to share it.
const SHARED_FLOATS: usize = 256 << 10;

#[derive(Default)]
pub(super) struct Driver {
    /// The jobs for this turn.
    pub jobs: Vec<Arc<JobCore>>,
    flight: Option<Flight>,
    /// Jobs that gave up their pages for others. They wait until a job ends, or no other can run.
    parked: Vec<Arc<JobCore>>,
    /// The job that last began again to close gaps in the stores, unless another has given way since.
    compacted: Weak<JobCore>,
    /// Kept for its memory.
    spare_batch: Option<Batch>,
    steps: u64,
    /// The last step that decoded, and the highest priority that did.
    last_decoding: Option<(u64, i64)>,
}

/// A step that has begun.
struct Flight {
    model: Arc<Resident>,
    batch: Batch,
    /// The jobs in the step, each with its range of the outputs.
    riders: Vec<(Arc<JobCore>, Range<usize>)>,
    progress: Progress,
    /// How long it has taken, if all its jobs are decoding.
    time: Option<Duration>,
    /// When it was left to the GPU.
    waiting_since: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Turn {
    pub host_has_work: bool,
    pub device_has_work: bool,
    /// A job has ended, or may have more output.
    pub has_news: bool,
}

impl Driver {
    pub fn turn(&mut self, slice: Slice, ledger: &Ledger) -> Turn {
        let mut turn = Turn::default();
        let had_jobs = !self.jobs.is_empty();
        self.jobs.retain(|job| !job.is_paused());
        if had_jobs && self.jobs.is_empty() {
            return turn;
        }
        if let Some(mut flight) = self.flight.take() {
            match contain(|| flight.advance(slice)) {
                Ok(Progress::Done) => {
                    // Or it would keep adapters alive.
                    flight.batch.reset(flight.batch.program);
                    self.spare_batch = Some(flight.batch);
                }
                Ok(_) => self.flight = Some(flight),
                Err(error) => flight.riders.iter().for_each(|(job, _)| job.fail(&error)),
            }
            turn.has_news = self.flight.is_none();
        }
        if self.flight.is_none() {
            // A failure here leaves the stores as they were, and the next step that needs room reports it.
            let _ = contain(|| ledger.trim());
        }

        // Among equals, those who have waited longest come first, which also takes turns between models.
        self.jobs.sort_by_key(|job| (Reverse(job.priority), job.last_step()));
        let (mut demands, mut spent) = (Vec::<(Arc<JobCore>, Demand)>::new(), Duration::ZERO);
        let mut clock = Instant::now();
        for job in self.jobs.drain(..) {
            // Many jobs' sampling adds up. Those that have sampled answer at once in the next turn.
            if spent > MAX_OVERRUN && slice.is_over() {
                return Turn { host_has_work: true, device_has_work: false, has_news: true };
            }
            if self.flight.is_none() {
                job.set_outranked(demands.first().is_some_and(|(top, _)| top.priority > job.priority));
            }
            let (next, start) = (job.poll(slice), std::mem::replace(&mut clock, Instant::now()));
            match next {
                Next::Step(demand) => {
                    spent += (clock - start).saturating_sub(IDLE_POLL);
                    demands.push((job, demand));
                }
                Next::Again => (turn.host_has_work, turn.has_news) = (true, true),
                Next::Device => turn.device_has_work = true,
                Next::Blocked => {}
                Next::Finished => {
                    turn.has_news = true;
                    self.parked.clear();
                }
            }
        }

        if self.flight.is_none() && !demands.is_empty() {
            self.begin_step(demands, slice, turn.host_has_work || turn.device_has_work);
            // Jobs may have failed, and others may be left waiting.
            (turn.host_has_work, turn.has_news) = (true, true);
        } else if let Some(flight) = &self.flight {
            turn.host_has_work |= flight.progress == Progress::Paused;
            turn.device_has_work |= flight.progress == Progress::Waiting;
        }
        turn
    }

    /// An app saves as it goes to the background, so saving goes on while the runtime is paused.
    pub fn paused_turn(&mut self, slice: Slice) -> Turn {
        let mut turn = Turn::default();
        for job in self.jobs.drain(..).filter(|job| job.outlasts_pause) {
            let next = job.poll(slice);
            turn.host_has_work |= matches!(next, Next::Again);
            turn.has_news |= !matches!(next, Next::Blocked);
        }
        turn
    }

    /// Keeps the demands that go into the next step, in order, and returns the rows that it may have, and the jobs
    /// that must wait.
    fn choose(&mut self, demands: &mut Vec<(Arc<JobCore>, Demand)>) -> (usize, Vec<Arc<JobCore>>) {
        let is_parked = |job: &Arc<JobCore>| self.parked.iter().any(|parked| Arc::ptr_eq(parked, job));
        match demands.iter().all(|(job, _)| is_parked(job)) {
            true => self.parked.clear(),
            false => demands.retain(|(job, _)| !is_parked(job)),
        }
        // Decoding rides along at any priority, since a row more costs next to nothing. Prompts wait for their betters.
        let top = demands[0].0.priority;
        // Drafts come first, so that their jobs can join the others in the target's next step.
        let (_, first) =
            demands.iter().find(|(job, demand)| demand.is_draft && job.priority == top).unwrap_or(&demands[0]);
        let (model, program) = (first.model.clone(), first.program);
        let goes_in = |job: &JobCore, demand: &Demand| {
            Arc::ptr_eq(&demand.model, &model)
                && demand.program == program
                && (demand.is_decoding || job.priority == top)
        };
        let waiting = demands.extract_if(.., |(job, demand)| !goes_in(job, demand)).map(|(job, _)| job).collect();
        // The shortest prompts go first, which ends each as early as can be.
        demands.sort_by_key(|(_, demand)| if demand.is_decoding { 0 } else { demand.rows });

        let decoding = demands.partition_point(|(_, demand)| demand.is_decoding);
        if decoding > 0 {
            self.last_decoding = Some((self.steps, demands[0].0.priority));
        }
        let rows = match self.last_decoding {
            Some((step, priority)) if self.steps - step <= DECODING_MEMORY_STEPS && priority >= top => {
                demands[..decoding].iter().map(|(_, demand)| demand.rows).sum::<usize>() + PREFILL_ROWS_BESIDE_DECODING
            }
            _ => usize::MAX,
        };
        (rows, waiting)
    }

    /// Batches the first demand with all others for the same program.
    fn begin_step(&mut self, mut demands: Vec<(Arc<JobCore>, Demand)>, slice: Slice, others_are_busy: bool) {
        self.steps += 1;
        let (rows, waiting) = self.choose(&mut demands);
        let (model, program) = (demands[0].1.model.clone(), demands[0].1.program);
        let mut batch = self.spare_batch.take().unwrap_or_else(|| Batch::new(program));
        batch.reset(program);
        let mut step = StepBuilder::new(&model, &mut batch, rows);
        let (mut riders, mut starved, mut is_stuck) = (Vec::new(), Vec::new(), !others_are_busy);
        let mut is_decoding = true;
        for (job, demand) in demands {
            let (first_row, first_output) = (step.batch.tokens.len(), step.batch.outputs.len());
            job.work(|task, _| task.schedule(&mut step));
            let shortage = step.shortage.take();
            if step.batch.tokens.len() > first_row {
                job.set_last_step(self.steps);
                is_decoding &= demand.is_decoding;
                riders.push((job, first_output..step.batch.outputs.len()));
            } else if let Some(shortage) = shortage {
                starved.push((job, shortage));
            } else {
                is_stuck = false;
            }
        }
        drop(step);
        if riders.is_empty() {
            return if is_stuck {
                self.relieve(starved, waiting, &model.runtime.ledger)
            };
        }
        let (start, begun) = (Instant::now(), contain(|| model.executor.lock().begin(&batch)));
        match begun {
            Ok(progress) => {
                for (job, _) in riders.iter().take_while(|_| progress == Progress::Waiting && !slice.is_over()) {
                    job.work(|task, _| task.overlap());
                }
                let (time, waiting_since) =
                    (is_decoding.then_some(Duration::ZERO), (progress == Progress::Waiting).then_some(start));
                self.flight = Some(Flight { model, batch, riders, progress, time, waiting_since });
            }
            Err(error) => riders.iter().for_each(|(job, _)| job.fail(&error)),
        }
    }

    /// No job can get the pages that it needs under `memory_limit`. The last in line gives way, or fails if it is alone.
    fn relieve(&mut self, mut starved: Vec<(Arc<JobCore>, Error)>, mut waiting: Vec<Arc<JobCore>>, ledger: &Ledger) {
        let compacted = std::mem::take(&mut self.compacted);
        if let ([(job, shortage)], []) = (&starved[..], &waiting[..]) {
            if std::ptr::eq(compacted.as_ptr(), &**job) || !ledger.has_gaps() {
                return job.fail(shortage);
            }
            // Its pages may lie above those that others have left. Beginning again, it takes the lowest.
            self.compacted = Arc::downgrade(job);
            return job.work(|task, _| task.evict());
        }
        if let Some(job) = waiting.pop().or_else(|| Some(starved.pop()?.0)) {
            job.work(|task, _| task.evict());
            self.parked.push(job);
        }
    }
}

impl Flight {
    /// Hands the results to the jobs when the step is done. A step that nobody wants any more counts as done.
    fn advance(&mut self, slice: Slice) -> Result<Progress> {
        let is_unwanted = self.riders.iter().all(|(job, _)| job.has_ended());
        let mut executor = self.model.executor.lock();
        if is_unwanted && (self.progress == Progress::Paused || executor.is_compiling()) {
            return Ok(Progress::Done);
        }
        let start = self.waiting_since.unwrap_or_else(Instant::now);
        self.time.take_if(|_| executor.is_compiling());
        self.progress = executor.advance(&self.batch, slice)?;
        self.time = self.time.map(|time| time + start.elapsed());
        self.waiting_since = (self.progress == Progress::Waiting).then(Instant::now);
        if self.progress == Progress::Done {
            let (graph, program) = (&*self.model.graph, self.batch.program);
            if let Some(time) = self.time {
                self.model.paces.record(program, self.batch.tokens.len(), self.riders.len(), time);
            }
            let shortlisted = executor.take_shortlisted();
            let all: Vec<_> = (0..graph[program].results.len()).map(|index| executor.result(index)).collect();
            let absorb = |rider: usize, _| {
                let (job, outputs) = &self.riders[rider];
                let results = StepResults::new(graph, program, &all, &shortlisted, outputs.clone());
                job.work(|task, report| task.absorb(&results, report));
            };
            let width: usize = graph[program].results.iter().map(|&result| graph[result].width).sum();
            match width * self.batch.outputs.len() >= SHARED_FLOATS && shortlisted.is_empty() {
                true => drop(self.model.runtime.pool.run(0..self.riders.len(), None, &absorb)),
                false => (0..self.riders.len()).for_each(|rider| absorb(rider, 0)),
            }
        }
        Ok(self.progress)
    }
}
