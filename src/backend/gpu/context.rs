//! An open device: its buffers, its pipelines, and its errors, none of which may panic.

use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use wgpu::{Buffer, BufferUsages, PollType};

use super::adapters::{Candidate, DRIVERS};
use super::features::Features;
use super::native;
use super::pipelines::Pipelines;
use super::receipts::Receipts;
use super::staging::Staging;
use crate::backend::Slice;
use crate::error::{Error, Result, contain, ensure, error, panic_message};
use crate::options::GpuKernels;
use crate::threads::Placement;

/// The step, the output, and five inputs.
pub const BINDINGS: u32 = 7;
const OUTPUT_BINDING: u32 = 1;
const STORE_BINDING: u32 = 6;

/// Of the device's memory budget, what we leave for the host to grow into.
const HOSTS_SHARE: f64 = 0.05;

/// Of the memory that small buffers share. By default the first blocks have 128 and 64 MB, and a block's unused end is
/// lost to the host.
const BLOCK_BYTES: Range<u64> = 4 << 20..16 << 20;

/// iOS gives an app five seconds to go to the background.
const LONGEST_WAIT: Duration = Duration::from_secs(4);

pub struct Context {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub name: String,
    /// As the adapter claims them.
    pub features: Features,
    /// The largest buffer that a shader can see whole.
    pub binding_bytes: usize,
    /// The usual one, and the one in which a store is written too.
    layouts: [(wgpu::BindGroupLayout, wgpu::PipelineLayout); 2],
    pub pipelines: Pipelines,
    /// Of the threads that compile them.
    pub placement: Placement,
    adapter: wgpu::Adapter,
    /// `None` only while the context is being opened.
    receipts: Option<Receipts>,
    staging: Mutex<Weak<Staging>>,
    /// The submissions of weights that have not been seen to end.
    pub staged: Arc<AtomicUsize>,
    warnings: Mutex<Vec<String>>,
    lost: Arc<OnceLock<String>>,
    _last: LastHandles,
}

/// The device closes when these go. So they come last in a context, and a context comes last in whatever has buffers.
struct LastHandles(Option<(wgpu::Device, wgpu::Queue)>);

impl Drop for LastHandles {
    fn drop(&mut self) {
        let _alone = DRIVERS.lock();
        self.0 = None;
    }
}

impl Context {
    pub fn open(
        candidate: &Candidate,
        kernels: GpuKernels,
        cache: Option<&Path>,
        placement: Placement,
    ) -> Result<Self> {
        let opened =
            std::panic::catch_unwind(AssertUnwindSafe(|| Self::open_or_panic(candidate, kernels, cache, placement)));
        // wgpu panics where a driver refuses what it has offered.
        opened.unwrap_or_else(|payload| Err(unopened(candidate, panic_message(&*payload))))
    }

    fn open_or_panic(
        candidate: &Candidate,
        kernels: GpuKernels,
        cache: Option<&Path>,
        placement: Placement,
    ) -> Result<Self> {
        let adapter = &candidate.adapter;
        let (features, required_features, limits) = Features::of(adapter, kernels);
        ensure!(
            features.threads >= 256 && features.workgroup_bytes >= 16 << 10,
            NoDevice,
            "{} has smaller workgroups than WebGPU's 256 threads and 16 KB: use the CPU",
            candidate.described.name
        );
        let descriptor = wgpu::DeviceDescriptor {
            label: Some("inlay"),
            required_features,
            // SAFETY: this is for cooperative matrices, which are tried before any model uses them.
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            required_limits: limits.clone(),
            memory_hints: wgpu::MemoryHints::Manual { suballocated_device_memory_block_size: BLOCK_BYTES },
            ..Default::default()
        };
        let _last = {
            let _alone = DRIVERS.lock();
            LastHandles(Some(native::open(adapter, &descriptor).map_err(|cause| unopened(candidate, cause.message()))?))
        };
        let (device, queue) = _last.0.clone().expect("it was just opened");

        let lost = Arc::new(OnceLock::new());
        let on_loss = lost.clone();
        let on_error = lost.clone();
        device.set_device_lost_callback(move |_, cause| drop(on_loss.set(cause)));
        // All our calls run in error scopes, so an error outside them leaves the device in an unknown state.
        device.on_uncaptured_error(Arc::new(move |cause: wgpu::Error| drop(on_error.set(cause.to_string()))));

        let layouts = [false, true].map(|writes_store| layout(&device, writes_store));
        // Shaders index with 32 bits.
        let binding_bytes =
            limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(i32::MAX as u64) as usize;
        let pipelines = Pipelines::new(&device, &adapter.get_info(), cache);
        let mut context = Self {
            device,
            queue,
            name: candidate.described.name.clone(),
            features,
            binding_bytes,
            layouts,
            pipelines,
            placement,
            adapter: adapter.clone(),
            receipts: None,
            staging: Mutex::default(),
            staged: Arc::default(),
            warnings: Mutex::default(),
            lost,
            _last,
        };
        context.receipts = Some(Receipts::new(&context)?);
        Ok(context)
    }

