//! The CPU back end: repacked weights, one set of kernels for every instruction set, and a pool of threads.

mod attention;
mod blocks;
mod executor;
mod experts;
mod isa;
mod linear;
mod low_rank;
mod math;
mod pages;
mod product;
mod recurrent;
mod slots;
mod stages;
mod strips;

use std::sync::Arc;

use executor::CpuExecutor;
pub use executor::footprint;
use isa::Simd;
pub use slots::starts as slot_starts;

use super::reference::Reference;
use super::{Device, Executor, Footprint, Pool};
use crate::error::{Result, error};
use crate::ir::{Adapter, Graph, LowRank};
use crate::options::CpuKernels;

/// The device for a tier of kernels.
pub fn open(kernels: CpuKernels, pool: &Arc<Pool>) -> Result<Arc<dyn Device>> {
    fn device<S: Simd>(simd: S, pool: &Arc<Pool>) -> Arc<dyn Device> {
        Arc::new(Cpu { simd, pool: pool.clone() })
    }
    let found = match kernels {
        CpuKernels::Auto => {
            let fastest_first = [CpuKernels::Avx512, CpuKernels::Avx2, CpuKernels::Portable];
            fastest_first.into_iter().find_map(|tier| open(tier, pool).ok())
        }
        CpuKernels::Reference => Some(Arc::new(Reference) as _),
        CpuKernels::Portable => Some(device(isa::portable::Portable, pool)),
        #[cfg(target_arch = "x86_64")]
        CpuKernels::Avx2 => isa::avx2::Avx2::detect().map(|simd| device(simd, pool)),
        #[cfg(target_arch = "x86_64")]
        CpuKernels::Avx512 => isa::avx512::Avx512::detect().map(|simd| device(simd, pool)),
        #[cfg(not(target_arch = "x86_64"))]
        CpuKernels::Avx2 | CpuKernels::Avx512 => None,
    };
    found.ok_or_else(|| error!(Unsupported, "this CPU can't run `cpu_kernels` = {}: use auto", kernels.name()))
}

struct Cpu<S> {
    simd: S,
    pool: Arc<Pool>,
}

impl<S: Simd> Device for Cpu<S> {
    fn name(&self) -> String {
        S::NAME.into()
    }

    fn footprint(&self, graph: &Graph) -> Footprint {
        footprint(graph, self.pool.threads())
    }

    fn create(&self, graph: &Arc<Graph>) -> Result<Box<dyn Executor>> {
        Ok(Box::new(CpuExecutor::new(self.simd, &self.pool, graph)?))
    }

    fn create_adapter(&self, graph: &Graph, changes: &[LowRank]) -> Result<Adapter> {
        Ok(Adapter(Arc::new(low_rank::CpuAdapter::new(graph, changes)?)))
    }
}
