//! The queue of jobs, and who drives it. The scheduler knows a job only as a [`Task`].
//!
//! There is one [`Driver`]. Whoever takes it out of the queue runs one slice and puts it back: the background thread,
//! a caller that is blocked on a job, or one that steps the runtime or lends it a thread. A blocked caller drives for
//! itself when it can, which spares two thread hand-overs on every call.
//!
//! # The order of the engine's locks
//!
//! A thread that holds one of these may wait only for a later one.
//!
//! 1. `Scheduler::closing`.
//! 2. The driver. It is taken and put back under `Scheduler::queue`, but used with that unlocked.
//! 3. A job's task, and a component's executor.
//! 4. One of: `Scheduler::queue`, a session's `committed`, a snapshot's `stored`, a save's `last_renamed`, a model's
//!    constraint `vocabulary`, and `Errands::sweeping`. No thread holds two, not even those of two sessions.
//! 5. A component's preambles.
//! 6. All others, under which no lock of the engine is taken: a job's output, an errand's result, the errands' queue and
//!    garbage, the ledger's lists, an account's sizes, the pools of pages, the index of prefixes, paces, spare rows,
//!    checked grammars, the files that are being saved, and the log.
//!
//! The two locks of level 3 are taken in both orders: a task locks an executor to add rows or copy weights, and a step
//! hands out its results with the executor locked. That is safe because only the holder of the driver does either. So:
//!
//! - [`Task::finish`] and a task's `Drop` must lock no executor, since a cancel runs them on any thread.
//! - [`Task::absorb`] and [`Task::copy_row`] must lock none either, since one is locked for them.
//! - Whoever locks an executor without the driver, as a load's errand does, must then wait for no task.

mod driver;
mod job;
mod task;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use driver::{Activity, Driver, Inbox};
pub use job::{JobCore, Report};
use parking_lot::{Condvar, Mutex, MutexGuard};
pub use task::{Demand, JobResult, Next, Task};

use super::errands::{Errands, Offloaded, Runner, released};
use super::memory::Ledger;
use crate::backend::{Pool, Slice};
use crate::error::{Result, contain};
use crate::options::Drive;
use crate::threads;

/// How long a slice goes on before cancellations and new jobs are noticed.
const SLICE: Duration = Duration::from_millis(2);

/// Of the saves that have failed unnoticed, the latest few are remembered.
const MAX_UNNOTICED_FAILURES: usize = 16;

pub struct Scheduler {
    pub errands: Arc<Errands>,
    ledger: Arc<Ledger>,
    pool: Arc<Pool>,
    queue: Mutex<Queue>,
    /// The jobs that have not ended.
    unfinished: Arc<AtomicUsize>,
    /// Held while shutting down, so that nobody hears of it before the jobs have let go of the host's memory.
    closing: Mutex<()>,
    /// For callers: a job has news, or the driver is free.
    changed: Condvar,
    /// For the background thread: there is work that nobody is doing.
    unattended: Condvar,
}

#[derive(Default)]
struct Queue {
    inbox: Inbox,
    jobs_begun: u64,
    /// How many jobs the driver has been given.
    jobs_received: u64,
    /// The jobs that must finish, until they have or the host knows that they haven't.
    saves: VecDeque<Arc<JobCore>>,
    driver: Driver,
    driver_taken: bool,
    /// Threads that want the driver for something other than a slice. They go first.
    borrowers: usize,
    /// Whoever took the driver did so before a pause, and so may use the device.
    may_be_stepping: bool,
    /// Whether a slice might get anything done.
    runnable: bool,
    paused: bool,
    takes_no_jobs: bool,
    released: bool,
    /// Counts the times that a job may have changed.
    news: u64,
    background: Option<JoinHandle<()>>,
}

