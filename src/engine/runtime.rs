//! The runtime: the owner of the threads and the device.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::job::take_text;
use super::ledger::Ledger;
use super::scheduler::{Offloaded, Scheduler};
use super::tasks::Load;
use super::{Job, Model};
use crate::backend::gpu::Gpu;
use crate::backend::{Device, Pool, cpu};
use crate::error::{Result, Status, ensure};
use crate::options::{Backend, CpuKernels, Drive, ModelOptions, RuntimeOptions};

/// Unread log text beyond this is dropped, oldest first.
const MAX_LOG_BYTES: usize = 64 << 10;

/// Owns the threads and the device that models run on.
///
/// Dropping it cancels its jobs and joins its threads. After that its models and sessions can't run.
pub struct Runtime {
    pub(super) shared: Arc<Shared>,
}

pub(super) struct Shared {
    pub scheduler: Arc<Scheduler>,
    pub ledger: Arc<Ledger>,
    pub pool: Arc<Pool>,
    /// Each is `None` if models mustn't, or can't, run there.
    pub gpu: Option<Arc<dyn Device>>,
    pub cpu: Option<Arc<dyn Device>>,
    pub drive: Drive,
    log: Mutex<String>,
}

impl Runtime {
    /// Opens the device and starts the threads.
    pub fn new(options: &RuntimeOptions) -> Result<Self> {
        options.check()?;
        let (backend, drive) = (options.backend.unwrap_or(Backend::Auto), options.drive.unwrap_or(Drive::Background));
        let adapter = options.adapter.as_deref();
        ensure!(
            adapter.is_none() || backend != Backend::Cpu,
            InvalidArgument,
            "`adapter` needs `backend` = gpu or auto"
        );

        let pool = Arc::new(Pool::new(
            options.threads.map_or_else(crate::threads::default_count, |threads| threads as usize),
        )?);
        let cpu = cpu::open(options.cpu_kernels.unwrap_or(CpuKernels::Auto), &pool)?;
        let open_gpu = || Gpu::open(options, &pool, may_start_threads(drive, &pool));
        let ledger = Ledger::new(options.memory_limit.map(|bytes| bytes as u64));
        let (gpu, why_not) = match backend {
            Backend::Cpu => (None, None),
            Backend::Gpu => (Some(open_gpu()?), None),
            Backend::Auto => match open_gpu() {
                Ok(gpu) => (Some(gpu), None),
                Err(cause) if adapter.is_some() || cause.status() == Status::Io => return Err(cause),
                Err(cause) => (None, Some(cause)),
            },
        };
        let warnings = gpu.as_ref().map_or_else(Vec::new, |gpu| gpu.warnings.clone());
        let shared = Arc::new(Shared {
            scheduler: Scheduler::start(drive, ledger.clone())?,
            ledger,
            pool,
            gpu: gpu.map(|gpu| Arc::new(gpu) as _),
            cpu: (backend != Backend::Gpu).then_some(cpu),
            drive,
            log: Mutex::default(),
        });
        warnings.iter().for_each(|warning| shared.log(&format!("warning: {warning}")));
        if let Some(cause) = why_not {
            shared.log(&format!("models will run on the CPU: {cause}"));
        }
        Ok(Self { shared })
    }

    /// Loads a Hugging Face folder or a GGUF file. Its files must not change until this returns, and are not used
    /// afterwards.
    pub fn load(&self, path: impl AsRef<Path>, options: &ModelOptions) -> Result<Model> {
        self.shared.scheduler.run(Load::new(&self.shared, path.as_ref(), options)?, options.priority)?.take_model()
    }

    /// Starts loading. [`Job::take_model`] gives the result.
    pub fn load_async(&self, path: impl AsRef<Path>, options: &ModelOptions) -> Result<Job> {
        self.shared.scheduler.submit(Load::new(&self.shared, path.as_ref(), options)?, options.priority)
    }

    /// Works on the runtime's jobs for about `budget`, without waiting for a GPU. Returns how many have not ended.
    pub fn step(&self, budget: Duration) -> usize {
        let jobs_left = self.shared.scheduler.step(budget);
        if self.shared.drive == Drive::Manual {
            self.shared.pool.rest();
        }
        jobs_left
    }

    /// Sleeps until any job may have made output or progress, or ended, or for at most `timeout`. It never does work.
    ///
    /// Pass 0 as `seen`, and from then on what this returned. So one thread can serve any number of jobs.
    pub fn watch(&self, seen: u64, timeout: Option<Duration>) -> Result<u64> {
        self.shared.scheduler.watch(seen, timeout)
    }

    /// Stops all work until [`Self::resume`]. Once this returns, nothing more is sent to the GPU.
    ///
    /// Jobs can still be started and cancelled. A blocking call waits for the runtime to resume. But snapshots can be
    /// saved and read meanwhile, unless they are full ones of a GPU's.
    pub fn pause(&self) {
        self.shared.scheduler.pause();
        self.shared.pool.rest();
    }

    /// Undoes any number of pauses.
    pub fn resume(&self) {
        self.shared.scheduler.resume();
    }

    /// The memory that counts towards `memory_limit`: weights, activations, and the room that is set aside for pages.
    pub fn memory_bytes(&self) -> u64 {
        self.shared.ledger.used()
    }

    /// The lines logged since the last call: which device each model runs on, and why.
    pub fn read_log(&self) -> String {
        self.read_log_up_to(usize::MAX)
    }

    pub(crate) fn read_log_up_to(&self, bytes: usize) -> String {
        take_text(&mut self.shared.log.lock(), bytes)
    }

    pub(crate) fn shut_down(&self) {
        self.shared.scheduler.shut_down();
        self.shared.pool.stop();
        self.shared.ledger.models().iter().for_each(|model| model.executor.lock().stop_compiling());
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.shut_down();
    }
}

fn may_start_threads(drive: Drive, pool: &Pool) -> bool {
    drive == Drive::Background || pool.threads() > 1
}

impl Shared {
    pub fn may_start_threads(&self) -> bool {
        may_start_threads(self.drive, &self.pool)
    }

    /// Runs work that can't be cut into slices: on a thread of its own if that is allowed, or else now.
    pub fn offload<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<Offloaded<T>> {
        if self.may_start_threads() { self.scheduler.offload(work) } else { Ok(Offloaded::ready(work())) }
    }

    pub fn log(&self, line: &str) {
        let mut log = self.log.lock();
        log.extend([line, "\n"]);
        while log.len() > MAX_LOG_BYTES {
            let first_line = log.find('\n').map_or(log.len(), |end| end + 1);
            log.drain(..first_line);
        }
    }
}
