//! The input of one step. Prefill, decode, many sequences and embedding are all this one ragged batch.

use std::ops::Range;

use super::{Graph, LoraWeights, Op, PAGE_TOKENS, PageId, PerStore, ProgramId, Rope, Rows, Store};

/// Stands in a list of tokens for a row that is given as an embedding.
pub const EMBEDDED: i32 = -1;

#[derive(Debug, Clone)]
pub struct Batch {
    pub program: ProgramId,
    /// One for each row.
    pub tokens: Vec<i32>,
    /// The rows of the [`EMBEDDED`] tokens, in order.
    pub embedded: Vec<f32>,
    /// The input of [`Op::Given`].
    pub given: Vec<f32>,
    /// The executor holds that input already, and `given` is empty.
    pub is_given_ahead: bool,
    /// The segments cover the rows, in order.
    pub segments: Vec<Segment>,
    /// The page tables of all segments, end to end.
    pub pages: Vec<PageId>,
    /// The ancestors of all segments, end to end.
    pub ancestors: Vec<usize>,
    /// Carried out in order, before anything else.
    pub copies: Vec<PageCopy>,
    /// For each output, the rows that it pools.
    pub outputs: Vec<Range<usize>>,
    /// How many outputs can wait for all but their largest logits.
    pub shortlisted_outputs: usize,
    /// The segments' adapters, each once.
    pub loras: Vec<LoraWeights>,
}

/// Consecutive tokens of one sequence.
#[derive(Debug, Clone)]
pub struct Segment {
    pub rows: Range<usize>,
    /// The first row's place in its sequence. The stores hold all the tokens before it, but for its ancestors.
    pub position: usize,
    /// The rows of other segments that are the tokens just before its own, as a range of [`Batch::ancestors`]. Their
    /// keys and values go to its pages too. Only for a device that [shares them](crate::backend::Device).
    pub ancestors: Range<usize>,
    /// The sequence's page tables up to the last row, as ranges of [`Batch::pages`]. In the window's, any page may
    /// stand for those that no row sees.
    pub pages: PerStore<Range<usize>>,
    pub state: Option<StateMove>,
    /// The positions that cross-attention sees, which its pages of [`Store::Source`] hold.
    pub source_len: usize,
    /// RoPE rotates its rows as if they were this many positions later.
    pub rope_offset: usize,
    /// The sequence takes a RoPE's long frequencies.
    pub is_long: bool,
    /// The position at which the second text of a pair begins.
    pub pair_start: Option<usize>,
    /// An index into [`Batch::loras`].
    lora: Option<usize>,
}

/// Consecutive tokens of one segment, which are also consecutive rows of a value.
pub struct QueryRun<'a> {
    pub segment: &'a Segment,
    pub tokens: Range<usize>,
    /// The first token's row in the value.
    pub first_row: usize,
}

/// The page that holds the state before a segment, and another for the state after it.
#[derive(Debug, Clone, Copy)]
pub struct StateMove {
    /// `None` for all zeros.
    pub from: Option<PageId>,
    pub to: PageId,
}

#[derive(Debug, Clone, Copy)]
pub struct PageCopy {
    pub store: Store,
    pub from: PageId,
    pub to: PageId,
}

impl Segment {
    pub fn position_of(&self, row: usize) -> usize {
        self.position + (row - self.rows.start)
    }

    /// The segment's rows of a value that has `each` for a token.
    pub fn samples(&self, each: usize) -> Range<usize> {
        self.rows.start * each..self.rows.end * each
    }

    /// The positions whose keys and values it writes.
    pub fn written(&self) -> Range<usize> {
        self.position - self.ancestors.len()..self.end()
    }

    /// The length of the sequence after this segment.
    pub fn end(&self) -> usize {
        self.position + self.rows.len()
    }

    pub fn is_second_text(&self, row: usize) -> bool {
        self.pair_start.is_some_and(|start| self.position_of(row) >= start)
    }

    pub fn state(&self) -> StateMove {
        self.state.expect("`assert_fits` saw it")
    }
}

impl Batch {
    pub fn new(program: ProgramId) -> Self {
        Self {
            program,
            tokens: Vec::new(),
            embedded: Vec::new(),
            given: Vec::new(),
            is_given_ahead: false,
            segments: Vec::new(),
            pages: Vec::new(),
            ancestors: Vec::new(),
            copies: Vec::new(),
            outputs: Vec::new(),
            shortlisted_outputs: 0,
            loras: Vec::new(),
        }
    }