impl Scheduler {
    pub fn start(drive: Drive, runner: Runner, pool: &Arc<Pool>, ledger: &Arc<Ledger>) -> Result<Arc<Self>> {
        let scheduler = Arc::new(Self {
            errands: Errands::new(runner, pool),
            ledger: ledger.clone(),
            pool: pool.clone(),
            queue: Mutex::default(),
            unfinished: Arc::default(),
            closing: Mutex::default(),
            changed: Condvar::new(),
            unattended: Condvar::new(),
        });
        if drive == Drive::Background {
            let served = scheduler.clone();
            scheduler.queue.lock().background =
                Some(threads::spawn("driver", pool.placement(), move || served.serve())?);
        }
        Ok(scheduler)
    }

    /// Queues a job that nobody waits for yet.
    pub fn submit(&self, task: impl Task + 'static, priority: Option<i64>) -> Result<Arc<JobCore>> {
        let job = self.enqueue(Box::new(task), priority)?;
        self.unattended.notify_one();
        Ok(job)
    }

    /// Runs a job to its end, and fails if the job does.
    pub fn run(&self, task: impl Task + 'static, priority: Option<i64>) -> Result<Arc<JobCore>> {
        let job = self.enqueue(Box::new(task), priority)?;
        self.wait(None, || job.has_ended());
        job.ended().map(|_| job)
    }

    fn enqueue(&self, task: Box<dyn Task>, priority: Option<i64>) -> Result<Arc<JobCore>> {
        let mut queue = self.queue.lock();
        if queue.takes_no_jobs {
            return Err(released());
        }
        queue.jobs_begun += 1;
        let core = Arc::new(JobCore::new(task, priority.unwrap_or(0), queue.jobs_begun, &self.unfinished));
        if core.must_finish {
            queue.note_save(&core);
        }
        // A host that starts and cancels jobs need never step.
        let new_jobs = &mut queue.inbox.new_jobs;
        if new_jobs.len() == new_jobs.capacity() {
            new_jobs.retain(|job| !job.has_ended());
            new_jobs.reserve(new_jobs.len());
        }
        new_jobs.push(core.clone());
        queue.runnable = true;
        Ok(core)
    }

    /// Runs `work` as an errand, and then polls the jobs that are blocked.
    pub fn offload<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<Offloaded<T>> {
        let (offloaded, work) = Offloaded::of(work);
        let scheduler = self.clone();
        self.errands.start(move || {
            work();
            scheduler.wake(|queue| queue.inbox.errand_has_ended = true);
        })?;
        if self.errands.runner == Runner::LentThreads {
            self.wake(|_| {});
        }
        Ok(offloaded)
    }

    /// Call after a job was cancelled, paused, resumed or given audio.
    pub fn note_change(&self, job: &JobCore) {
        self.wake(|queue| {
            queue.inbox.changed_jobs.extend((job.serial <= queue.jobs_received).then(|| job.seniority()))
        });
    }

    fn wake(&self, note: impl FnOnce(&mut Queue)) {
        let mut queue = self.queue.lock();
        note(&mut queue);
        queue.runnable = true;
        queue.news += 1;
        drop(queue);
        self.changed.notify_all();
        self.unattended.notify_one();
    }

    /// Drives, or sleeps while another thread does, until `ready` or the timeout.
    pub fn wait(&self, timeout: Option<Duration>, ready: impl Fn() -> bool) {
        let deadline = deadline_after(timeout);
        let mut queue = self.queue.lock();
        while !ready() && is_before(deadline) {
            if !self.try_errand(&mut queue) && self.try_slice(&mut queue, deadline, true).is_none() {
                self.sleep(&mut queue, deadline);
            }
        }
        self.hand_over(&queue);
    }

    /// Sleeps, and never drives, until the count of news differs from `seen` or the timeout. Returns the count.
    pub fn watch(&self, seen: u64, timeout: Option<Duration>) -> Result<u64> {
        let deadline = deadline_after(timeout);
        let mut queue = self.queue.lock();
        while queue.news == seen && !queue.released && is_before(deadline) {
            self.sleep(&mut queue, deadline);
        }
        drop(queue);
        drop(self.closing.lock());
        let queue = self.queue.lock();
        if queue.released { Err(released()) } else { Ok(queue.news) }
    }

