//! One slice: advance the step in flight, let jobs do their host work, and batch the next step.
//!
//! A job is in one place at a time: ready to be polled, in the queue for a step, in the step, working without one, or
//! asleep. So a slice costs the same however many jobs are waiting.

mod batching;
mod running_step;
mod step_queue;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use running_step::RunningStep;
use step_queue::{JobEntry, StepQueue};

use super::job::{JobCore, Seniority};
use super::task::Next;
use crate::backend::{Pool, Slice};
use crate::engine::memory::{Ledger, Stepping};
use crate::error::{Result, contain};
use crate::ir::Batch;

/// How long jobs may be polled past the end of a slice, so that even the shortest budget gets something done.
const MAX_OVERRUN: Duration = Duration::from_micros(200);

/// Jobs that have host work, or wait for a GPU, by their priorities and stamps.
type Working = BTreeMap<(Reverse<i64>, u64), JobEntry>;

#[derive(Default)]
pub struct Driver {
    /// All of these are polled before a step begins, so that they can be in it.
    ready: BTreeMap<Seniority, JobEntry>,
    queue: StepQueue,
    running: Option<RunningStep>,
    working: Working,
    /// Jobs that wait for an errand.
    blocked: BTreeMap<Seniority, JobEntry>,
    paused: BTreeMap<Seniority, JobEntry>,
    /// Kept for its memory.
    spare_batch: Option<Batch>,
    steps: u64,
    /// The highest priority in the last step.
    priority: i64,
    /// The last step that decoded, and the highest priority that did.
    last_decoding: Option<(u64, i64)>,
    /// The last step in which a job lacked pages.
    last_shortage: Option<u64>,
    /// A job that lacked the pages of juniors which had been added before it. It goes first in its lane's next step.
    passed_over: Option<Seniority>,
    /// The queue's count of joins when its first job could only wait for the jobs outside it.
    stuck_at: Option<u64>,
    /// Some stores couldn't shrink when the host asked for memory.
    owes_memory: bool,
}

/// What has happened since the last slice.
#[derive(Default)]
pub struct Inbox {
    pub new_jobs: Vec<Arc<JobCore>>,
    /// Jobs that were cancelled, paused, resumed or given audio.
    pub changed_jobs: BTreeSet<Seniority>,
    pub errand_has_ended: bool,
}

/// What a slice did, and what it left to do.
#[derive(Default)]
pub struct Activity {
    pub host_has_work: bool,
    pub device_has_work: bool,
    /// A job has ended, or may have more output.
    pub has_news: bool,
}

impl Driver {
    pub fn receive(&mut self, inbox: Inbox) {
        for job in inbox.new_jobs {
            let entry = self.queue.new_entry(job);
            self.make_ready(entry);
        }
        inbox.changed_jobs.into_iter().for_each(|job| self.poll_again(job));
        if inbox.errand_has_ended {
            self.ready.extend(std::mem::take(&mut self.blocked));
        }
    }

    pub fn run_slice(&mut self, slice: Slice, ledger: &Ledger, pool: &Pool) -> Activity {
        let mut activity = Activity::default();
        if let Some(running) = &mut self.running {
            match contain(|| running.advance(slice, pool)) {
                Ok(false) => {}
                outcome => self.end_step(outcome.map(drop)),
            }
        }
        if self.running.is_none() {
            let owes_memory = std::mem::take(&mut self.owes_memory);
            // A failure here leaves the stores as they were, and the next step that needs room reports it.
            let _ = contain(|| if owes_memory { ledger.give_back_the_rest() } else { ledger.keep_to_limit() });
        }

        let start = Instant::now();
        let is_due = || !slice.is_over() || start.elapsed() < MAX_OVERRUN;
        // A job that has just been polled isn't polled again in this slice.
        let working = std::mem::take(&mut self.working);
        while let Some((_, entry)) = self.ready.pop_first() {
            self.poll(entry, slice, &mut activity);
            activity.has_news = true;
            if !is_due() {
                break;
            }
        }
        let may_step = self.running.is_none() && self.ready.is_empty();
        self.work(working, slice, &mut activity);

        if may_step && self.begin_step(slice, pool) {
            activity.host_has_work = true;
            activity.has_news = true;
        } else if let Some(running) = &self.running {
            activity.host_has_work |= !running.is_on_device();
            activity.device_has_work |= running.is_on_device();
        }
        activity.host_has_work |= !self.ready.is_empty();
        activity
    }