    /// Empties the batch but keeps its memory.
    pub fn reset(&mut self, program: ProgramId) {
        self.program = program;
        self.tokens.clear();
        self.embedded.clear();
        self.given.clear();
        self.is_given_ahead = false;
        self.segments.clear();
        self.pages.clear();
        self.ancestors.clear();
        self.copies.clear();
        self.outputs.clear();
        self.shortlisted_outputs = 0;
        self.loras.clear();
    }

    /// Appends a segment that has no pages yet.
    pub fn push(&mut self, tokens: &[i32], position: usize) -> &mut Segment {
        let rows = self.tokens.len()..self.tokens.len() + tokens.len();
        self.tokens.extend_from_slice(tokens);
        let segment = Segment {
            rows,
            position,
            ancestors: 0..0,
            pages: PerStore::default(),
            state: None,
            source_len: 0,
            rope_offset: 0,
            is_long: false,
            pair_start: None,
            lora: None,
        };
        self.segments.push(segment);
        self.segments.last_mut().expect("one was just pushed")
    }

    /// Gives the last segment its table for a store of keys and values.
    pub fn set_pages(&mut self, store: Store, pages: impl IntoIterator<Item = PageId>) {
        let start = self.pages.len();
        let segment = self.segments.last_mut().expect("a segment was pushed");
        self.pages.extend(pages);
        segment.pages[store] = start..self.pages.len();
    }

    /// Gives the last segment its ancestors.
    pub fn set_ancestors(&mut self, rows: &[usize]) {
        let start = self.ancestors.len();
        self.ancestors.extend(rows);
        self.segments.last_mut().expect("a segment was pushed").ancestors = start..self.ancestors.len();
    }

    /// The row of one of the positions that a segment writes.
    pub fn row_at(&self, segment: &Segment, position: usize) -> usize {
        match position.checked_sub(segment.position) {
            Some(offset) => segment.rows.start + offset,
            None => self.ancestors[segment.ancestors.end - (segment.position - position)],
        }
    }

    /// Gives the last segment an adapter.
    pub fn set_lora(&mut self, lora: &LoraWeights) {
        let index = self.loras.iter().position(|known| known == lora).unwrap_or_else(|| {
            self.loras.push(lora.clone());
            self.loras.len() - 1
        });
        self.segments.last_mut().expect("a segment was pushed").lora = Some(index);
    }

    /// The runs among `rows` that have an adapter. An output has that of its first token.
    pub fn adapted_rows(&self, kind: Rows, rows: Range<usize>) -> impl Iterator<Item = (Range<usize>, &LoraWeights)> {
        let lora_of = move |row: usize| self.segment_of(self.token_row(kind, row)).lora;
        let mut rest = if self.loras.is_empty() { 0..0 } else { rows };
        std::iter::from_fn(move || {
            let (first, lora) = rest.find_map(|row| Some((row, lora_of(row)?)))?;
            rest.start = rest.clone().find(|&row| lora_of(row) != Some(lora)).unwrap_or(rest.end);
            Some((first..rest.start, &self.loras[lora]))
        })
    }

    pub fn count(&self, rows: Rows) -> usize {
        rows.count(self.tokens.len(), self.outputs.len())
    }

    /// The token that a row of a value stands for. An output stands for its first.
    #[inline(always)]
    pub fn token_row(&self, kind: Rows, row: usize) -> usize {
        match kind {
            Rows::Tokens => row,
            // A check for zero would be hoisted above the match, where Valgrind finds `each` unset in the other kinds.
            Rows::Samples(each) => row / each.max(1),
            Rows::Outputs => self.outputs[row].start,
        }
    }

