//! Opening a GPU that works and, where the CPU could serve, is worth having.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use super::adapters::{self, Candidate};
use super::context::Context;
use super::{AdapterKind, Gpu, cache_dir, self_check};
use crate::backend::{Device, Pool, speed};
use crate::error::{Error, Result, Status, ensure, error};
use crate::options::{Backend, GpuKernels, RuntimeOptions};

/// A driver may offer features with which it can't even open a device.
const FEWER_FEATURES: [GpuKernels; 3] = [GpuKernels::Auto, GpuKernels::NoMatrices, GpuKernels::Portable];

/// A measurement may have been made while the host kept one device busy.
const KEPT_FOR: Duration = Duration::from_hours(7 * 24);

pub struct Opening<'a> {
    pub options: &'a RuntimeOptions,
    pub pool: &'a Arc<Pool>,
    pub may_start_threads: bool,
    /// Unless an adapter is named or discrete, it must be as fast as this.
    pub rival: Option<&'a dyn Device>,
}

/// How long a turn of a chat takes on each.
struct Times {
    gpu: Duration,
    cpu: Duration,
}

impl Opening<'_> {
    /// The adapter that is asked for, or else the best that works.
    pub fn open(&self) -> Result<Gpu> {
        let candidates = adapters::candidates(self.options.adapter.as_deref())?;
        let best = &candidates.0[0].described;
        let is_allowed = best.kind != AdapterKind::Software || self.options.backend == Some(Backend::Gpu);
        ensure!(is_allowed, NoDevice, "{} is a software adapter", best.name);
        if let Some(folder) = self.cache_dir() {
            cache_dir::create(folder)?;
        }

        let mut failures = Vec::new();
        for candidate in &candidates.0 {
            let rival = self.rival_of(candidate);
            let path = rival.and_then(|rival| self.times_path(candidate, rival));
            let kept = path.as_deref().and_then(Times::read);
            if let Some(times) = &kept {
                times.check(candidate)?;
            }
            let Some(gpu) = self.open_with_most_features(candidate, &mut failures) else { continue };
            if let Some(rival) = rival.filter(|_| kept.is_none()) {
                let times = Times::measure(&gpu, rival)?;
                if let Some(path) = path {
                    times.write(&path);
                }
                times.check(candidate)?;
            }
            return Ok(gpu);
        }
        Err(failures.swap_remove(0))
    }

    fn cache_dir(&self) -> Option<&Path> {
        self.options.cache_dir.as_deref().map(Path::new)
    }

    fn rival_of(&self, candidate: &Candidate) -> Option<&dyn Device> {
        self.rival.filter(|_| self.options.adapter.is_none() && candidate.described.kind != AdapterKind::Discrete)
    }

    fn open_with_most_features(&self, candidate: &Candidate, failures: &mut Vec<Error>) -> Option<Gpu> {
        let asked = self.options.gpu_kernels.unwrap_or(GpuKernels::Auto);
        let name = &candidate.described.name;
        for kernels in FEWER_FEATURES.into_iter().skip_while(|&kernels| kernels != asked) {
            match self.open_checked(candidate, kernels) {
                Ok(gpu) => {
                    if let Some(failure) = failures.first() {
                        let kernels = kernels.name();
                        gpu.context.warn(format!("{name} runs with `gpu_kernels` = {kernels}, after this: {failure}"));
                    }
                    return Some(gpu);
                }
                Err(cause) => failures.push(match cause.status() {
                    Status::OutOfMemory => cause,
                    Status::DeviceLost => {
                        error!(NoDevice, "{name} stopped working as it was tried: update its driver, or use the CPU")
                    }
                    _ => error!(NoDevice, "{cause}"),
                }),
            }
        }
        None
    }

    fn open_checked(&self, candidate: &Candidate, kernels: GpuKernels) -> Result<Gpu> {
        let context = Arc::new(Context::open(candidate, kernels, self.cache_dir(), self.pool.placement().clone())?);
        let mut gpu = Gpu {
            piece_bytes: context.binding_bytes,
            features: context.features,
            context,
            pool: self.pool.clone(),
            slice: self.options.gpu_slice_us.map(|micros| Duration::from_micros(micros as u64)),
            compilers: if self.may_start_threads { self.pool.threads() } else { 0 },
            transfers: Arc::default(),
        };
        gpu.features = self_check::passing(&gpu, gpu.features)?;
        Ok(gpu)
    }

    /// The name stands for all that the times depend on.
    fn times_path(&self, candidate: &Candidate, rival: &dyn Device) -> Option<PathBuf> {
        let wgpu::AdapterInfo { driver, driver_info, .. } = candidate.adapter.get_info();
        let gpu = (&candidate.described.name, driver, driver_info, self.options.gpu_kernels);
        let cpu = (rival.name(), self.pool.threads(), self.may_start_threads, &self.options.cpus);
        let key = xxh3_64(format!("{} {gpu:?} {cpu:?}", env!("CARGO_PKG_VERSION")).as_bytes());
        Some(self.cache_dir()?.join(format!("inlay_speeds_{key:016x}")))
    }
}

impl Times {
    fn measure(gpu: &Gpu, cpu: &dyn Device) -> Result<Self> {
        // Slices are the host's choice, and would slow only the GPU.
        let whole = Gpu { slice: None, ..gpu.clone() };
        let cpu = speed::turn_time(cpu, Duration::MAX)?;
        Ok(Self { gpu: speed::turn_time(&whole, cpu)?, cpu })
    }

    fn check(&self, candidate: &Candidate) -> Result<()> {
        ensure!(
            self.gpu <= self.cpu,
            NoDevice,
            "{} measured slower than the CPU, by {:.1} times or more; `backend` = gpu takes it all the same",
            candidate.described.name,
            self.gpu.div_duration_f64(self.cpu)
        );
        Ok(())
    }

    fn read(path: &Path) -> Option<Self> {
        path.metadata().ok()?.modified().ok()?.elapsed().ok().filter(|&age| age < KEPT_FOR)?;
        let nanoseconds: [u64; 2] = bytemuck::try_pod_read_unaligned(&cache_dir::read(path)?).ok()?;
        let [gpu, cpu] = nanoseconds.map(Duration::from_nanos);
        Some(Self { gpu, cpu })
    }

    fn write(&self, path: &Path) {
        cache_dir::write(path, bytemuck::bytes_of(&[self.gpu, self.cpu].map(|time| time.as_nanos() as u64)));
    }
}