    /// An app saves as it goes to the background, so saving goes on while the runtime is paused.
    pub fn run_paused_slice(&mut self, slice: Slice) -> Activity {
        let mut activity = Activity::default();
        let fresh: Vec<_> = self.ready.extract_if(.., |_, entry| entry.job.outlasts_pause()).collect();
        for (_, entry) in fresh {
            self.keep_working(entry);
        }
        let going_on: Vec<_> = self.working.extract_if(.., |_, entry| entry.job.outlasts_pause()).collect();
        self.work(going_on.into_iter().collect(), slice, &mut activity);
        activity
    }

    /// Frees what [`Ledger::give_back`] can now, and the rest once the step in flight has ended and the GPU may be used.
    pub fn give_back(&mut self, ledger: &Ledger, target: u64, may_use_gpu: bool) -> Result<()> {
        let running = self.running.as_ref().and_then(|running| Some((running.component.upgrade()?, &running.batch)));
        let stepping = running.as_ref().map(|(component, batch)| Stepping { component, batch });
        self.owes_memory = stepping.is_some() || !may_use_gpu;
        ledger.give_back(target, stepping, may_use_gpu)
    }

    pub fn jobs(&self) -> Vec<Arc<JobCore>> {
        let members = self.running.iter().flat_map(|running| &running.members).map(|member| &member.entry);
        let others = [&self.ready, &self.blocked, &self.paused].into_iter().flat_map(BTreeMap::values);
        let entries = members.chain(others).chain(self.working.values());
        entries.map(|entry| &entry.job).chain(self.queue.jobs()).cloned().collect()
    }

    /// Polls at least one of the `working` jobs, and keeps those that the slice has no room for.
    fn work(&mut self, mut working: Working, slice: Slice, activity: &mut Activity) {
        while let Some((_, entry)) = working.pop_first() {
            self.poll(entry, slice, activity);
            if slice.is_over() {
                break;
            }
        }
        activity.host_has_work |= !working.is_empty();
        working.extend(std::mem::take(&mut self.working));
        self.working = working;
    }

    fn keep_working(&mut self, mut entry: JobEntry) {
        entry.stamp = self.queue.next_stamp();
        self.working.insert((Reverse(entry.job.priority), entry.stamp), entry);
    }

    fn poll(&mut self, entry: JobEntry, slice: Slice, activity: &mut Activity) {
        let job = &entry.job;
        let seniority = entry.job.seniority();
        let waiting = self.queue.most_senior().map(|(Reverse(priority), _)| priority);
        let highest = waiting.max(self.running.as_ref().map(|_| self.priority));
        let next = job.poll(slice, highest.is_some_and(|highest| highest > job.priority));
        activity.has_news |= !matches!(next, Next::Device);
        match next {
            Next::Step(demand) => self.queue.join(entry, &demand),
            Next::Again | Next::Device => {
                activity.host_has_work |= matches!(next, Next::Again);
                activity.device_has_work |= matches!(next, Next::Device);
                self.keep_working(entry);
            }
            Next::Blocked if job.is_paused() => drop(self.paused.insert(seniority, entry)),
            Next::Idle => drop(self.paused.insert(seniority, entry)),
            Next::Blocked => drop(self.blocked.insert(seniority, entry)),
            Next::Finished => self.queue.barrier = None,
        }
    }

    fn make_ready(&mut self, entry: JobEntry) {
        self.ready.insert(entry.job.seniority(), entry);
    }

    /// A job that is working, or in the step, is polled soon anyway.
    fn poll_again(&mut self, job: Seniority) {
        let asleep = self.blocked.remove(&job).or_else(|| self.paused.remove(&job));
        if let Some(entry) = asleep.or_else(|| Some(self.queue.take(job)?.entry)) {
            self.make_ready(entry);
        }
    }

    /// Ends the step in flight.
    fn end_step(&mut self, outcome: Result<()>) {
        let Some(RunningStep { mut batch, members, .. }) = self.running.take() else { return };
        for member in members {
            if let Err(error) = &outcome {
                member.entry.job.fail(error);
            }
            self.make_ready(member.entry);
        }
        // A full batch would keep adapters alive.
        batch.reset(batch.program);
        self.spare_batch = Some(batch);
    }

    /// Such jobs may end, and free pages, without any step.
    fn has_work_outside_steps(&self) -> bool {
        !self.working.is_empty() || !self.blocked.is_empty()
    }
}