    /// The rows of a value of tokens or of outputs, in runs that are as long as can be.
    pub fn query_runs(&self, kind: Rows) -> impl Iterator<Item = QueryRun<'_>> {
        let count = if self.segments.is_empty() { 0 } else { self.count(kind) };
        let mut next_row = 0;
        std::iter::from_fn(move || {
            let first_row = (next_row < count).then_some(next_row)?;
            let first = self.token_row(kind, first_row);
            let segment = self.segment_of(first);
            let rest = (first_row..count).zip(first..segment.rows.end);
            let len = match kind {
                Rows::Outputs => rest.take_while(|&(row, token)| self.outputs[row].start == token).count(),
                _ => rest.len(),
            };
            next_row += len;
            Some(QueryRun { segment, tokens: first..first + len, first_row })
        })
    }

    pub fn segment_of(&self, row: usize) -> &Segment {
        &self.segments[self.segments.partition_point(|segment| segment.rows.end <= row)]
    }

    pub fn page_table(&self, segment: &Segment, store: Store) -> &[PageId] {
        &self.pages[segment.pages[store].clone()]
    }

    /// The cosines and sines of one row.
    pub fn rotations<'a>(&self, rope: &'a Rope, row: usize) -> impl Iterator<Item = [f32; 2]> + use<'a> {
        let segment = self.segment_of(row);
        rope.rotations(segment.position_of(row) + segment.rope_offset, segment.is_long)
    }

    /// Every page that the step reads or writes, some of them more than once.
    pub fn pages_used(&self) -> impl Iterator<Item = (Store, PageId)> {
        let of_segments = self.segments.iter().flat_map(move |segment| {
            let table = move |store| self.page_table(segment, store).iter().map(move |&page| (store, page));
            let states = segment.state.into_iter().flat_map(|StateMove { from, to }| from.into_iter().chain([to]));
            Store::CACHES.into_iter().flat_map(table).chain(states.map(|page| (Store::State, page)))
        });
        of_segments.chain(self.copies.iter().flat_map(|copy| [(copy.store, copy.from), (copy.store, copy.to)]))
    }

    /// The size that each store must have.
    pub fn pages_needed(&self) -> PerStore<usize> {
        let mut needed = PerStore::<usize>::default();
        self.pages_used().for_each(|(store, page)| needed[store] = needed[store].max(page as usize + 1));
        needed
    }

    /// Panics unless every index is in range for `graph` with stores of these sizes. Kernels check no bounds.
    pub fn assert_fits(&self, graph: &Graph, pages: PerStore<usize>) {
        let rows = self.tokens.len();
        let program = &graph[self.program];
        let needed = self.pages_needed();
        assert!((1..=graph.max_rows).contains(&rows) && self.outputs.len() <= program.max_outputs);
        assert!(self.outputs.iter().all(|output| output.start < output.end && output.end <= rows));
        assert!(Store::ALL.into_iter().all(|store| needed[store] <= pages[store]));
        let mut used = PerStore::<bool>::default();
        for op in &program.ops {
            match *op {
                Op::Embed { table, .. } => {
                    let embedded = self.tokens.iter().filter(|&&token| token == EMBEDDED).count();
                    assert_eq!(self.embedded.len(), embedded * graph[table].cols);
                    assert!(self.tokens.iter().all(|&token| token == EMBEDDED || (token as usize) < graph[table].rows));
                }
                Op::Given { output, .. } => {
                    assert!(self.is_given_ahead || self.given.len() == rows * graph[output].width)
                }
                Op::AddPositions { table, pair_offset, .. } => {
                    assert!(self.segments.iter().all(|segment| segment.end() + pair_offset <= graph[table].rows));
                }
                Op::Attention { attention, output, .. } => {
                    if attention.is_cross() {
                        let held = |segment| 1..=self.page_table(segment, Store::Source).len() * PAGE_TOKENS;
                        assert!(self.segments.iter().all(|segment| held(segment).contains(&segment.source_len)));
                    } else {
                        used[graph[attention.cache].store] = true;
                    }
                    let are_single_rows =
                        || self.outputs.len() <= rows && self.outputs.iter().all(|each| each.len() == 1);
                    assert!(graph[output].rows == Rows::Tokens || are_single_rows());
                }
                Op::WriteCache { cache, .. } => used[graph[cache].store] = true,
                Op::LatentAttention { attention, .. } => used[graph[attention.cache].store] = true,
                Op::Convolve { .. } | Op::Unfold { .. } | Op::DeltaRule { .. } | Op::SelectiveScan { .. } => {
                    used[Store::State] = true
                }
                Op::Norm { .. }
                | Op::Modulate { .. }
                | Op::Reorder { .. }
                | Op::Reshape { .. }
                | Op::Snake { .. }
                | Op::Surround { .. }
                | Op::Linear { .. }
                | Op::Route { .. }
                | Op::Combine { .. }
                | Op::Pool { .. } => {}
            }
        }
        for segment in &self.segments {
            for store in Store::CACHES {
                assert!(!used[store] || self.page_table(segment, store).len() * PAGE_TOKENS >= segment.end());
            }
            let ancestors = &self.ancestors[segment.ancestors.clone()];
            assert!(ancestors.len() <= segment.position && ancestors.iter().all(|&row| row < rows));
            assert!(ancestors.is_empty() || !used[Store::State]);
            assert!(!used[Store::State] || segment.state.is_some_and(|state| state.from != Some(state.to)));
        }
    }
}
