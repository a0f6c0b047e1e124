//! The GPU back end, through wgpu. Weights and KV stay on the device, and a step is one submission unless
//! `gpu_slice_us` cuts it up.

mod adapters;
mod buffers;
mod context;
mod dispatch;
mod executor;
mod low_rank;
mod lower;
mod pacer;
mod readback;
mod shader;
mod step;
mod stores;
mod tiles;

use std::sync::Arc;
use std::time::Duration;

pub use adapters::{Adapter, AdapterKind, adapters};
pub use buffers::footprint;
use context::Context;
use executor::GpuExecutor;
pub use stores::room_for;
use tiles::PieceLimit;

use super::{Device, Executor, Footprint, Pool};
use crate::error::{Result, ensure};
use crate::ir::{self, Graph, LowRank};

pub struct Gpu {
    context: Arc<Context>,
    /// Repacks weights while they load.
    pool: Arc<Pool>,
    /// How long a submission may take.
    slice: Option<Duration>,
    pub(super) piece_bytes: usize,
}

impl Gpu {
    /// Opens the `wanted` adapter, or the best.
    pub fn open(wanted: Option<&str>, allow_software: bool, slice: Option<Duration>, pool: &Arc<Pool>) -> Result<Self> {
        let (Adapter { name, kind }, adapter) = adapters::choose(wanted)?;
        ensure!(allow_software || kind != AdapterKind::Software, NoDevice, "{name} is a software adapter");
        let context = Arc::new(Context::open(name, &adapter)?);
        Ok(Self { piece_bytes: context.binding_bytes, context, pool: pool.clone(), slice })
    }

    fn piece_limit(&self) -> PieceLimit {
        PieceLimit { bytes: self.piece_bytes, weights: pacer::piece_weights(self.slice) }
    }
}

impl Device for Gpu {
    fn name(&self) -> String {
        self.context.name.clone()
    }

    fn footprint(&self, graph: &Graph) -> Footprint {
        footprint(graph)
    }

    fn create(&self, graph: &Arc<Graph>) -> Result<Box<dyn Executor>> {
        Ok(Box::new(GpuExecutor::new(self, graph)?))
    }

    fn create_adapter(&self, graph: &Graph, changes: &[LowRank]) -> Result<ir::Adapter> {
        Ok(ir::Adapter(Arc::new(low_rank::GpuAdapter::new(self, graph, changes)?)))
    }
}
