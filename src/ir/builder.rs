//! Writing a program op by op. The assertions here are what lets back ends trust every size.

use std::collections::HashMap;

use super::{
    Attention, CacheId, Convolution, ConvolutionForm, DeltaRule, Epilogue, Experts, Graph, Grouping, LatentAttention,
    Linear, MatrixId, Modulation, Norm, NormKind, Op, Program, ProgramId, Projection, Routing, Rows, ScoreBias,
    SelectiveScan, Shape, State, StateId, Store, Unfolding, ValueId, VectorId,
};

pub struct ProgramBuilder<'a> {
    pub graph: &'a mut Graph,
    ops: Vec<Op>,
}

impl<'a> ProgramBuilder<'a> {
    pub fn new(graph: &'a mut Graph) -> Self {
        Self { graph, ops: Vec::new() }
    }

    /// The ops so far.
    pub fn ops(&self) -> &[Op] {
        &self.ops
    }

    /// Goes on with ops that were written for another program.
    pub fn repeat(&mut self, ops: &[Op]) {
        self.ops.extend_from_slice(ops);
    }

    /// Goes on with [skippable](Op::is_skippable) ops, but only for the outputs, each of which must be one row. Returns
    /// what then stands for `result`.
    pub fn repeat_for_outputs(&mut self, ops: &[Op], result: ValueId) -> ValueId {
        let earlier: Vec<_> = self.ops.iter().map(Op::output).collect();
        let mut narrowed = HashMap::new();
        let mut narrow = |builder: &mut Self, value: ValueId| {
            *narrowed.entry(value.index()).or_insert_with(|| match earlier.contains(&value) {
                true => builder.pool(value),
                false => builder.graph.add(Shape { rows: Rows::Outputs, ..builder.graph[value] }),
            })
        };
        for mut op in ops.iter().copied() {
            for value in op.skippable_values().expect("the op is skippable") {
                *value = narrow(self, *value);
            }
            self.ops.push(op);
        }
        narrow(self, result)
    }

    pub fn embed(&mut self, table: MatrixId, scale: f32) -> ValueId {
        self.push(per_token(self.graph[table].cols), |output| Op::Embed { table, scale, output })
    }

    pub fn given(&mut self, width: usize) -> ValueId {
        assert!(self.ops.is_empty());
        self.push(per_token(width), |output| Op::Given { is_from_table: false, output })
    }

    pub fn table_rows(&mut self, width: usize) -> ValueId {
        assert!(self.ops.is_empty());
        self.push(per_token(width), |output| Op::Given { is_from_table: true, output })
    }

    pub fn add_positions(&mut self, value: ValueId, table: MatrixId, pair_offset: usize) {
        assert_eq!(self.graph[value], per_token(self.graph[table].cols));
        self.ops.push(Op::AddPositions { table, pair_offset, value });
    }

    pub fn norm(&mut self, input: ValueId, norm: Norm) -> ValueId {
        self.check_norm(self.graph[input].width, norm);
        self.push(self.graph[input], |output| Op::Norm { norm, accumulate: false, factor: None, input, output })
    }

    /// residual = (residual + norm(input)) × factor
    pub fn add_norm(&mut self, residual: ValueId, input: ValueId, norm: Norm, factor: Option<VectorId>) {
        assert!(factor.is_none_or(|factor| self.graph[factor].len() == 1));
        self.check_norm(self.graph[input].width, norm);
        assert!(residual != input && self.graph[residual] == self.graph[input]);
        self.ops.push(Op::Norm { norm, accumulate: true, factor, input, output: residual });
    }

    pub fn modulate(
        &mut self,
        value: ValueId,
        projected: ValueId,
        embeddings: Option<ValueId>,
        modulation: Modulation,
    ) {
        let Shape { rows, width } = self.graph[value];
        let whole = self.graph[projected];
        let &[first_column] = &self.graph[modulation.first_column][..] else { panic!("a column is one number") };
        assert!(whole.rows == rows && first_column as usize + width <= whole.width);
        assert!(value != projected && embeddings.is_none_or(|each| each != value && self.graph[each] == whole));
        self.check_rms_norm(width, modulation.norm);
        self.ops.push(Op::Modulate { modulation, projected, embeddings, value });
    }

    pub fn linear(
        &mut self,
        input: ValueId,
        norm: Option<Norm>,
        projection: Projection,
        epilogue: Epilogue,
    ) -> ValueId {
        if let Some(norm @ Norm { kind: NormKind::Layer { .. }, .. }) = norm {
            let normed = self.norm(input, norm);
            return self.linear(normed, None, projection, epilogue);
        }
        self.push_linear(input, Linear::new(norm, projection, epilogue))
    }

