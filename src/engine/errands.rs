//! Work that can't be cut into slices, and so runs outside the driver: files, compiling, and freeing much memory.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::backend::Pool;
use crate::error::{Error, Result, contain, error};
use crate::threads;

/// Enough that a few slow readers or disks hold up no other errand.
const MAX_THREADS: usize = 8;

/// An errand must not unwind.
type Errand = Box<dyn FnOnce() + Send>;

/// Who runs errands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Runner {
    /// The call that starts one, in a runtime that has only its caller's thread.
    Caller,
    /// Threads that end when no errand is left.
    OwnThreads,
    /// Threads that the host lends, and those that wait for a job.
    LentThreads,
}

pub struct Errands {
    pub runner: Runner,
    pool: Arc<Pool>,
    queue: Mutex<Queue>,
    none_running: Condvar,
    garbage: Mutex<Vec<Box<dyn Send>>>,
    /// Held while garbage is dropped.
    sweeping: Mutex<()>,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Errand>,
    /// The threads that are taking errands.
    running: usize,
    threads: Vec<JoinHandle<()>>,
    /// Where the host last stepped the runtime.
    hosts_cpu: Option<usize>,
    is_closed: bool,
}

/// The result of an errand or a chore, once there is one.
pub struct Offloaded<T>(Arc<Mutex<Option<Result<T>>>>);

/// A value that takes long to drop, and is therefore dropped by an errand.
pub struct DeferredDrop<T: Send + 'static> {
    value: Option<T>,
    errands: Arc<Errands>,
}

impl Errands {
    pub fn new(runner: Runner, pool: &Arc<Pool>) -> Arc<Self> {
        Arc::new(Self {
            runner,
            pool: pool.clone(),
            queue: Mutex::default(),
            none_running: Condvar::new(),
            garbage: Mutex::default(),
            sweeping: Mutex::default(),
        })
    }

    pub fn start(self: &Arc<Self>, errand: impl FnOnce() + Send + 'static) -> Result<()> {
        let mut queue = self.queue.lock();
        if queue.is_closed {
            return Err(released());
        }
        if self.runner == Runner::Caller {
            drop(queue);
            threads::with_default_float_state(errand);
            return Ok(());
        }
        if self.runner == Runner::OwnThreads && queue.running < MAX_THREADS {
            let errands = self.clone();
            let thread =
                threads::spawn("errands", &self.pool.placement().without(queue.hosts_cpu), move || errands.serve())?;
            queue.threads.retain(|thread| !thread.is_finished());
            queue.threads.push(thread);
            queue.running += 1;
        }
        queue.waiting.push_back(Box::new(errand));
        Ok(())
    }

    /// New threads will keep off the calling thread's CPU, where they would take whole time slices out of its frames.
    pub fn keep_off_this_cpu(&self) {
        self.queue.lock().hosts_cpu = threads::current_cpu();
    }

    /// Whether there is one that only a lent thread would run.
    pub fn needs_a_thread(&self) -> bool {
        self.runner == Runner::LentThreads && !self.queue.lock().waiting.is_empty()
    }

    /// On a lent thread. Returns whether there was one.
    pub fn run_one(&self) -> bool {
        let mut queue = self.queue.lock();
        let Some(errand) = queue.waiting.pop_front() else { return false };
        queue.running += 1;
        MutexGuard::unlocked(&mut queue, || threads::with_default_float_state(errand));
        self.leave(queue);
        true
    }

    fn serve(&self) {
        let _core = self.pool.spare_a_core();
        let mut queue = self.queue.lock();
        while let Some(errand) = queue.waiting.pop_front() {
            MutexGuard::unlocked(&mut queue, errand);
        }
        self.leave(queue);
    }

    fn leave(&self, mut queue: MutexGuard<'_, Queue>) {
        queue.running -= 1;
        self.none_running.notify_all();
    }

    /// Drops `value` in an errand, or here if none can start.
    pub fn discard(self: &Arc<Self>, value: impl Send + 'static) {
        if self.runner == Runner::Caller {
            return;
        }
        let mut garbage = self.garbage.lock();
        garbage.push(Box::new(value));
        let is_first = garbage.len() == 1;
        drop(garbage);
        let errands = self.clone();
        if is_first && self.start(move || errands.sweep()).is_err() {
            self.drop_garbage();
        }
    }

    /// Returns once all that was discarded is gone.
    pub fn sweep(&self) {
        let _sweeping = self.sweeping.lock();
        while self.drop_garbage() {}
    }

    /// Returns whether there was any.
    fn drop_garbage(&self) -> bool {
        let garbage = std::mem::take(&mut *self.garbage.lock());
        let had_any = !garbage.is_empty();
        // A panic in a destructor only leaks.
        let _ = contain(move || {
            drop(garbage);
            Ok(())
        });
        had_any
    }

    /// Waits for the errands that have begun. No other will.
    pub fn close(&self) {
        let mut queue = self.queue.lock();
        queue.is_closed = true;
        let unwanted = std::mem::take(&mut queue.waiting);
        while queue.running > 0 {
            self.none_running.wait(&mut queue);
        }
        let threads = std::mem::take(&mut queue.threads);
        drop(queue);
        // An errand's thread catches every panic.
        threads.into_iter().for_each(|thread| drop(thread.join()));
        drop(unwanted);
        self.sweep();
    }
}

pub fn released() -> Error {
    error!(InvalidHandle, "the runtime was released: create another, and load the model again")
}

impl<T: Send + 'static> Offloaded<T> {
    /// Gives what does `work` and leaves its result here.
    pub fn of<Work: FnOnce() -> Result<T> + Send + 'static>(work: Work) -> (Self, impl FnOnce() + Send + use<T, Work>) {
        let slot = Arc::new(Mutex::new(None));
        let offloaded = Self(slot.clone());
        (offloaded, move || {
            let result = contain(work);
            *slot.lock() = Some(result);
        })
    }

    pub fn take(&self) -> Result<Option<T>> {
        self.0.lock().take().transpose()
    }
}

impl<T: Send + 'static> DeferredDrop<T> {
    pub fn new(value: T, errands: &Arc<Errands>) -> Self {
        Self { value: Some(value), errands: errands.clone() }
    }

    pub fn into_inner(mut self) -> T {
        self.value.take().expect("it is taken once")
    }
}

impl<T: Send + 'static> Deref for DeferredDrop<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("it is taken only as this ends")
    }
}

impl<T: Send + 'static> DerefMut for DeferredDrop<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.value.as_mut().expect("it is taken only as this ends")
    }
}

impl<T: Send + 'static> Drop for DeferredDrop<T> {
    fn drop(&mut self) {
        if let Some(value) = self.value.take() {
            self.errands.discard(value);
        }
    }
}
