//! The GPU back end, through wgpu. Weights and KV stay on the device, and the host waits once for a step unless it
//! would take too long.

mod adapters;
mod buffers;
mod cache_dir;
mod context;
mod dispatch;
#[cfg(windows)]
mod dxc;
mod executor;
mod features;
mod half_range;
mod in_flight;
mod late_rows;
mod low_rank;
mod lower;
mod native;
mod opening;
mod pacer;
mod parts;
mod pipelines;
mod programs;
mod readback;
mod receipts;
mod self_check;
mod shader;
mod shortlist;
mod staging;
mod step;
mod step_rows;
mod stores;
#[cfg(test)]
mod tests;
mod tiles;
mod timer;
mod unroll;
mod uploads;
mod waiter;

use std::sync::Arc;
use std::time::Duration;

pub use adapters::{Adapter, AdapterKind, adapters};
pub use buffers::footprint;
use context::Context;
use executor::GpuExecutor;
use features::Features;
use late_rows::AllTransfers;
pub use opening::Opening;
pub use step_rows::widened;
pub use stores::room_for;
use tiles::PieceLimit;

use super::{Device, Executor, Footprint, Pool, Slice};
use crate::error::Result;
use crate::ir::{self, Graph, LowRank};

#[derive(Clone)]
pub struct Gpu {
    context: Arc<Context>,
    /// Repacks weights while they load.
    pool: Arc<Pool>,
    /// How long a submission may take.
    slice: Option<Duration>,
    pub(super) piece_bytes: usize,
    /// The threads that compile a step's pipelines. With none, all of a model's are compiled while it loads.
    compilers: usize,
    /// The features that passed the self-check.
    features: Features,
    transfers: Arc<AllTransfers>,
}

impl Gpu {
    fn piece_limit(&self) -> PieceLimit {
        PieceLimit { bytes: self.piece_bytes, weights: pacer::piece_weights(self.slice) }
    }
}

impl Device for Gpu {
    fn name(&self) -> String {
        self.context.name.clone()
    }

    /// A few rows more cost a GPU next to nothing, so each branch of a tree runs its own.
    fn shares_ancestors(&self) -> bool {
        false
    }

    fn widened(&self, graph: &Graph) -> Option<Graph> {
        (self.features.kind == AdapterKind::Discrete)
            .then(|| widened(graph))
            .filter(|wide| wide.max_rows > graph.max_rows)
    }

    fn footprint(&self, graph: &Graph) -> Footprint {
        footprint(graph)
    }

    fn create(&self, graph: &Arc<Graph>) -> Result<Box<dyn Executor>> {
        Ok(Box::new(GpuExecutor::new(self, self.features, graph)?))
    }

    fn is_behind_with_weights(&self, slice: Slice) -> Result<bool> {
        self.context.is_behind_with_weights(slice)
    }

    fn wait_until_idle(&self) {
        self.transfers.send_held();
        self.context.wait_until_idle();
    }

    fn take_warnings(&self) -> Vec<String> {
        self.context.take_warnings()
    }

    #[cfg(test)]
    fn rounds_to_f16(&self, weights: crate::quant::Format) -> bool {
        let Features { fragments, halves, int8, .. } = self.features;
        weights != crate::quant::Format::F32 && (fragments.is_some() || halves && !(int8 && weights.is_quantized()))
    }

    fn create_lora(&self, graph: &Arc<Graph>, changes: &[LowRank]) -> Result<ir::LoraWeights> {
        Ok(ir::LoraWeights(Arc::new(low_rank::GpuLora::new(self, graph, changes)?)))
    }
}