    /// The results of several ops, each with its input, side by side.
    pub fn linears(&mut self, parts: &[(ValueId, Linear)]) -> ValueId {
        let shapes: Vec<_> = parts.iter().map(|&(input, linear)| self.product_shape(input, linear)).collect();
        let rows = shapes[0].rows;
        let mut first_output = 0;
        let output = self.graph.add(Shape { rows, width: shapes.iter().map(|shape| shape.width).sum() });
        for (&(input, linear), shape) in parts.iter().zip(shapes) {
            assert!(shape.rows == rows && linear.experts.is_none() && linear.epilogue != Epilogue::Accumulate);
            self.ops.push(Op::Linear { linear: Linear { first_output, ..linear }, input, output });
            first_output += shape.width;
        }
        output
    }

    pub fn reorder(&mut self, input: ValueId, order: &[u32]) -> ValueId {
        let shape = self.graph[input];
        assert!(order.len() == shape.width && order.iter().all(|&col| (col as usize) < shape.width.min(1 << 24)));
        let order = self.graph.add(order.iter().map(|&col| col as f32).collect::<Vec<_>>());
        self.push(shape, |output| Op::Reorder { order, input, output })
    }

    /// Gives each token `each` rows.
    pub fn reshape(&mut self, input: ValueId, each: usize) -> ValueId {
        let Shape { rows, width } = self.graph[input];
        assert!(rows != Rows::Outputs && (rows.each() * width).is_multiple_of(each));
        let shape = Shape { rows: Rows::for_each_token(each), width: rows.each() * width / each };
        self.push(shape, |output| Op::Reshape { input, output })
    }

    pub fn snake(&mut self, input: ValueId, parameters: VectorId) -> ValueId {
        let shape = self.graph[input];
        assert!(shape.rows != Rows::Outputs && self.graph[parameters].len() == 2 * shape.width);
        self.push(shape, |output| Op::Snake { parameters, input, output })
    }

    pub fn unfold(&mut self, input: ValueId, taps: usize, dilation: usize) -> ValueId {
        let Shape { rows, width } = self.graph[input];
        assert!(rows != Rows::Outputs && taps >= 2 && dilation >= 1);
        let state = self.graph.add(State { heads: 1, rows: 1, cols: (taps - 1) * dilation * width });
        let unfolding = Unfolding { state, taps, dilation };
        self.push(Shape { rows, width: taps * width }, |output| Op::Unfold { unfolding, input, output })
    }

    pub fn surround(&mut self, input: ValueId, stride: usize) -> ValueId {
        let Shape { rows, width } = self.graph[input];
        assert!(rows != Rows::Outputs && rows.each().is_multiple_of(stride));
        let shape = Shape { rows: Rows::for_each_token(rows.each() / stride), width: 3 * width };
        self.push(shape, |output| Op::Surround { stride, input, output })
    }

    pub fn write_cache(&mut self, value: ValueId, cache: CacheId) {
        let shape = self.graph[cache];
        assert!(shape.store == Store::Source && self.graph[value] == per_token(2 * shape.kv_heads * shape.head_dim));
        self.ops.push(Op::WriteCache { cache, value });
    }

    /// residual += projection(input)
    #[cfg(test)]
    pub fn add_linear(&mut self, residual: ValueId, input: ValueId, projection: Projection) {
        self.accumulate(residual, input, Linear::new(None, projection, Epilogue::Accumulate));
    }

    /// residual += linear(input)
    pub fn accumulate(&mut self, residual: ValueId, input: ValueId, linear: Linear) {
        assert!(linear.epilogue == Epilogue::Accumulate && linear.experts.is_none());
        assert!(residual != input && self.product_shape(input, linear) == self.graph[residual]);
        self.ops.push(Op::Linear { linear, input, output: residual });
    }

    pub fn expert_linear(&mut self, input: ValueId, linear: Linear, experts: Experts) -> ValueId {
        assert!(match experts.routes {
            Some(routes) => self.graph[routes] == per_token(experts.routing.routes_width()),
            None => experts.routing.choices == experts.routing.experts,
        });
        assert_eq!(self.graph[input].rows, Rows::Tokens);
        // A GPU has one binding for either.
        assert!(linear.norm.is_none() || linear.projection.bias.is_none());
        self.push_linear(input, Linear { experts: Some(experts), ..linear })
    }

