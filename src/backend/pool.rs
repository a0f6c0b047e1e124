//! A fork-join pool for work that comes in many short bursts.
//!
//! Threads claim tiles one by one, and a burst ends when its tiles are done rather than when every thread has
//! arrived. So a slow or descheduled thread holds up at most the one tile that it claimed, and a thread may leave for other
//! work, or join from a host's job system, at any time.

use std::any::Any;
use std::collections::VecDeque;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::error::Result;
use crate::threads::{self, Placement};

/// Bridges the gaps between ops and between tokens. Waking a parked thread takes about as long.
const SPIN_TIME: Duration = Duration::from_micros(300);

/// Spins between two offers of the core to other threads.
const SPINS_PER_YIELD: u32 = 256;

/// Takes a tile, and the index of the thread that runs it. No two calls at a time get the same thread index.
type Work<'a> = &'a (dyn Fn(usize, usize) + Sync);

/// Work of about a millisecond that one thread does beside the bursts. It must not unwind.
type Chore = Box<dyn FnOnce() + Send>;

pub struct Pool {
    shared: Arc<Shared>,
    /// Locked during a burst: the pool has one leader at a time.
    workers: Mutex<Vec<JoinHandle<()>>>,
    threads: usize,
    /// The thread indices that no lent thread has at present. `None` if the workers are the pool's own.
    free_seats: Option<Mutex<Vec<usize>>>,
    placement: Placement,
}

/// Keeps one worker from taking tiles, for as long as another thread needs its core.
pub struct Absence<'a>(&'a Shared);

/// Keeps a hot counter apart from its neighbours.
#[derive(Default)]
#[repr(align(128))]
struct CacheLine<T>(T);

#[derive(Default)]
struct Burst {
    /// The end of the tiles in the high half, and the next tile in the low half.
    claims: AtomicU64,
    /// Points to a `Work` on the leader's stack. Valid for a thread that holds a claim.
    work: AtomicPtr<()>,
}

