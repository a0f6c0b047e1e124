//! A component: one graph of a model on a device, with its stores. Steps run on components.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::ledger::{Account, Ledger};
use crate::backend::{Device, Executor, Footprint};
use crate::cache::{Pools, Preambles};
use crate::engine::errands::{DeferredDrop, Errands};
use crate::engine::pace::Paces;
use crate::error::{Error, Result};
use crate::formats::Table;
use crate::ir::{Batch, Graph, Op, PerStore, ProgramId};
use crate::options::Backend;
use crate::step::Stores;

/// The batch, the page tables and the other small lists of a runtime.
const LIST_BYTES: u64 = 256 << 10;

pub type StepBuilder<'a> = crate::step::StepBuilder<'a, &'a Component>;

pub struct Component {
    pub graph: Arc<Graph>,
    pub backend: Backend,
    pub device: Arc<dyn Device>,
    pub executor: DeferredDrop<Mutex<Box<dyn Executor>>>,
    /// The per-layer embeddings, if the graph reads any. Closing their file can take long.
    pub table: OnceLock<DeferredDrop<Table>>,
    pub pools: Pools,
    pub account: Account,
    pub paces: Paces,
    pub preambles: Preambles,
}

impl Component {
    /// Admits a graph to the ledger, and makes room for it on the device. The component lacks its matrices.
    pub fn new(
        graph: Graph,
        device: &Arc<dyn Device>,
        backend: Backend,
        ledger: &Arc<Ledger>,
        errands: &Arc<Errands>,
    ) -> Result<Self> {
        let account = ledger.admit("the model", with_engine(device.footprint(&graph), &graph))?;
        let pools = Pools::new(&graph);
        let graph = Arc::new(graph);
        let executor = DeferredDrop::new(Mutex::new(device.create(&graph)?), errands);
        Ok(Self {
            graph,
            backend,
            device: device.clone(),
            executor,
            table: OnceLock::new(),
            pools,
            account,
            paces: Paces::default(),
            preambles: Preambles::default(),
        })
    }

    pub fn step_builder<'a>(&'a self, batch: &'a mut Batch) -> StepBuilder<'a> {
        let limit = self.executor.lock().step_limit();
        StepBuilder::new(batch, &self.graph, &self.pools, limit, self)
    }

    pub fn weight_bytes(&self) -> u64 {
        self.graph.matrices.iter().map(|matrix| matrix.stored_bytes()).sum()
    }

    pub fn result_width(&self, program: ProgramId) -> usize {
        self.graph[self.graph[program].results[0]].width
    }
}

impl Stores for &Component {
    fn make_room(&self, pages: PerStore<usize>) -> Result<Option<Error>> {
        Component::make_room(self, pages)
    }
}

/// Adds what the engine itself holds for a component.
pub fn with_engine(footprint: Footprint, graph: &Graph) -> Footprint {
    let vectors: usize = graph.vectors.iter().map(|vector| size_of_val(vector.as_slice())).sum();
    let programs = 2 * graph.ops().count() * size_of::<Op>() + 64 * graph.programs.len() * graph.values.len();
    // A step has one program, so `Batch::given` needs room only for the widest.
    let given_widths = graph.ops().filter_map(|op| match *op {
        Op::Given { output, .. } => Some(graph[output].width),
        _ => None,
    });
    let given = graph.max_rows * given_widths.max().unwrap_or(0) * size_of::<f32>();
    let activations = footprint.activations + (programs + given) as u64 + LIST_BYTES;
    Footprint { weights: footprint.weights + vectors as u64, activations, ..footprint }
}
