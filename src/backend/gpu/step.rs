//! A batch as the shaders read it (`shaders/lib/step.wgsl`), and the sizes that choose their variants.

use crate::backend::Pool;
use crate::ir::{Batch, EMBEDDED, Graph, ProgramId, Rows, Segment, Store};

/// Up to this many rows, a product's time goes into reading the weights.
pub const FEW_ROWS: usize = 32;

/// The fewest positions that are worth a split of their own: for any step, and for each of a step's rows.
const SPAN: usize = 128;
const SPAN_PER_ROW: usize = 8;

/// The rows whose rotations one thread works out at a time. A step of few rows wakes no other.
const ROTATED_ROWS: usize = FEW_ROWS;

pub const MAX_SPLITS: usize = 32;
const HEADER_WORDS: usize = 10;
const NONE: usize = u32::MAX as usize;
const EMBEDDED_BIT: u32 = 1 << 31;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AttentionMode {
    /// Tiles of several rows, for prefill.
    Tiled,
    /// A workgroup for each row.
    Single,
    /// Several workgroups for each row, when each long sequence has one.
    Split,
    /// Several workgroups for each tile, when long sequences have few rows.
    SplitTiles,
}

/// The tiles in which a model's attention takes several rows of a sequence.
#[derive(Clone, Copy)]
pub struct AttentionTiles {
    pub rows: usize,
    /// Every op can split them. Otherwise some go row by row when they are split.
    pub can_split: bool,
}

/// The most pairs of a row and a split in one step.
pub fn most_partials(graph: &Graph) -> usize {
    (graph.max_rows / 2).clamp(256, 1024)
}

/// All that a step's commands depend on. The rest reaches the shaders as data.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct StepShape {
    pub program: ProgramId,
    pub attention: AttentionMode,
    pub segments: usize,
    pub tiles: usize,
    pub tallest_tile: usize,
    pub splits: usize,
    /// The step's results have only the largest logits.
    pub is_shortlisted: bool,
    token_rows: usize,
    output_rows: usize,
}

impl StepShape {
    pub const ONE_ROW: Self = Self {
        program: ProgramId::new(0),
        attention: AttentionMode::Single,
        segments: 1,
        tiles: 1,
        tallest_tile: 1,
        splits: 1,
        is_shortlisted: true,
        token_rows: 1,
        output_rows: 1,
    };

    /// A step of one sequence's rows.
    pub fn prompt(program: ProgramId, rows: usize, tiles: Option<AttentionTiles>) -> Self {
        let attention = if tiles.is_some() { AttentionMode::Tiled } else { AttentionMode::Single };
        let tallest_tile = tiles.map_or(1, |tiles| tiles.rows).min(rows);
        let tiles = rows.div_ceil(tallest_tile);
        Self { program, attention, tiles, tallest_tile, is_shortlisted: false, token_rows: rows, ..Self::ONE_ROW }
    }

    pub fn count(&self, rows: Rows) -> usize {
        rows.count(self.token_rows, self.output_rows)
    }
}

#[derive(Default)]
pub struct Step {
    pub words: Vec<u32>,
    /// The mean length of the rows' sequences.
    pub depth: usize,
}

