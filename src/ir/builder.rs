//! Writing a program op by op. The assertions here are what lets back ends trust every size.

use super::{
    Attention, Epilogue, Graph, Linear, MatrixId, Norm, NormKind, Op, Program, ProgramId, Projection, Rows, Shape,
    ValueId,
};

pub struct ProgramBuilder<'a> {
    graph: &'a mut Graph,
    ops: Vec<Op>,
}

impl<'a> ProgramBuilder<'a> {
    pub fn new(graph: &'a mut Graph) -> Self {
        Self { graph, ops: Vec::new() }
    }

    pub fn embed(&mut self, table: MatrixId) -> ValueId {
        let shape = Shape { rows: Rows::Tokens, width: self.graph[table].cols };
        self.push(shape, |output| Op::Embed { table, output })
    }

    pub fn add_positions(&mut self, value: ValueId, table: MatrixId) {
        let shape = self.graph[value];
        assert_eq!((shape.rows, shape.width), (Rows::Tokens, self.graph[table].cols));
        self.ops.push(Op::AddPositions { table, value });
    }

    pub fn norm(&mut self, input: ValueId, norm: Norm) -> ValueId {
        self.check_norm(input, norm);
        self.push(self.graph[input], |output| Op::Norm { norm, input, output })
    }

    pub fn linear(
        &mut self,
        input: ValueId,
        norm: Option<Norm>,
        projection: Projection,
        epilogue: Epilogue,
    ) -> ValueId {
        assert_ne!(epilogue, Epilogue::Accumulate);
        if let Some(norm @ Norm { kind: NormKind::Layer { .. }, .. }) = norm {
            let normed = self.norm(input, norm);
            return self.linear(normed, None, projection, epilogue);
        }
        let linear = Linear { norm, projection, epilogue };
        self.push(self.product_shape(input, linear), |output| Op::Linear { linear, input, output })
    }

    /// residual += projection(input)
    pub fn add_linear(&mut self, residual: ValueId, input: ValueId, projection: Projection) {
        let linear = Linear { norm: None, projection, epilogue: Epilogue::Accumulate };
        let (product, sum) = (self.product_shape(input, linear), self.graph[residual]);
        assert!(residual != input && (product.rows, product.width) == (sum.rows, sum.width));
        self.ops.push(Op::Linear { linear, input, output: residual });
    }

    pub fn attention(&mut self, qkv: ValueId, attention: Attention) -> ValueId {
        let (cache, shape) = (self.graph[attention.cache], self.graph[qkv]);
        assert!(attention.heads.is_multiple_of(cache.kv_heads));
        assert_eq!((shape.rows, shape.width), (Rows::Tokens, (attention.heads + 2 * cache.kv_heads) * cache.head_dim));
        assert!(attention.rope.is_none_or(|rope| 2 * self.graph[rope].frequencies.len() <= cache.head_dim));
        let shape = Shape { rows: Rows::Tokens, width: attention.heads * cache.head_dim };
        self.push(shape, |output| Op::Attention { attention, qkv, output })
    }

    pub fn pool(&mut self, input: ValueId) -> ValueId {
        let Shape { rows, width } = self.graph[input];
        assert_eq!(rows, Rows::Tokens);
        self.push(Shape { rows: Rows::Outputs, width }, |output| Op::Pool { input, output })
    }

    pub fn finish(self, results: &[ValueId]) -> ProgramId {
        assert!(results.iter().all(|&result| self.graph[result].rows == Rows::Outputs));
        self.graph.add(Program { ops: self.ops, results: results.to_vec() })
    }

    fn push(&mut self, shape: Shape, op: impl FnOnce(ValueId) -> Op) -> ValueId {
        let output = self.graph.add(shape);
        self.ops.push(op(output));
        output
    }

    fn check_norm(&self, input: ValueId, norm: Norm) {
        let width = self.graph[input].width;
        assert_eq!(self.graph[norm.gain].len(), width);
        if let NormKind::Layer { bias } = norm.kind {
            assert_eq!(self.graph[bias].len(), width);
        }
    }

    fn product_shape(&self, input: ValueId, linear: Linear) -> Shape {
        let (shape, matrix) = (self.graph[input], self.graph[linear.projection.matrix]);
        assert_eq!(shape.width, matrix.cols);
        assert_eq!(matrix.gated, matches!(linear.epilogue, Epilogue::Gate(_)));
        assert!(!matrix.gated || matrix.rows.is_multiple_of(2));
        assert!(linear.projection.bias.is_none_or(|bias| self.graph[bias].len() == matrix.rows));
        if let Some(norm) = linear.norm {
            self.check_norm(input, norm);
        }
        Shape { rows: shape.rows, width: if matrix.gated { matrix.rows / 2 } else { matrix.rows } }
    }
}
