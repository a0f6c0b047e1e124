//! The memory plan: values that are never alive together share a slot, so a step allocates nothing.

use super::{Graph, ValueId};

#[derive(Debug)]
pub struct Plan {
    /// The floats that each slot holds.
    pub slot_lens: Vec<usize>,
    slot_of: Vec<usize>,
}

impl Plan {
    pub fn new(graph: &Graph) -> Self {
        const UNPLACED: usize = usize::MAX;
        let mut plan = Self { slot_lens: Vec::new(), slot_of: vec![UNPLACED; graph.values.len()] };
        for program in &graph.programs {
            let mut last_use = vec![0; graph.values.len()];
            for (index, op) in program.ops.iter().enumerate() {
                for value in op.input().into_iter().chain([op.output()]) {
                    last_use[value.index()] = index;
                }
            }
            for result in &program.results {
                last_use[result.index()] = program.ops.len();
            }

            let mut free_from = vec![0; plan.slot_lens.len()];
            for (index, op) in program.ops.iter().enumerate() {
                let (value, shape) = (op.output().index(), graph[op.output()]);
                if plan.slot_of[value] != UNPLACED {
                    continue;
                }
                let len = graph.limits.of(shape.rows) * shape.width;
                // The free slot that must grow least, and of those the smallest.
                let free = (0..free_from.len()).filter(|&slot| free_from[slot] <= index);
                let best = free.min_by_key(|&slot| (len.saturating_sub(plan.slot_lens[slot]), plan.slot_lens[slot]));
                let slot = best.unwrap_or_else(|| {
                    plan.slot_lens.push(0);
                    free_from.push(0);
                    free_from.len() - 1
                });
                plan.slot_lens[slot] = plan.slot_lens[slot].max(len);
                plan.slot_of[value] = slot;
                free_from[slot] = last_use[value] + 1;
            }
        }
        plan
    }

    pub fn slot(&self, value: ValueId) -> usize {
        self.slot_of[value.index()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::{Epilogue, Limits, Matrix, ProgramBuilder, Projection};
    use crate::options::Kv;
    use crate::quant::Format;

    #[test]
    fn depth_takes_no_more_slots_and_live_values_never_share_one() {
        let mut graph = Graph::new(Limits { rows: 8, outputs: 2 }, Kv::F32, true);
        let matrix = graph.add(Matrix { rows: 4, cols: 4, format: Format::F32, gated: false });
        let projection = Projection { matrix, bias: None };
        let mut program = ProgramBuilder::new(&mut graph);
        let residual = program.embed(matrix);
        let mut layers = Vec::new();
        for _ in 0..50 {
            let first = program.linear(residual, None, projection, Epilogue::Store);
            let second = program.linear(first, None, projection, Epilogue::Store);
            program.add_linear(residual, second, projection);
            layers.push([first, second]);
        }
        let result = program.pool(residual);
        program.finish(&[result]);

        let plan = Plan::new(&graph);
        assert_eq!(plan.slot_lens, [32, 32, 32]);
        for [first, second] in layers {
            let mut slots = [residual, first, second].map(|value| plan.slot(value));
            slots.sort_unstable();
            assert_eq!(slots, [0, 1, 2]);
        }
    }
}
