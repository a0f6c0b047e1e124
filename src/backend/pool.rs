//! A fork-join pool for work that comes in many short bursts.
//!
//! Threads claim tiles one by one, and a burst ends when its tiles are done rather than when every thread has
//! arrived. So a slow or descheduled thread holds up at most the one tile that it claimed.

use std::any::Any;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::error::Result;
use crate::threads;

/// Bridges the gaps between ops and between tokens. Waking a parked thread takes about as long.
const SPIN_TIME: Duration = Duration::from_micros(300);

/// Spins between two offers of the core to other threads.
const SPINS_PER_YIELD: u32 = 256;

/// Takes a tile, and the index of the thread that runs it. No two calls at a time get the same thread index.
type Work<'a> = &'a (dyn Fn(usize, usize) + Sync);

pub struct Pool {
    shared: Arc<Shared>,
    /// Locked during a burst: the pool has one leader at a time.
    workers: Mutex<Vec<JoinHandle<()>>>,
    threads: usize,
}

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
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Pool {
    /// `threads` counts the thread that calls [`Self::run`].
    pub fn new(threads: usize) -> Result<Self> {
        let pool = Self { shared: Arc::default(), workers: Mutex::default(), threads };
        for thread in 1..threads {
            let shared = pool.shared.clone();
            pool.workers.lock().push(threads::spawn("worker", move || shared.serve(thread))?);
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.threads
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
        let (mut own, mut end) = (0, tiles.end);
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

    /// Runs `work` on each `chunk_len` elements of `output`, with the chunk's index.
    pub fn for_each_chunk<T: Send>(&self, output: &mut [T], chunk_len: usize, work: impl Fn(usize, &mut [T]) + Sync) {
        let chunks: Vec<_> = output.chunks_mut(chunk_len).map(Mutex::new).collect();
        self.run(0..chunks.len(), None, &|tile, _| work(tile, &mut chunks[tile].lock()));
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
        for worker in workers.drain(..) {
            // Workers catch every panic.
            let _ = worker.join();
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.stop();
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

    fn serve(&self, thread: usize) {
        while !self.stopping.load(SeqCst) {
            while let Some(tile) = self.claim() {
                // SAFETY: the leader stored the pointer before it opened the claims, and it stays in `run`, which
                // keeps the work alive, until this tile is counted as finished.
                let work = unsafe { *self.burst.0.work.load(Relaxed).cast::<Work<'_>>() };
                self.run_tile(work, tile, thread);
                self.finished_by_workers.0.fetch_add(1, Release);
            }
            let idle_since = Instant::now();
            if !spin_until(|| self.has_work(), || self.resting.load(Relaxed) || idle_since.elapsed() > SPIN_TIME) {
                self.park();
            }
        }
    }

    fn park(&self) {
        let mut sleep = self.sleep.lock();
        self.sleepers.fetch_add(1, SeqCst);
        if !self.has_work() && !self.stopping.load(SeqCst) {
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
            let pool = Pool::new(threads).unwrap();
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
        assert_eq!(Pool::new(1).unwrap().run(3..9, Some(Instant::now()), &|_, _| {}), 4);
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_goes_on() {
        let pool = Pool::new(3).unwrap();
        let failed = crate::error::contain(|| Ok(pool.run(0..64, None, &|tile, _| assert_ne!(tile, 40, "planted"))));
        assert!(failed.unwrap_err().message().contains("planted"));
        assert_eq!(pool.run(0..64, None, &|_, _| {}), 64);
    }
}