    pub fn attention(&mut self, qkv: ValueId, attention: Attention) -> ValueId {
        let graph = &*self.graph;
        let cache = self.graph[attention.cache];
        assert!(attention.heads.is_multiple_of(cache.kv_heads) && attention.window != Some(0));
        assert!(cache.store != Store::State && (cache.store != Store::Window || attention.window.is_some()));
        assert_eq!(graph[qkv], per_token(attention.input_width(cache)));
        assert!(attention.rope.map(|rope| &graph[rope]).is_none_or(|rope| {
            let pairs = rope.frequencies.len();
            (1..=rope.distance).contains(&pairs)
                && 2 * rope.distance <= cache.head_dim
                && [0, pairs].contains(&rope.long_frequencies.len())
        }));
        assert!(attention.bias.is_none_or(|bias| match bias {
            ScoreBias::Table { entries, reach } => graph[entries].len() == attention.heads * (2 * reach + 1),
            ScoreBias::Slopes(slopes) => graph[slopes].len() == attention.heads,
        }));
        if let Some(norm) = attention.head_norm {
            self.check_rms_norm(if attention.is_shared { 1 } else { 2 } * cache.head_dim, norm);
        }
        assert!(!attention.norms_values || attention.head_norm.is_some());
        assert!(!attention.is_cross() || cache.store == Store::Source && attention.window.is_none());
        assert!(attention.sinks.is_none_or(|sinks| graph[sinks].len() == attention.heads));
        assert!(attention.query_growth.is_none_or(|growth| growth.period > 0));
        self.push(per_token(attention.heads * cache.head_dim), |output| Op::Attention { attention, qkv, output })
    }

    pub fn latent_attention(
        &mut self,
        [queries, rotated, entries]: [ValueId; 3],
        attention: LatentAttention,
    ) -> ValueId {
        let graph = &*self.graph;
        let LatentAttention { heads, latent_dim, rotated_dim, .. } = attention;
        let widths = [heads * latent_dim, heads * rotated_dim, attention.entry_dim()];
        assert_eq!([queries, rotated, entries].map(|value| graph[value]), widths.map(per_token));
        assert_eq!(graph[attention.cache], LatentAttention::cache_for(attention.entry_dim()));
        let rope = &graph[attention.rope];
        assert!(
            2 * rope.frequencies.len() == rotated_dim && [0, rotated_dim / 2].contains(&rope.long_frequencies.len())
        );
        assert_eq!(rope.distance, rope.frequencies.len());
        self.check_rms_norm(latent_dim, attention.norm);
        self.push(per_token(widths[0]), |output| Op::LatentAttention { attention, queries, rotated, entries, output })
    }

    pub fn convolve(&mut self, input: ValueId, convolution: Convolution) -> ValueId {
        let Convolution { state, channels, taps, weights, form } = convolution;
        let Shape { rows, width } = self.graph[input];
        assert!(rows != Rows::Outputs && taps >= 2 && self.graph[weights].len() == (taps + 1) * channels);
        assert!(if form == ConvolutionForm::Gated { width == 3 * channels } else { width >= channels });
        self.check_state(state, [1, taps - 1, channels]);
        self.push(Shape { rows, width: channels }, |output| Op::Convolve { convolution, input, output })
    }

    pub fn delta_rule(&mut self, qkv: ValueId, gates: ValueId, rule: DeltaRule) -> ValueId {
        assert_eq!(self.graph[qkv], per_token(rule.qkv_width()));
        assert!(self.graph[gates].rows == Rows::Tokens && self.graph[gates].width >= rule.gates_width());
        assert!(rule.value_heads.is_multiple_of(rule.key_heads));
        assert_eq!(self.graph[rule.decay].len(), 2 * rule.value_heads);
        self.check_rms_norm(rule.value_dim, rule.norm);
        self.check_state(rule.state, [rule.value_heads, rule.key_dim, rule.value_dim]);
        self.push(per_token(rule.output_width()), |output| Op::DeltaRule { rule, qkv, gates, output })
    }

    pub fn selective_scan(&mut self, input: ValueId, gates: ValueId, scan: SelectiveScan) -> ValueId {
        assert_eq!(self.graph[input], per_token(scan.input_width()));
        assert!(self.graph[gates].rows == Rows::Tokens && self.graph[gates].width >= scan.gates_width());
        assert!(scan.heads.is_multiple_of(scan.groups));
        assert_eq!(self.graph[scan.parameters].len(), 3 * scan.heads);
        self.check_rms_norm(scan.output_width(), scan.norm);
        self.check_state(scan.state, [scan.heads, scan.state_dim, scan.head_dim]);
        self.push(per_token(scan.output_width()), |output| Op::SelectiveScan { scan, input, gates, output })
    }

    pub fn route(&mut self, logits: ValueId, routing: Routing) -> ValueId {
        assert_eq!(self.graph[logits], per_token(routing.logits_width()));
        assert!((1..=routing.experts).contains(&routing.choices));
        if let Some(Grouping { biases, groups, kept_groups, .. }) = routing.grouping {
            assert!(self.graph[biases].len() == routing.experts && routing.experts.is_multiple_of(groups));
            assert!(kept_groups <= groups && groups <= Grouping::MAX_GROUPS.min(routing.experts / 2));
            assert!(routing.choices <= routing.experts / groups * kept_groups);
        }
        self.push(per_token(routing.routes_width()), |routes| Op::Route { routing, logits, routes })
    }