#[derive(Default)]
struct Shared {
    burst: CacheLine<Burst>,
    finished_by_workers: CacheLine<AtomicUsize>,
    sleepers: AtomicUsize,
    resting: AtomicBool,
    stopping: AtomicBool,
    sleep: Mutex<()>,
    wake: Condvar,
    /// The workers with the lowest indices take no tiles. They sleep apart, so that bursts don't wake them.
    absent: AtomicUsize,
    wake_absent: Condvar,
    chores: Mutex<VecDeque<Chore>>,
    has_chores: CacheLine<AtomicBool>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Pool {
    /// `threads` counts the thread that calls [`Self::run`].
    pub fn new(threads: usize, placement: Placement) -> Result<Self> {
        let pool = Self { shared: Arc::default(), workers: Mutex::default(), threads, free_seats: None, placement };
        for thread in 1..threads {
            let shared = pool.shared.clone();
            pool.workers.lock().push(threads::spawn("worker", &pool.placement, move || shared.serve(thread))?);
        }
        Ok(pool)
    }

    /// A pool whose workers are the threads that call [`Self::help`].
    pub fn of_lent_threads(threads: usize) -> Self {
        let free_seats = Some(Mutex::new((1..threads).collect()));
        Self { shared: Arc::default(), workers: Mutex::default(), threads, free_seats, placement: Placement::default() }
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// How many would take tiles now, the leader included.
    pub fn threads_present(&self) -> usize {
        let away =
            self.free_seats.as_ref().map_or_else(|| self.shared.absent.load(Relaxed), |seats| seats.lock().len());
        self.threads.saturating_sub(away).max(1)
    }

    /// Of its workers, and so of any other thread that the runtime starts.
    pub fn placement(&self) -> &Placement {
        &self.placement
    }

    /// Runs tiles in order until all are done or `deadline` has passed, and returns the first tile not run.
    /// At least one is run. A panic on any thread goes on in the caller.
    pub fn run(&self, tiles: Range<usize>, deadline: Option<Instant>, work: Work<'_>) -> usize {
        let _leader = self.workers.lock();
        let expired = || deadline.is_some_and(|deadline| Instant::now() >= deadline);
        if tiles.len() <= 1 || self.threads == 1 {
            let last = tiles.clone().inspect(|&tile| work(tile, 0)).find(|_| expired());
            return last.map_or(tiles.end, |tile| tile + 1);
        }

        let shared = &*self.shared;
        shared.open(&tiles, &work);
        let mut own = 0;
        let mut end = tiles.end;
        while let Some(tile) = shared.claim() {
            shared.run_tile(work, tile, 0);
            own += 1;
            if expired() {
                let claims = shared.burst.0.claims.swap(0, AcqRel);
                end = end.min(unpack(claims).start);
                break;
            }
        }
        spin_until(|| shared.finished_by_workers.0.load(Acquire) + own == end - tiles.start, || false);
        if let Some(payload) = shared.panic.lock().take() {
            resume_unwind(payload);
        }
        end
    }

    /// [`Self::run`], for work that may fail. It gives the error of one tile that did.
    pub fn try_run(
        &self,
        tiles: Range<usize>,
        deadline: Instant,
        work: impl Fn(usize, usize) -> Result<()> + Sync,
    ) -> Result<usize> {
        let outcome = Mutex::new(Ok(()));
        let next = self.run(tiles, Some(deadline), &|tile, thread| {
            if let Err(cause) = work(tile, thread) {
                *outcome.lock() = Err(cause);
            }
        });
        outcome.into_inner().map(|()| next)
    }

    /// Runs `work` on each `chunk_len` elements of `output`, with the chunk's index.
    pub fn for_each_chunk<T: Send>(&self, output: &mut [T], chunk_len: usize, work: impl Fn(usize, &mut [T]) + Sync) {
        let chunks: Vec<_> = output.chunks_mut(chunk_len).map(Mutex::new).collect();
        self.run(0..chunks.len(), None, &|tile, _| work(tile, &mut chunks[tile].lock()));
    }

    /// Takes tiles and chores until `deadline`, or until there have been none for a while. Returns whether there were any.
    pub fn help(&self, deadline: Option<Instant>) -> bool {
        let Some(seats) = &self.free_seats else { return false };
        let Some(thread) = seats.lock().pop() else { return false };
        let is_over = || deadline.is_some_and(|deadline| Instant::now() >= deadline);
        let mut has_helped = false;
        while !is_over() && self.shared.await_work(is_over) {
            has_helped |= self.shared.run_chore() || self.shared.run_claimed_tile(thread);
        }
        seats.lock().push(thread);
        has_helped
    }

    /// Whether a chore would be taken up soon.
    pub fn takes_chores(&self) -> bool {
        if self.free_seats.is_some() { self.threads_present() > 1 } else { self.threads > 1 }
    }

    pub fn add_chore(&self, chore: impl FnOnce() + Send + 'static) {
        let mut chores = self.shared.chores.lock();
        chores.push_back(Box::new(chore));
        self.shared.has_chores.0.store(true, SeqCst);
        drop(chores);
        drop(self.shared.sleep.lock());
        let _is_woken = self.shared.wake.notify_one() || self.shared.wake_absent.notify_one();
    }

    pub fn has_chores(&self) -> bool {
        self.shared.has_chores.0.load(Relaxed)
    }

    /// Returns whether there was one.
    pub fn run_chore(&self) -> bool {
        self.shared.run_chore()
    }

    /// A worker that lost its core in the middle of a tile would keep the leader waiting for a time slice of the system's.
    pub fn spare_a_core(&self) -> Absence<'_> {
        self.shared.absent.fetch_add(1, SeqCst);
        Absence(&self.shared)
    }

    /// Parks the workers at once, instead of after their spin.
    pub fn rest(&self) {
        self.shared.resting.store(true, Relaxed);
    }

    /// Joins the workers. After that, callers do all the work themselves.
    pub fn stop(&self) {
        let mut workers = self.workers.lock();
        self.shared.stopping.store(true, SeqCst);
        self.shared.wake_all();
        self.shared.wake_absent.notify_all();
        for worker in workers.drain(..) {
            // Workers catch every panic.
            let _ = worker.join();
        }
        drop(std::mem::take(&mut *self.shared.chores.lock()));
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Drop for Absence<'_> {
    fn drop(&mut self) {
        self.0.absent.fetch_sub(1, SeqCst);
        drop(self.0.sleep.lock());
        self.0.wake_absent.notify_all();
    }
}

impl Shared {
    fn open(&self, tiles: &Range<usize>, work: &Work<'_>) {
        assert!(tiles.end <= i32::MAX as usize);
        self.finished_by_workers.0.store(0, Relaxed);
        self.burst.0.work.store(std::ptr::from_ref(work).cast_mut().cast(), Relaxed);
        if self.resting.load(Relaxed) {
            self.resting.store(false, Relaxed);
        }
        // Sequentially consistent with `sleepers`: either the leader sees the sleeper, or the sleeper sees the work.
        self.burst.0.claims.store((tiles.end as u64) << 32 | tiles.start as u64, SeqCst);
        if self.sleepers.load(SeqCst) > 0 {
            self.wake_all();
        }
    }

    fn wake_all(&self) {
        drop(self.sleep.lock());
        self.wake.notify_all();
    }

    fn has_work(&self) -> bool {
        !unpack(self.burst.0.claims.load(SeqCst)).is_empty()
    }

    fn claim(&self) -> Option<usize> {
        // The look first keeps idle threads from counting on towards an overflow.
        self.has_work().then(|| unpack(self.burst.0.claims.fetch_add(1, AcqRel)).next()).flatten()
    }

    fn run_tile(&self, work: Work<'_>, tile: usize, thread: usize) {
        if let Err(payload) = catch_unwind(AssertUnwindSafe(|| work(tile, thread))) {
            *self.panic.lock() = Some(payload);
        }
    }

    /// Returns whether there was a tile to claim.
    fn run_claimed_tile(&self, thread: usize) -> bool {
        let Some(tile) = self.claim() else { return false };
        // SAFETY: the leader stored the pointer before it opened the claims, and it stays in `run`, which keeps the
        // work alive, until this tile is counted as finished.
        let work = unsafe { *self.burst.0.work.load(Relaxed).cast::<Work<'_>>() };
        self.run_tile(work, tile, thread);
        self.finished_by_workers.0.fetch_add(1, Release);
        true
    }

    fn run_chore(&self) -> bool {
        if !self.has_chores.0.load(Relaxed) {
            return false;
        }
        let mut chores = self.chores.lock();
        let chore = chores.pop_front();
        self.has_chores.0.store(!chores.is_empty(), SeqCst);
        drop(chores);
        chore.map(|chore| chore()).is_some()
    }

    /// Spins for a while, and returns whether a tile or a chore has come.
    fn await_work(&self, give_up: impl Fn() -> bool) -> bool {
        let has_work = || self.has_work() || self.has_chores.0.load(Relaxed);
        has_work() || {
            let idle_since = Instant::now();
            spin_until(has_work, || give_up() || idle_since.elapsed() > SPIN_TIME)
        }
    }

    fn is_absent(&self, thread: usize) -> bool {
        thread <= self.absent.load(Relaxed)
    }

    fn serve(&self, thread: usize) {
        while !self.stopping.load(SeqCst) {
            let should_rest = || self.resting.load(Relaxed) || self.is_absent(thread);
            let has_work = self.run_chore()
                || !self.is_absent(thread) && (self.run_claimed_tile(thread) || self.await_work(should_rest));
            if !has_work {
                self.park(thread);
            }
        }
    }

    fn park(&self, thread: usize) {
        let mut sleep = self.sleep.lock();
        if self.has_chores.0.load(SeqCst) || self.stopping.load(SeqCst) {
            return;
        }
        if self.is_absent(thread) {
            return self.wake_absent.wait(&mut sleep);
        }
        self.sleepers.fetch_add(1, SeqCst);
        if !self.has_work() {
            self.wake.wait(&mut sleep);
        }
        self.sleepers.fetch_sub(1, SeqCst);
    }
}

fn unpack(claims: u64) -> Range<usize> {
    (claims as u32) as usize..(claims >> 32) as usize
}

/// Spins until `ready`, or returns false once `give_up`. It yields, in case threads outnumber free cores.
fn spin_until(ready: impl Fn() -> bool, give_up: impl Fn() -> bool) -> bool {
    loop {
        for _ in 0..SPINS_PER_YIELD {
            if ready() {
                return true;
            }
            std::hint::spin_loop();
        }
        if give_up() {
            return false;
        }
        std::thread::yield_now();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_tile_runs_once_however_often_the_burst_pauses() {
        for threads in [1, 2, 5] {
            let pool = Pool::new(threads, Default::default()).unwrap();
            for tiles in 0..200 {
                let runs: Vec<_> = (0..tiles).map(|_| AtomicUsize::new(0)).collect();
                let deadline = (tiles % 2 == 0).then(Instant::now);
                let mut next = 0;
                while next < tiles {
                    next = pool.run(next..tiles, deadline, &|tile, thread| {
                        assert!(thread < threads);
                        runs[tile].fetch_add(1, Relaxed);
                    });
                    assert!(runs.iter().enumerate().all(|(tile, runs)| runs.load(Relaxed) == usize::from(tile < next)));
                }
            }
        }
    }

    #[test]
    fn an_expired_deadline_stops_after_one_tile() {
        assert_eq!(Pool::new(1, Default::default()).unwrap().run(3..9, Some(Instant::now()), &|_, _| {}), 4);
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_goes_on() {
        let pool = Pool::new(3, Default::default()).unwrap();
        let failed = crate::error::contain(|| Ok(pool.run(0..64, None, &|tile, _| assert_ne!(tile, 40, "planted"))));
        assert!(failed.unwrap_err().message().contains("planted"));
        assert_eq!(pool.run(0..64, None, &|_, _| {}), 64);
    }
}
