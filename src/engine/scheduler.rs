//! The queue of jobs, and who drives it.
//!
//! There is one [`Driver`]. Whoever takes it out of the queue runs one turn and puts it back: the background thread,
//! a caller that is blocked on a job, or one that steps the runtime. A blocked caller drives for itself when it can,
//! which spares two thread hand-overs on every call.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::Job;
use super::driver::{Driver, Turn};
use super::job::JobCore;
use super::ledger::Ledger;
use super::tasks::Task;
use crate::backend::Slice;
use crate::error::{Error, Result, contain, error};
use crate::options::Drive;
use crate::threads;

/// How long a turn goes on before cancellations and new jobs are noticed.
const TURN: Duration = Duration::from_millis(2);

pub(super) struct Scheduler {
    ledger: Arc<Ledger>,
    queue: Mutex<Queue>,
    /// Held while shutting down, so that nobody hears of it before the jobs have let go of the host's memory.
    closing: Mutex<()>,
    /// For callers: a job has news, or the driver is free.
    changed: Condvar,
    /// For the background thread: there is work that nobody is doing.
    unattended: Condvar,
}

#[derive(Default)]
struct Queue {
    jobs: Vec<Arc<JobCore>>,
    driver: Driver,
    driver_taken: bool,
    /// The turn that took it began before a pause, and so may use the device.
    may_be_stepping: bool,
    /// Whether a turn might get anything done.
    runnable: bool,
    paused: bool,
    released: bool,
    /// Counts the times that a job may have changed.
    news: u64,
    threads: Vec<JoinHandle<()>>,
}

/// The result of work that can't be cut into slices, and so runs outside the turns.
pub(super) struct Offloaded<T>(Arc<Mutex<Option<Result<T>>>>);

impl<T> Offloaded<T> {
    pub fn ready(result: Result<T>) -> Self {
        Self(Arc::new(Mutex::new(Some(result))))
    }

    pub fn take(&self) -> Result<Option<T>> {
        self.0.lock().take().transpose()
    }
}

impl Scheduler {
    pub fn start(drive: Drive, ledger: Arc<Ledger>) -> Result<Arc<Self>> {
        let [changed, unattended] = Default::default();
        let scheduler =
            Arc::new(Self { ledger, queue: Mutex::default(), closing: Mutex::default(), changed, unattended });
        if drive == Drive::Background {
            let served = scheduler.clone();
            scheduler.queue.lock().threads.push(threads::spawn("driver", move || served.serve())?);
        }
        Ok(scheduler)
    }

    /// Queues a job that nobody waits for yet.
    pub fn submit(self: &Arc<Self>, task: impl Task + 'static, priority: Option<i64>) -> Result<Job> {
        let job = self.enqueue(Box::new(task), priority)?;
        self.unattended.notify_one();
        Ok(job)
    }

    /// Runs a job to its end.
    pub fn run(self: &Arc<Self>, task: impl Task + 'static, priority: Option<i64>) -> Result<Job> {
        let job = self.enqueue(Box::new(task), priority)?;
        job.wait(None)?;
        Ok(job)
    }

    fn enqueue(self: &Arc<Self>, task: Box<dyn Task>, priority: Option<i64>) -> Result<Job> {
        let mut queue = self.live_queue()?;
        let core = Arc::new(JobCore::new(task, priority.unwrap_or(0)));
        if queue.jobs.len() == queue.jobs.capacity() {
            queue.jobs.retain(|job| !job.has_ended());
        }
        queue.jobs.push(core.clone());
        queue.runnable = true;
        Ok(Job::new(core, self.clone()))
    }

    /// Runs `work` on a thread of its own.
    pub fn offload<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<Offloaded<T>> {
        let mut queue = self.live_queue()?;
        let (scheduler, slot) = (self.clone(), Arc::new(Mutex::new(None)));
        let offloaded = Offloaded(slot.clone());
        queue.threads.retain(|thread| !thread.is_finished());
        queue.threads.push(threads::spawn("files", move || {
            let result = contain(work);
            *slot.lock() = Some(result);
            scheduler.wake();
        })?);
        Ok(offloaded)
    }

    fn live_queue(&self) -> Result<MutexGuard<'_, Queue>> {
        let queue = self.queue.lock();
        if queue.released { Err(released()) } else { Ok(queue) }
    }

    /// Call after a job has changed outside a turn.
    pub fn wake(&self) {
        let mut queue = self.queue.lock();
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
            if self.try_turn(&mut queue, deadline, true).is_none() {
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
        Ok(self.live_queue()?.news)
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
            if self.try_turn(&mut queue, deadline, false).is_none_or(|turn| !turn.host_has_work) {
                break;
            }
        }
        self.hand_over(&queue);
        queue.jobs.iter().filter(|job| !job.has_ended()).count()
    }

    pub fn pause(&self) {
        let mut queue = self.queue.lock();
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
        self.wake();
    }

    pub fn shut_down(&self) {
        let _closing = self.closing.lock();
        let mut queue = self.queue.lock();
        queue.released = true;
        let (jobs, threads) = (std::mem::take(&mut queue.jobs), std::mem::take(&mut queue.threads));
        while queue.driver_taken {
            self.changed.wait(&mut queue);
        }
        let driver = std::mem::take(&mut queue.driver);
        drop(queue);

        // Not a cancel, after which a generation would count as a success.
        jobs.iter().for_each(|job| job.fail(&released()));
        drop(driver);
        self.wake();
        for thread in threads {
            // These threads catch every panic.
            let _ = thread.join();
        }
    }

    fn serve(&self) {
        let mut queue = self.queue.lock();
        while !queue.released {
            if self.try_turn(&mut queue, None, true).is_none() {
                self.unattended.wait(&mut queue);
            }
        }
    }

    /// `None` if there is nothing to do, or another thread is doing it.
    fn try_turn(&self, queue: &mut MutexGuard<'_, Queue>, deadline: Option<Instant>, may_wait: bool) -> Option<Turn> {
        if queue.driver_taken || !queue.runnable || queue.released {
            return None;
        }
        let mut driver = std::mem::take(&mut queue.driver);
        let is_paused = queue.paused;
        (queue.driver_taken, queue.may_be_stepping, queue.runnable) = (true, !is_paused, false);
        driver.jobs.clone_from(&queue.jobs);

        let turn_end = Instant::now() + TURN;
        let slice = Slice { deadline: deadline.map_or(turn_end, |deadline| deadline.min(turn_end)), may_wait };
        let turn = MutexGuard::unlocked(queue, || match is_paused {
            true => driver.paused_turn(slice),
            false => driver.turn(slice, &self.ledger),
        });

        queue.jobs.retain(|job| !job.has_ended());
        (queue.driver, queue.driver_taken) = (driver, false);
        queue.runnable |= turn.host_has_work || turn.device_has_work;
        queue.news += u64::from(turn.has_news);
        if turn.has_news || queue.paused || queue.released {
            self.changed.notify_all();
        }
        Some(turn)
    }

    /// A caller that stops driving passes on what is left.
    fn hand_over(&self, queue: &Queue) {
        if queue.runnable && !queue.driver_taken {
            self.changed.notify_all();
            self.unattended.notify_one();
        }
    }
}

fn released() -> Error {
    error!(InvalidHandle, "the runtime was released: create another, and load the model again")
}

fn deadline_after(timeout: Option<Duration>) -> Option<Instant> {
    Instant::now().checked_add(timeout?)
}

fn is_before(deadline: Option<Instant>) -> bool {
    deadline.is_none_or(|deadline| Instant::now() < deadline)
}