    /// residual += the weighted sum of the experts' results
    pub fn combine(&mut self, residual: ValueId, experts: Experts, chosen: ValueId, shared: Option<ValueId>) {
        let routing = experts.routing;
        let (routes, shape) = self.routes_and_sum(experts, chosen);
        assert_eq!(self.graph[residual], shape);
        assert_eq!(shared.map(|shared| self.graph[shared]), routing.has_shared.then_some(shape));
        assert!(chosen != residual && shared != Some(residual));
        self.ops.push(Op::Combine {
            routing,
            scales: None,
            accumulate: true,
            routes,
            chosen,
            shared,
            output: residual,
        });
    }

    /// The weighted sum of the experts' results, each times its expert's scale.
    pub fn weigh(&mut self, experts: Experts, chosen: ValueId, scales: VectorId) -> ValueId {
        let routing = experts.routing;
        let (routes, shape) = self.routes_and_sum(experts, chosen);
        assert!(!routing.has_shared && self.graph[scales].len() == routing.experts);
        let scales = Some(scales);
        self.push(shape, |output| Op::Combine {
            routing,
            scales,
            accumulate: false,
            routes,
            chosen,
            shared: None,
            output,
        })
    }

    pub fn pool(&mut self, input: ValueId) -> ValueId {
        let Shape { rows, width } = self.graph[input];
        assert_eq!(rows, Rows::Tokens);
        self.push(Shape { rows: Rows::Outputs, width }, |output| Op::Pool { input, output })
    }

    /// Ends a program. The next op begins another.
    pub fn finish(&mut self, name: &'static str, results: &[ValueId], max_outputs: usize) -> ProgramId {
        assert!(results.iter().all(|&result| self.graph[result].rows == Rows::Outputs));
        let ops = std::mem::take(&mut self.ops);
        let results = results.to_vec();
        self.graph.add(Program { name, ops, results, logits: None, max_outputs })
    }

    fn push(&mut self, shape: Shape, op: impl FnOnce(ValueId) -> Op) -> ValueId {
        let output = self.graph.add(shape);
        self.ops.push(op(output));
        output
    }

    fn push_linear(&mut self, input: ValueId, linear: Linear) -> ValueId {
        assert_ne!(linear.epilogue, Epilogue::Accumulate);
        self.push(self.product_shape(input, linear), |output| Op::Linear { linear, input, output })
    }

    fn routes_and_sum(&self, Experts { routing, routes, .. }: Experts, chosen: ValueId) -> (ValueId, Shape) {
        let routes = routes.expect("the experts were chosen");
        let width = self.graph[chosen].width / routing.choices;
        assert_eq!(self.graph[routes], per_token(routing.routes_width()));
        assert_eq!(self.graph[chosen], per_token(routing.choices * width));
        (routes, per_token(width))
    }

    fn check_norm(&self, width: usize, norm: Norm) {
        assert_eq!(self.graph[norm.gain].len(), width);
        if let NormKind::Layer { bias } = norm.kind {
            assert_eq!(self.graph[bias].len(), width);
        }
    }

    fn check_rms_norm(&self, width: usize, norm: Norm) {
        assert!(matches!(norm.kind, NormKind::Rms) && self.graph[norm.gain].len() == width);
    }

    fn check_state(&self, state: StateId, shape: [usize; 3]) {
        let State { heads, rows, cols } = self.graph[state];
        assert_eq!([heads, rows, cols], shape);
    }

    fn product_shape(&self, input: ValueId, linear: Linear) -> Shape {
        let shape = self.graph[input];
        let matrix = self.graph[linear.projection.matrix];
        let choices = linear.choices();
        let inputs = if linear.experts.is_some_and(|experts| experts.own_inputs) { choices } else { 1 };
        assert_eq!(shape.width, inputs * matrix.cols);
        assert_eq!(matrix.experts, linear.experts.map_or(1, |experts| experts.routing.experts));
        assert_eq!(matrix.gated, matches!(linear.epilogue, Epilogue::Gate(_)));
        assert!(matrix.format.layout().is_none_or(|layout| layout.fits(matrix.cols)));
        assert!(!matrix.gated || matrix.rows.is_multiple_of(2));
        assert!(linear.projection.bias.is_none_or(|bias| self.graph[bias].len() == matrix.stored_rows()));
        if let Some(norm) = linear.norm {
            self.check_rms_norm(matrix.cols, norm);
        }
        Shape { rows: shape.rows, width: choices * matrix.output_width() }
    }
}

fn per_token(width: usize) -> Shape {
    Shape { rows: Rows::Tokens, width }
}