    fn sleep(&self, queue: &mut MutexGuard<'_, Queue>, deadline: Option<Instant>) {
        match deadline {
            Some(deadline) => drop(self.changed.wait_until(queue, deadline)),
            None => self.changed.wait(queue),
        }
    }

    /// Drives for `budget`, and never sleeps. Returns how many jobs have not ended.
    pub fn step(&self, budget: Duration) -> usize {
        let deadline = deadline_after(Some(budget));
        let mut queue = self.queue.lock();
        while is_before(deadline) {
            if self.pool.has_chores() && !self.pool.takes_chores() {
                // The lent thread that it was meant for has left.
                MutexGuard::unlocked(&mut queue, || threads::with_default_float_state(|| self.pool.run_chore()));
            }
            if self.try_slice(&mut queue, deadline, false).is_none_or(|activity| !activity.host_has_work) {
                break;
            }
        }
        self.hand_over(&queue);
        self.unfinished.load(Relaxed)
    }

    /// Like [`Self::step`], but it also runs errands, and helps another thread that is driving.
    pub fn work(&self, budget: Duration) -> usize {
        let deadline = deadline_after(Some(budget));
        let mut queue = self.queue.lock();
        while is_before(deadline) {
            let has_more = self.try_errand(&mut queue)
                || match self.try_slice(&mut queue, deadline, false) {
                    Some(activity) => activity.host_has_work || self.errands.needs_a_thread(),
                    None if queue.driver_taken => {
                        MutexGuard::unlocked(&mut queue, || self.pool.help(deadline)) || !queue.driver_taken
                    }
                    None => false,
                };
            if !has_more {
                break;
            }
        }
        self.hand_over(&queue);
        self.unfinished.load(Relaxed)
    }

    pub fn pause(&self) {
        let mut queue = self.queue.lock();
        if queue.takes_no_jobs {
            // The last saves may need the GPU, and nobody would resume.
            drop(queue);
            return drop(self.closing.lock());
        }
        queue.paused = true;
        while queue.driver_taken && queue.may_be_stepping && queue.paused {
            self.changed.wait(&mut queue);
        }
    }

    pub fn is_paused(&self) -> bool {
        self.queue.lock().paused
    }

    pub fn resume(&self) {
        self.queue.lock().paused = false;
        self.wake(|_| {});
    }

    /// See [`Ledger::give_back`]. It waits for the slice that is under way.
    pub fn give_back(&self, target: u64) -> Result<()> {
        self.borrow_driver(|driver, is_paused| contain(|| driver.give_back(&self.ledger, target, !is_paused)))
    }

    /// Ends every job, and waits for the saves to finish. Fails if one has failed and the host doesn't know.
    pub fn shut_down(&self) -> Result<()> {
        let _closing = self.closing.lock();
        let saves = {
            let mut queue = self.queue.lock();
            queue.takes_no_jobs = true;
            std::mem::take(&mut queue.saves)
        };
        self.borrow_driver(|driver, is_paused| {
            for job in driver.jobs() {
                // Not a cancel, after which a generation would count as a success.
                if job.must_finish {
                    job.hurry(!is_paused)
                } else {
                    job.fail(&released())
                }
                self.note_change(&job);
            }
        });
        self.wait(None, || saves.iter().all(|save| save.has_ended()));

        self.queue.lock().released = true;
        self.borrow_driver(|driver, _| *driver = Driver::default());
        let background = self.queue.lock().background.take();
        // The background thread catches every panic.
        drop(background.map(JoinHandle::join));
        self.errands.close();
        saves.iter().find_map(|save| save.unnoticed_failure()).map_or(Ok(()), Err)
    }

