//! What an adapter offers beyond WebGPU's least, as far as kernels can use it.

use wgpu::CooperativeScalarType::{F16, F32};

use super::adapters::{AdapterKind, describe};
use crate::options::GpuKernels;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Features {
    /// The threads of the smallest subgroup that a driver may choose, or 1 without subgroups.
    pub neighbours: usize,
    /// Dot products of bytes are one instruction. Their kernels need subgroups too.
    pub int8: bool,
    /// Arithmetic in f16, for products that have neither cooperative matrices nor int8. It needs subgroups too.
    pub halves: bool,
    pub fragments: Option<Fragments>,
    /// Kernels that take several rows at a time, or share one. Without them, those for one row take each in turn.
    pub tiled: bool,
    /// The compiler may be FXC, which takes long over a loop whose count it knows. Others make such a loop faster.
    pub hides_loop_counts: bool,
    /// The most in a workgroup.
    pub threads: usize,
    pub workgroup_bytes: usize,
    pub kind: AdapterKind,
    /// A guess at how many large workgroups it runs at once.
    pub cores: usize,
}

/// Square cooperative matrices, with f16 operands and f32 sums.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Fragments {
    pub side: usize,
    /// A driver may choose any size up to this for a pipeline.
    pub largest_subgroup: usize,
    pub is_metal: bool,
}

/// Of Apple's own GPUs. wgpu reports a range that covers those of all Macs.
const APPLE_SUBGROUP: usize = 32;

/// More would outnumber the threads of some workgroups.
const MOST_NEIGHBOURS: usize = 32;

const FOR_FRAGMENTS: wgpu::Features =
    wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX.union(wgpu::Features::SHADER_F16).union(wgpu::Features::SUBGROUP);

impl Features {
    /// With what to ask of the device.
    pub fn of(adapter: &wgpu::Adapter, kernels: GpuKernels) -> (Self, wgpu::Features, wgpu::Limits) {
        let info = adapter.get_info();
        let mut asked = adapter.features();
        let mut limits = adapter.limits();
        let plain = wgpu::Features::TIMESTAMP_QUERY
            | wgpu::Features::TIMESTAMP_QUERY_INSIDE_PASSES
            | wgpu::Features::PIPELINE_CACHE;
        asked &= match kernels {
            GpuKernels::Auto => plain | FOR_FRAGMENTS,
            GpuKernels::NoMatrices => plain | wgpu::Features::SUBGROUP | wgpu::Features::SHADER_F16,
            GpuKernels::Portable => plain,
        };
        if kernels == GpuKernels::Portable {
            // Sizes of buffers stay, because they decide only which models fit.
            let wgpu::Limits { max_buffer_size, max_storage_buffer_binding_size, .. } = limits;
            limits = wgpu::Limits { max_buffer_size, max_storage_buffer_binding_size, ..Default::default() }
                .or_worse_values_from(&limits);
        }

        let shapes = adapter.cooperative_matrix_properties();
        let has_side = |&side: &u32| {
            let is_square =
                |shape: &&wgpu::CooperativeMatrixProperties| [shape.m_size, shape.n_size, shape.k_size] == [side; 3];
            shapes.iter().filter(is_square).any(|shape| (shape.ab_type, shape.cr_type) == (F16, F32))
        };
        let is_metal = info.backend == wgpu::Backend::Metal;
        let is_apple = is_metal && info.name.starts_with("Apple");
        let [smallest_subgroup, largest_subgroup] = match is_apple {
            true => [APPLE_SUBGROUP; 2],
            false => [info.subgroup_min_size, info.subgroup_max_size].map(|size| size as usize),
        };
        let has_subgroups = asked.contains(wgpu::Features::SUBGROUP) && smallest_subgroup >= 4;
        // Other Macs' GPUs claim matrices that they have no units for.
        let has_fragments = asked.contains(FOR_FRAGMENTS) && (is_apple || info.backend == wgpu::Backend::Vulkan);
        let side = [16, 8].into_iter().find(has_side).filter(|_| has_fragments && has_subgroups);
        let kind = describe(&info).kind;
        let features = Self {
            neighbours: if has_subgroups { smallest_subgroup.min(MOST_NEIGHBOURS) } else { 1 },
            // Apple's GPUs multiply bytes one by one.
            int8: has_subgroups && !is_metal,
            halves: has_subgroups && asked.contains(wgpu::Features::SHADER_F16),
            fragments: side.map(|side| Fragments { side: side as usize, largest_subgroup, is_metal }),
            tiled: true,
            hides_loop_counts: info.backend == wgpu::Backend::Dx12,
            threads: limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x) as usize,
            workgroup_bytes: limits.max_compute_workgroup_storage_size as usize,
            kind,
            cores: if kind == AdapterKind::Discrete { 100 } else { 16 },
        };
        (features, asked, limits)
    }

    /// Without subgroups, and all that needs them.
    pub fn base(self) -> Self {
        Self { neighbours: 1, int8: false, halves: false, fragments: None, ..self }
    }

    /// The paths that an op may take, fastest first. The last two have only kernels that loading compiles.
    pub fn descending(self) -> [Self; 5] {
        let plain = Self { fragments: None, ..self };
        let floats = self.base();
        [self, plain, floats, Self { tiled: false, ..plain }, Self { tiled: false, ..floats }]
    }
}
