//! A linear op that an adapter changes. See `low_rank.rs`.

use super::linear::{BATCH, Operands, Product, activation, lower_product};
use crate::backend::gpu::dispatch::{Dispatch, Extent, Resource};
use crate::backend::gpu::features::Features;
use crate::backend::gpu::shader::{Shader, shader, wgsl};
use crate::backend::gpu::tiles::{self, PieceLimit};
use crate::ir::{Epilogue, Graph, Linear, LowRank, Matrix, Rows, ValueId};

pub struct Op<'a> {
    pub graph: &'a Graph,
    pub device: Features,
    pub linear: Linear,
    pub input: ValueId,
    pub output: ValueId,
}

impl Op<'_> {
    pub fn is_taken_apart(&self) -> bool {
        matches!(self.linear.epilogue, Epilogue::Activate(_) | Epilogue::Gate(_))
    }

    /// The op's own product, up to the point at which changes are added.
    fn sums(&self) -> Product {
        let whole = Product::of(self.graph, self.device, self.linear, self.input, self.output);
        let matrix = Matrix { gated: false, ..whole.matrix };
        let epilogue = Epilogue::Store;
        let sums =
            Product { matrix, epilogue, output: Resource::Scratch, stride: matrix.rows, first_output: 0, ..whole };
        if self.is_taken_apart() { sums } else { whole }
    }

    /// Without its activation.
    pub fn bare_product(&self, limit: PieceLimit) -> Vec<Dispatch> {
        let pieces = tiles::piece_rows(self.graph[self.linear.projection.matrix], limit);
        lower_product(self.sums(), self.linear, (self.graph[self.input].rows, self.graph.max_rows), &pieces)
    }

    pub fn activation(&self) -> Dispatch {
        let matrix = self.graph[self.linear.projection.matrix];
        let shape = self.graph[self.output];
        let shader = activation(shader!("activate"), self.linear.epilogue)
            .size("FEATURES", matrix.rows)
            .size("OUTPUT_STRIDE", shape.width)
            .size("FIRST_OUTPUT", self.linear.first_output);
        let grid = [Extent::Fixed(matrix.output_width().div_ceil(128)), Extent::Rows(shape.rows, 1)];
        Dispatch::new(shader, &[Resource::Value(self.output), Resource::Scratch], &grid)
    }

    /// The two products that add a change, each dispatch with its factor and the piece of that. Its own buffers are to be
    /// the one between the products, that piece, and the list of the adapter's rows.
    pub fn additions(&self, change: &LowRank, limit: PieceLimit) -> Vec<([usize; 2], Dispatch)> {
        let [down, up] = change.factors.each_ref().map(|(matrix, _)| Matrix { gated: false, ..*matrix });
        // These have no other path to take, so they use nothing that a driver might refuse.
        let sums = Product { device: self.device.base(), ..self.sums() };
        let rows = self.graph[self.input].rows;
        let between = Resource::Own(0);
        let products = [
            Product {
                matrix: down,
                factor: 1.0,
                epilogue: Epilogue::Store,
                output: between,
                stride: down.rows,
                first_output: 0,
                ..sums
            },
            Product { matrix: up, epilogue: Epilogue::Accumulate, input: between, norm: None, ..sums },
        ];
        let mut dispatches = Vec::new();
        let list_start = if rows == Rows::Outputs { 1 + self.graph.max_rows } else { 0 };
        for (factor, product) in products.iter().enumerate() {
            for (piece, features) in tiles::piece_rows(product.matrix, limit).into_iter().enumerate() {
                let operands = Operands {
                    features,
                    rows: Shader::snippet(wgsl!("lib/rows_listed")).size("LIST", list_start),
                    resources: [Resource::Own(1), Resource::Unused, Resource::Own(2)],
                };
                dispatches.push(([factor, piece], product.matvec(&operands, BATCH, Extent::Rows(rows, BATCH), 1)));
            }
        }
        dispatches
    }
}