impl Step {
    /// Without `tiles`, each row attends by itself.
    pub fn write(
        &mut self,
        graph: &Graph,
        batch: &Batch,
        tiles: Option<AttentionTiles>,
        is_shortlisted: bool,
        pool: &Pool,
    ) -> StepShape {
        let token_rows = batch.tokens.len();
        let output_rows = batch.outputs.len();
        let (attention, splits) = attention_mode(graph, batch, tiles);

        self.words.clear();
        self.words.resize(HEADER_WORDS, 0);
        let mut embedded = EMBEDDED_BIT..;
        for (index, segment) in batch.segments.iter().enumerate() {
            // A prediction head's program has no other cache.
            let full = if segment.pages[Store::Head].is_empty() { Store::Full } else { Store::Head };
            let tables = [full, Store::Window].map(|store| segment.pages[store].start);
            for row in segment.rows.clone() {
                let token = batch.tokens[row];
                self.words.extend(if token == EMBEDDED { embedded.next() } else { Some(token as u32) });
                self.words.extend([segment.position_of(row), segment.end(), tables[0], tables[1], index].map(word));
            }
        }
        self.depth =
            batch.segments.iter().map(|segment| segment.rows.len() * depth(segment)).sum::<usize>() / token_rows;
        let segments = self.table(batch.segments.iter().flat_map(|segment| {
            let (from, to) = segment.state.map_or((None, 0), |state| (state.from, state.to as usize));
            let from = from.map_or(NONE, |from| from as usize);
            let pair_start = segment.pair_start.unwrap_or(NONE);
            let source_pages = segment.pages[Store::Source].start;
            [segment.rows.start, segment.rows.len(), from, to, pair_start, source_pages, segment.source_len].map(word)
        }));
        let outputs = self.table(batch.outputs.iter().flat_map(|rows| [rows.start, rows.len()].map(word)));
        let tile_rows = tiles.map_or(1, |tiles| tiles.rows);
        let tiles = self.table(batch.segments.iter().flat_map(|segment| {
            let firsts = segment.rows.clone().step_by(tile_rows);
            firsts.flat_map(move |first| [first, tile_rows.min(segment.rows.end - first)].map(word))
        }));
        let pages = self.table(batch.pages.iter().copied());
        let rotations = self.rotations(graph, batch, pool);
        let embedded = self.table(batch.embedded.iter().map(|value| value.to_bits()));

        let has_lone_rows = usize::from(token_rows == batch.segments.len());
        let header =
            [token_rows, output_rows, splits, has_lone_rows, segments, outputs, tiles, pages, rotations, embedded];
        self.words[..HEADER_WORDS].copy_from_slice(&header.map(word));
        let segments = batch.segments.len();
        let tiles = (pages - tiles) / 2;
        let longest = batch.segments.iter().map(|segment| segment.rows.len()).max().unwrap_or(1);
        StepShape {
            program: batch.program,
            attention,
            segments,
            tiles,
            tallest_tile: longest.min(tile_rows),
            splits,
            is_shortlisted,
            token_rows,
            output_rows,
        }
    }

    /// Appends a table, and returns where it starts.
    fn table(&mut self, words: impl Iterator<Item = u32>) -> usize {
        let start = self.words.len() - HEADER_WORDS;
        self.words.extend(words);
        start
    }

    /// Likewise, each RoPE's rotations of each row.
    fn rotations(&mut self, graph: &Graph, batch: &Batch, pool: &Pool) -> usize {
        let start = self.words.len() - HEADER_WORDS;
        for rope in graph.ropes.iter().filter(|rope| !rope.frequencies.is_empty()) {
            let pairs = rope.frequencies.len();
            let first = self.words.len();
            self.words.resize(first + 2 * pairs * batch.tokens.len(), 0);
            pool.for_each_chunk(self.words[first..].as_chunks_mut().0, ROTATED_ROWS * pairs, |tile, words| {
                for (row, words) in (tile * ROTATED_ROWS..).zip(words.chunks_mut(pairs)) {
                    for (words, rotation) in words.iter_mut().zip(batch.rotations(rope, row)) {
                        *words = rotation.map(f32::to_bits);
                    }
                }
            });
        }
        start
    }
}

/// With the number of splits.
fn attention_mode(graph: &Graph, batch: &Batch, tiles: Option<AttentionTiles>) -> (AttentionMode, usize) {
    let Some(tiles) = tiles else { return (AttentionMode::Single, 1) };
    let rows = batch.tokens.len();
    let segments = batch.segments.len();
    let span = SPAN.max(SPAN_PER_ROW * rows / segments);
    let spans = batch.segments.iter().map(|segment| depth(segment).div_ceil(span)).max().unwrap_or(1);
    let splits = spans.min(MAX_SPLITS).min(most_partials(graph) / rows);
    let has_few_each = rows <= 4 * segments;
    // Two splits would save less time than merging them takes.
    match splits {
        3.. if rows == segments => (AttentionMode::Split, splits),
        3.. if has_few_each || rows <= FEW_ROWS || tiles.can_split => (AttentionMode::SplitTiles, splits),
        _ if has_few_each => (AttentionMode::Single, 1),
        _ => (AttentionMode::Tiled, 1),
    }
}

/// The most positions that any attention op sees of a segment.
fn depth(segment: &Segment) -> usize {
    segment.end().max(segment.source_len)
}

fn word(value: usize) -> u32 {
    value as u32
}

#[cfg(test)]
mod tests {
    use crate::ir::PAGE_TOKENS;

    #[test]
    fn the_shaders_pages_hold_as_many_tokens() {
        assert!(include_str!("../../../shaders/lib/step.wgsl").contains(&format!("PAGE_TOKENS = {PAGE_TOKENS}u;")));
    }
}
