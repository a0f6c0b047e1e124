//! The input of one step. Prefill, decode, many sequences and embedding are all this one ragged batch.

use std::ops::Range;

use super::{Graph, Op, ProgramId, Rows};

/// The tokens in one page of a cache.
pub const PAGE_TOKENS: usize = 32;

/// Stands in a list of tokens for a row that is given as an embedding.
pub const EMBEDDED: i32 = -1;

pub type PageId = u32;

#[derive(Debug, Clone)]
pub struct Batch {
    pub program: ProgramId,
    /// One for each row.
    pub tokens: Vec<i32>,
    /// The rows of the [`EMBEDDED`] tokens, in order.
    pub embedded: Vec<f32>,
    /// They cover the rows, in order.
    pub segments: Vec<Segment>,
    /// The page tables of all segments, end to end.
    pub pages: Vec<PageId>,
    /// Carried out in order, before anything else.
    pub copies: Vec<PageCopy>,
    /// For each output, the rows that it pools.
    pub outputs: Vec<Range<usize>>,
}

/// Consecutive tokens of one sequence.
#[derive(Debug, Clone)]
pub struct Segment {
    pub rows: Range<usize>,
    /// The first row's place in its sequence. The cache holds all the tokens before it.
    pub position: usize,
    /// The sequence's page table, up to the last row, as a range of [`Batch::pages`].
    pub pages: Range<usize>,
}

#[derive(Debug, Clone, Copy)]
pub struct PageCopy {
    pub from: PageId,
    pub to: PageId,
}

impl Segment {
    pub fn position_of(&self, row: usize) -> usize {
        self.position + (row - self.rows.start)
    }

    /// The length of the sequence after this segment.
    pub fn end(&self) -> usize {
        self.position + self.rows.len()
    }

    /// How many of the sequence's tokens `row` attends to.
    pub fn visible(&self, row: usize, causal: bool) -> usize {
        if causal { self.position_of(row) + 1 } else { self.end() }
    }
}

impl Batch {
    pub fn new(program: ProgramId) -> Self {
        Self {
            program,
            tokens: Vec::new(),
            embedded: Vec::new(),
            segments: Vec::new(),
            pages: Vec::new(),
            copies: Vec::new(),
            outputs: Vec::new(),
        }
    }

    /// Empties the batch but keeps its memory.
    pub fn reset(&mut self, program: ProgramId) {
        self.program = program;
        self.tokens.clear();
        self.embedded.clear();
        self.segments.clear();
        self.pages.clear();
        self.copies.clear();
        self.outputs.clear();
    }

    /// Appends a segment, and returns its rows.
    pub fn push(&mut self, tokens: &[i32], position: usize, pages: impl IntoIterator<Item = PageId>) -> Range<usize> {
        let (first_row, first_page) = (self.tokens.len(), self.pages.len());
        self.tokens.extend_from_slice(tokens);
        self.pages.extend(pages);
        let rows = first_row..self.tokens.len();
        self.segments.push(Segment { rows: rows.clone(), position, pages: first_page..self.pages.len() });
        rows
    }

    pub fn count(&self, rows: Rows) -> usize {
        match rows {
            Rows::Tokens => self.tokens.len(),
            Rows::Outputs => self.outputs.len(),
        }
    }

    pub fn segment_of(&self, row: usize) -> &Segment {
        &self.segments[self.segments.partition_point(|segment| segment.rows.end <= row)]
    }

    pub fn page_table(&self, segment: &Segment) -> &[PageId] {
        &self.pages[segment.pages.clone()]
    }

    /// Each row's place in its sequence.
    pub fn positions(&self) -> impl Iterator<Item = usize> {
        self.segments.iter().flat_map(|segment| segment.position..segment.end())
    }

    /// Panics unless every index is in range for `graph` with caches of `pages` pages. Kernels check no bounds.
    pub fn assert_fits(&self, graph: &Graph, pages: usize) {
        let rows = self.tokens.len();
        assert!((1..=graph.limits.rows).contains(&rows) && self.outputs.len() <= graph.limits.outputs);
        assert!(self.outputs.iter().all(|output| output.start < output.end && output.end <= rows));
        let copied = self.copies.iter().flat_map(|copy| [&copy.from, &copy.to]);
        assert!(self.pages.iter().chain(copied).all(|&page| (page as usize) < pages));
        let mut attends = false;
        for op in &graph[self.program].ops {
            match *op {
                Op::Embed { table, .. } => {
                    let embedded = self.tokens.iter().filter(|&&token| token == EMBEDDED).count();
                    assert_eq!(self.embedded.len(), embedded * graph[table].cols);
                    assert!(self.tokens.iter().all(|&token| token == EMBEDDED || (token as usize) < graph[table].rows));
                }
                Op::AddPositions { table, .. } => {
                    assert!(self.segments.iter().all(|segment| segment.end() <= graph[table].rows));
                }
                Op::Attention { .. } => attends = true,
                Op::Norm { .. } | Op::Linear { .. } | Op::Pool { .. } => {}
            }
        }
        assert!(!attends || self.segments.iter().all(|segment| segment.pages.len() * PAGE_TOKENS >= segment.end()));
    }
}
