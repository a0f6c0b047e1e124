//! The CPU back end: repacked weights, one set of kernels for every instruction set, and a pool of threads.

mod attention;
mod blocks;
mod executor;
mod experts;
mod isa;
mod latent_attention;
mod limits;
mod linear;
mod low_rank;
mod math;
mod pages;
#[cfg(target_arch = "aarch64")]
mod pairs;
mod prefetch;
mod product;
mod recurrent;
mod slots;
mod source;
mod stages;
mod strips;
#[cfg(all(test, target_arch = "aarch64"))]
mod tests;
mod unpacked;

use std::sync::Arc;

use blocks::IntegerKernels;
use executor::CpuExecutor;
pub use executor::footprint;
use isa::Simd;
use isa::portable::Portable;
#[cfg(target_arch = "x86_64")]
use isa::{avx2::Avx2, avx512::Avx512};
#[cfg(target_arch = "aarch64")]
use isa::{neon::Neon, neon_pairs::NeonPairs};
pub use slots::starts as slot_starts;

use super::reference::Reference;
use super::{Device, Executor, Footprint, Pool};
use crate::error::{Result, error};
use crate::ir::{Graph, LoraWeights, LowRank};
use crate::options::CpuKernels;

/// The tiers of every architecture.
pub const FASTEST_FIRST: [CpuKernels; 7] = {
    use CpuKernels::*;
    [Avx512, AvxVnni, Avx2, NeonI8mm, NeonDot, Neon, Portable]
};

/// The device for a tier of kernels.
pub fn open(kernels: CpuKernels, pool: &Arc<Pool>) -> Result<Arc<dyn Device>> {
    fn device<S: Simd>(
        simd: Option<S>,
        integers: Option<impl IntegerKernels + 'static>,
        pool: &Arc<Pool>,
    ) -> Option<Arc<dyn Device>> {
        Some(Arc::new(Cpu { simd: simd?, integers: Arc::new(integers?), pool: pool.clone() }))
    }
    let found = match kernels {
        CpuKernels::Auto => FASTEST_FIRST.into_iter().find_map(|tier| open(tier, pool).ok()),
        CpuKernels::Reference => Some(Arc::new(Reference) as _),
        CpuKernels::Portable => device(Some(Portable), Some(Portable), pool),
        #[cfg(target_arch = "x86_64")]
        CpuKernels::Avx2 => device(Avx2::<false>::detect(), Avx2::<false>::detect(), pool),
        #[cfg(target_arch = "x86_64")]
        CpuKernels::AvxVnni => device(Avx2::<false>::detect(), Avx2::<true>::detect(), pool),
        #[cfg(target_arch = "x86_64")]
        CpuKernels::Avx512 => device(Avx512::detect(), Avx512::detect(), pool),
        #[cfg(target_arch = "aarch64")]
        CpuKernels::Neon => device(Neon::<false>::detect(), Neon::<false>::detect(), pool),
        #[cfg(target_arch = "aarch64")]
        CpuKernels::NeonDot => device(Neon::<false>::detect(), NeonPairs::<false>::detect(), pool),
        #[cfg(target_arch = "aarch64")]
        CpuKernels::NeonI8mm => device(Neon::<false>::detect(), NeonPairs::<true>::detect(), pool),
        _ => None,
    };
    found.ok_or_else(|| error!(Unsupported, "this CPU can't run `cpu_kernels` = {}: use auto", kernels.name()))
}

struct Cpu<S> {
    simd: S,
    integers: Arc<dyn IntegerKernels>,
    pool: Arc<Pool>,
}

impl<S: Simd> Device for Cpu<S> {
    fn name(&self) -> String {
        self.integers.name().into()
    }

    fn footprint(&self, graph: &Graph) -> Footprint {
        footprint(graph, self.pool.threads())
    }

    fn create(&self, graph: &Arc<Graph>) -> Result<Box<dyn Executor>> {
        Ok(Box::new(CpuExecutor::new(self.simd, &self.integers, &self.pool, graph)?))
    }

    fn create_lora(&self, graph: &Arc<Graph>, changes: &[LowRank]) -> Result<LoraWeights> {
        Ok(LoraWeights(Arc::new(low_rank::CpuLora::new(graph, changes)?)))
    }
}