    fn serve(&self) {
        let mut queue = self.queue.lock();
        while !queue.released {
            if self.try_slice(&mut queue, None, true).is_none() {
                self.unattended.wait(&mut queue);
            }
        }
    }

    /// Runs an errand, or a chore whose helper has left, if only a lent thread would. Returns whether there was one.
    fn try_errand(&self, queue: &mut MutexGuard<'_, Queue>) -> bool {
        let is_due =
            self.errands.needs_a_thread() || self.errands.runner == Runner::LentThreads && self.pool.has_chores();
        if is_due {
            self.hand_over(queue);
            MutexGuard::unlocked(queue, || self.pool.run_chore() || self.errands.run_one());
        }
        is_due
    }

    /// `None` if there is nothing to do, or another thread is doing it.
    fn try_slice(
        &self,
        queue: &mut MutexGuard<'_, Queue>,
        deadline: Option<Instant>,
        may_wait: bool,
    ) -> Option<Activity> {
        if queue.driver_taken || queue.borrowers > 0 || !queue.runnable || queue.released {
            return None;
        }
        queue.runnable = false;
        let slice_end = Instant::now() + SLICE;
        let slice = Slice { deadline: deadline.map_or(slice_end, |deadline| deadline.min(slice_end)), may_wait };
        let activity = drive(queue, |driver, is_paused| match is_paused {
            true => driver.run_paused_slice(slice),
            false => driver.run_slice(slice, &self.ledger, &self.pool),
        });
        queue.runnable |= activity.host_has_work || activity.device_has_work;
        queue.news += u64::from(activity.has_news);
        if activity.has_news || queue.paused || queue.borrowers > 0 {
            self.changed.notify_all();
        }
        Some(activity)
    }

    fn borrow_driver<T>(&self, work: impl FnOnce(&mut Driver, bool) -> T) -> T {
        let mut queue = self.queue.lock();
        queue.borrowers += 1;
        while queue.driver_taken {
            self.changed.wait(&mut queue);
        }
        queue.borrowers -= 1;
        let result = drive(&mut queue, work);
        drop(queue);
        self.wake(|_| {});
        result
    }

    /// A caller that stops driving passes on what is left.
    fn hand_over(&self, queue: &Queue) {
        if queue.runnable && !queue.driver_taken {
            self.changed.notify_all();
            self.unattended.notify_one();
        }
    }
}

impl Queue {
    fn note_save(&mut self, save: &Arc<JobCore>) {
        self.saves.retain(|save| !save.has_ended() || save.unnoticed_failure().is_some());
        if self.saves.iter().filter(|save| save.has_ended()).count() > MAX_UNNOTICED_FAILURES {
            let oldest = self.saves.iter().position(|save| save.has_ended());
            oldest.map(|index| self.saves.remove(index));
        }
        self.saves.push_back(save.clone());
    }
}

/// Takes the driver, which must be free, and calls `work` with it and with whether the runtime is paused.
fn drive<T>(queue: &mut MutexGuard<'_, Queue>, work: impl FnOnce(&mut Driver, bool) -> T) -> T {
    let mut driver = std::mem::take(&mut queue.driver);
    let inbox = std::mem::take(&mut queue.inbox);
    queue.jobs_received = queue.jobs_begun;
    let is_paused = queue.paused;
    queue.driver_taken = true;
    queue.may_be_stepping = !is_paused;
    let result = MutexGuard::unlocked(queue, || {
        driver.receive(inbox);
        threads::with_default_float_state(|| work(&mut driver, is_paused))
    });
    queue.driver = driver;
    queue.driver_taken = false;
    result
}

fn deadline_after(timeout: Option<Duration>) -> Option<Instant> {
    Instant::now().checked_add(timeout?)
}

fn is_before(deadline: Option<Instant>) -> bool {
    deadline.is_none_or(|deadline| Instant::now() < deadline)
}
