//! Finding GPUs.

use std::sync::OnceLock;

use parking_lot::Mutex;
use wgpu::DeviceType;

use crate::error::{Result, error};

/// Held while drivers and devices are opened or closed. NVIDIA's driver can hang or crash if two threads do that at once.
pub(super) static DRIVERS: Mutex<()> = Mutex::new(());

/// Keeps the drivers loaded. Each load of NVIDIA's takes static thread-local storage that glibc never gets back, and
/// after about 30 none is left, for the driver or the host. It isn't used again, since its adapters may go stale.
static FIRST_INSTANCE: OnceLock<wgpu::Instance> = OnceLock::new();

/// A GPU, or a driver's imitation of one, as one graphics API sees it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Adapter {
    /// Its name and API, such as "NVIDIA H100 (vulkan)".
    pub name: String,
    /// What sort of device it is.
    pub kind: AdapterKind,
}

/// The sorts of adapter, in order of preference.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum AdapterKind {
    /// A GPU with its own memory.
    Discrete,
    /// A GPU that shares the CPU's memory.
    Integrated,
    /// A virtual GPU, or one of an unknown sort.
    Other,
    /// A driver that runs on the CPU.
    Software,
}

/// The adapters of this machine, best first.
pub fn adapters() -> Vec<Adapter> {
    let _alone = DRIVERS.lock();
    enumerate().into_iter().map(|(described, _)| described).collect()
}

fn enumerate() -> Vec<(Adapter, wgpu::Adapter)> {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
        backends: wgpu::Backends::PRIMARY,
        // Debug builds would otherwise load validation layers into the host.
        flags: wgpu::InstanceFlags::empty(),
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    });
    let found = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::PRIMARY));
    if !found.is_empty() {
        FIRST_INSTANCE.get_or_init(|| instance);
    }
    let mut found: Vec<_> = found.into_iter().map(|adapter| (describe(&adapter.get_info()), adapter)).collect();
    found.sort_by_key(|(described, _)| described.kind);
    found
}

pub(super) fn describe(info: &wgpu::AdapterInfo) -> Adapter {
    let kind = match info.device_type {
        DeviceType::DiscreteGpu => AdapterKind::Discrete,
        DeviceType::IntegratedGpu => AdapterKind::Integrated,
        DeviceType::VirtualGpu | DeviceType::Other => AdapterKind::Other,
        DeviceType::Cpu => AdapterKind::Software,
    };
    Adapter { name: format!("{} ({})", info.name, info.backend), kind }
}

/// The adapter at an index of the list or with a part of a name, or else the first.
pub(super) fn choose(wanted: Option<&str>) -> Result<(Adapter, wgpu::Adapter)> {
    let mut found = enumerate();
    if found.is_empty() {
        let sought = wanted.map(|wanted| format!(", so none matches {wanted:?}")).unwrap_or_default();
        return Err(error!(
            NoDevice,
            "found no GPU adapter{sought}: install a Vulkan, Metal or DirectX 12 driver, or use the CPU"
        ));
    }
    let wanted = wanted.unwrap_or("0");
    // "4090" is a part of a name, not an index.
    let index = wanted.parse().ok().filter(|&index: &usize| index < 16).or_else(|| {
        found.iter().position(|(described, _)| described.name.to_lowercase().contains(&wanted.to_lowercase()))
    });
    match index.filter(|&index| index < found.len()) {
        Some(index) => Ok(found.swap_remove(index)),
        None => {
            let names = found.iter().enumerate().map(|(index, (described, _))| format!("{index}: {}", described.name));
            Err(error!(NoDevice, "no adapter matches {wanted:?}; choose from {}", names.collect::<Vec<_>>().join(", ")))
        }
    }
}