    pub fn receipts(&self) -> &Receipts {
        self.receipts.as_ref().expect("the context is open")
    }

    /// All loads share it, and it lasts only while one holds it.
    pub fn staging(&self) -> Arc<Staging> {
        let mut known = self.staging.lock();
        let staging = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&staging);
        staging
    }

    /// Submits the uploads that are waiting, and then any copies between buffers.
    pub fn flush(&self, copies: Option<wgpu::CommandEncoder>) {
        self.receipts().submit(&self.queue, copies, [self.receipts().signature(self)]);
    }

    pub fn encoder(&self) -> wgpu::CommandEncoder {
        self.device.create_command_encoder(&Default::default())
    }

    /// Takes note of the work that has ended, after any wait that `slice` allows for a submission, or else for the last.
    pub fn poll(&self, submission_index: Option<wgpu::SubmissionIndex>, slice: Slice) -> Result<()> {
        // Polling a lost device unmaps its buffers, and so waits for ever for a view of a step's results.
        self.check_alive()?;
        let timeout = Some(slice.deadline.saturating_duration_since(Instant::now()));
        let how = if slice.may_wait { PollType::Wait { submission_index, timeout } } else { PollType::Poll };
        // wgpu panics here if the driver says that the device is lost.
        match contain(|| Ok(self.device.poll(how))).map_err(|_| self.give_up("its driver gave up on it"))? {
            Ok(_) | Err(wgpu::PollError::Timeout) => self.check_alive(),
            Err(cause) => Err(self.give_up(cause)),
        }
    }

    pub fn wait_until_idle(&self) {
        // A lost device is idle too, and its next user hears of the loss.
        let _ = self.poll(None, Slice { deadline: Instant::now() + LONGEST_WAIT, may_wait: true });
    }

    /// The bytes that may be allocated without waiting for any to be freed.
    ///
    /// An allocation past the budget would succeed on most drivers, by pushing the host's textures out.
    pub fn spare_bytes_now(&self) -> u64 {
        let budget = native::budget(&self.adapter, &self.device);
        budget.map_or(u64::MAX, |budget| {
            ((budget.allowed as f64 * (1.0 - HOSTS_SHARE)) as u64).saturating_sub(budget.used)
        })
    }

    /// The bytes that may still be allocated, which are at least those that are `needed`.
    pub fn spare_bytes(&self, what: &str, needed: u64) -> Result<u64> {
        let mut bytes = self.spare_bytes_now();
        if bytes < needed {
            // A buffer that was dropped is freed once the work on it has ended.
            self.wait_until_idle();
            bytes = self.spare_bytes_now();
        }
        let [needed_mb, spare_mb] = [needed, bytes].map(|bytes| bytes as f64 / 1e6);
        ensure!(
            bytes >= needed,
            OutOfMemory,
            "{what} needs {needed_mb:.1} MB, and {} has {spare_mb:.1} MB of its memory budget left: use quantised \
             `weights` or `kv`, fewer tokens or the CPU",
            self.name
        );
        Ok(bytes)
    }

    pub fn warn(&self, warning: String) {
        self.warnings.lock().push(warning.replace('\n', " "));
    }

    pub fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.warnings.lock())
    }

    /// From now on the device counts as lost.
    pub fn give_up(&self, cause: impl std::fmt::Display) -> Error {
        self.loss(self.lost.get_or_init(|| cause.to_string()))
    }

    pub fn check_alive(&self) -> Result<()> {
        self.lost.get().map_or(Ok(()), |cause| Err(self.loss(cause)))
    }

    fn loss(&self, cause: &str) -> Error {
        error!(DeviceLost, "{} stopped working ({cause}): go on in a new runtime", self.name)
    }

    /// Runs `work`, and reports what wgpu objected to meanwhile.
    pub fn scoped<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
        self.check_alive()?;
        let validation = self.device.push_error_scope(Validation);
        let internal = self.device.push_error_scope(Internal);
        let memory = self.device.push_error_scope(OutOfMemory);
        let result = work();
        let [memory, internal, validation] =
            [memory, internal, validation].map(|scope| pollster::block_on(scope.pop()));
        self.check_alive()?;
        let name = &self.name;
        ensure!(
            memory.is_none(),
            OutOfMemory,
            "{name} is out of memory: use quantised `weights`, fewer tokens or the CPU"
        );
        match internal.or(validation) {
            Some(cause) => Err(error!(Internal, "{name} refused our work, please report it: {cause}")),
            None => result,
        }
    }

    pub fn check_binding(&self, label: &str, bytes: usize) -> Result<()> {
        ensure!(
            bytes <= self.binding_bytes,
            OutOfMemory,
            "the {label} needs a buffer of {bytes} bytes, but {} binds at most {}: use fewer tokens or the CPU",
            self.name,
            self.binding_bytes
        );
        Ok(())
    }

    /// A zeroed buffer that shaders can bind.
    pub fn storage(&self, label: &str, bytes: usize) -> Result<Buffer> {
        self.check_binding(label, bytes)?;
        Ok(self.buffer(label, bytes, BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST))
    }

    pub fn buffer(&self, label: &str, bytes: usize, usage: BufferUsages) -> Buffer {
        // A binding must hold at least one of its elements, and the largest has 64 bytes.
        let size = bytes.max(1).next_multiple_of(64) as u64;
        self.device.create_buffer(&wgpu::BufferDescriptor {
            label: Some(label),
            size,
            usage,
            mapped_at_creation: false,
        })
    }

    pub fn bind_group(&self, buffers: [&Buffer; BINDINGS as usize], writes_store: bool) -> wgpu::BindGroup {
        let entries = (0..)
            .zip(buffers)
            .map(|(binding, buffer)| wgpu::BindGroupEntry { binding, resource: buffer.as_entire_binding() });
        let entries: Vec<_> = entries.collect();
        self.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &self.layouts[usize::from(writes_store)].0,
            entries: &entries,
        })
    }

    pub fn pipeline_layout(&self, writes_store: bool) -> &wgpu::PipelineLayout {
        &self.layouts[usize::from(writes_store)].1
    }

    /// `None` for timestamps that weren't written, as happens on macOS.
    pub fn time_between(&self, [start, end]: [u64; 2]) -> Option<Duration> {
        let ticks = end.checked_sub(start).filter(|&ticks| start > 0 && ticks > 0)?;
        Some(Duration::from_nanos((ticks as f64 * f64::from(self.queue.get_timestamp_period())) as u64))
    }
}

fn unopened(candidate: &Candidate, cause: &str) -> Error {
    error!(NoDevice, "can't open {}: {cause}; update its driver, or use the CPU", candidate.described.name)
}

fn layout(device: &wgpu::Device, writes_store: bool) -> (wgpu::BindGroupLayout, wgpu::PipelineLayout) {
    let entry = |binding| {
        let is_written = binding == OUTPUT_BINDING || writes_store && binding == STORE_BINDING;
        let ty = wgpu::BufferBindingType::Storage { read_only: !is_written };
        let ty = wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None };
        wgpu::BindGroupLayoutEntry { binding, visibility: wgpu::ShaderStages::COMPUTE, ty, count: None }
    };
    let entries: Vec<_> = (0..BINDINGS).map(entry).collect();
    let group = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries });
    let descriptor = wgpu::PipelineLayoutDescriptor { bind_group_layouts: &[Some(&group)], ..Default::default() };
    let pipeline = device.create_pipeline_layout(&descriptor);
    (group, pipeline)
}
