//! How an op is cut into workgroups: large ones reuse more, but there must be enough of them for a large GPU.

use crate::backend::gpu::AdapterKind;
use crate::backend::gpu::features::{Features, Fragments};
use crate::backend::gpu::shader::Shader;
use crate::backend::gpu::tiles::low_bits;
use crate::ir::{Matrix, PAGE_TOKENS};
use crate::quant::BLOCK;

/// Of weights, for each thread. More take the registers that would let other workgroups run beside it.
const WORDS_IN_FLIGHT: usize = 16;

fn blocks_in_flight(matrix: Matrix) -> usize {
    (WORDS_IN_FLIGHT / low_bits(matrix.format).max(4)).max(1)
}

/// The length of the fewest runs, of at most `longest`, that cover `count`.
fn even_run(count: usize, longest: usize) -> usize {
    count.div_ceil(count.div_ceil(longest))
}

/// The sizes of `matvec.wgsl`.
#[derive(Clone, Copy)]
pub struct VectorTile {
    pub features: usize,
    batch: usize,
    threads: usize,
    own_features: usize,
    rounds: usize,
}

impl VectorTile {
    /// For `features` rows of the matrix in all the products that run at the least.
    pub fn choose(device: &Features, matrix: Matrix, features: usize, batch: usize, is_int8: bool) -> Self {
        // Each workgroup stages all of the input, so it had better have many features. But the few workgroups of a narrow
        // matrix need many threads, to keep enough memory in flight.
        let [threads, features, own_features, rounds] = match (batch, features / device.cores) {
            (1, 120..) => [128, 32, 2, 2],
            (1, 50..) => [256, 16, 1, 3],
            (1, _) => [512, 8, 1, 1],
            (..=4, 80..) => [256, 32, 2, 2],
            (..=2, 50..) => [256, 16, 2, 1],
            (_, 50..) => [256, 32, 2, 1],
            (..=4, _) | (_, ..20) => [512, 16, 2, 1],
            _ => [512, 32, 2, 1],
        };
        let most_blocks = blocks_in_flight(matrix);
        let own = own_features.min(most_blocks);
        let threads = (threads * own_features / own).min(512);
        let blocks = matrix.cols.div_ceil(BLOCK);
        let most_rounds = rounds.min(most_blocks / own);
        let smaller = [threads, threads / 2, threads / 4, threads / 8].into_iter().flat_map(|threads| {
            (1..=most_rounds).rev().map(move |rounds| Self { features, batch, threads, own_features: own, rounds })
        });
        // Lanes past the last block would have nothing to do.
        let is_used = |tile: &Self| tile.threads <= 128 || tile.lanes() < 2 * blocks;
        let tile = smaller.filter(is_used).find(|tile| tile.fits(device, is_int8));
        let tile = tile.expect("the smallest fits WebGPU's limits");
        Self { rounds: even_run(blocks.div_ceil(tile.lanes()), tile.rounds), ..tile }
    }

    fn lanes(&self) -> usize {
        self.threads * self.own_features / self.features
    }

    fn unit_quads(&self) -> usize {
        self.batch.min(2)
    }

    fn fits(&self, device: &Features, is_int8: bool) -> bool {
        let quads = (8 * self.lanes() * self.rounds * self.batch).next_multiple_of(self.threads * self.unit_quads());
        let sums = self.threads * (self.batch * self.own_features + 1);
        let bytes = quads * if is_int8 { 6 } else { 16 } + 4 * sums;
        // Without subgroups, a result's thread adds up the sums of all lanes by itself.
        let most_threads = if device.neighbours > 1 { device.threads } else { 256 };
        // Each pair of results has a thread.
        (self.batch * self.features / 2..=most_threads).contains(&self.threads) && bytes <= device.workgroup_bytes
    }

    pub fn define(self, shader: Shader) -> Shader {
        shader
            .size("TILE_FEATURES", self.features)
            .size("BATCH", self.batch)
            .size("THREADS", self.threads)
            .size("OWN_FEATURES", self.own_features)
            .size("ROUNDS", self.rounds)
            .size("UNIT_QUADS", self.unit_quads())
    }
}

/// The features of a tile of `matmul.wgsl` and of `matmul_int8.wgsl`, and the threads of the former.
pub const PLAIN_TILE_FEATURES: usize = 64;
pub const PLAIN_TILE_THREADS: usize = 128;

/// Whether `matmul.wgsl` suits a step of `rows`. A router's few features would leave most of a tile empty, or most of a
/// large GPU's cores without one.
pub fn fills_plain_tiles(device: &Features, rows: usize, features: usize) -> bool {
    let is_idle = device.kind == AdapterKind::Discrete && features <= 4 * PLAIN_TILE_FEATURES && rows <= 512;
    2 * features > PLAIN_TILE_FEATURES && !is_idle
}

/// The rows of a tile of `matmul_int8.wgsl`, in a step of `rows`.
pub fn int8_tile_rows(device: &Features, rows: usize, features: usize) -> usize {
    let workgroups = |tile_rows| rows / tile_rows * features.div_ceil(PLAIN_TILE_FEATURES);
    match () {
        () if workgroups(64) >= 6 * device.cores => 64,
        () if workgroups(32) >= device.cores => 32,
        () => 16,
    }
}

/// The sizes of `matmul_fragments.wgsl`.
#[derive(Clone, Copy, PartialEq)]
pub struct FragmentTile {
    pub rows: usize,
    pub features: usize,
    patch: [usize; 2],
    slab_blocks: usize,
    splits: usize,
    run_slabs: usize,
}

const fn tile([rows, features]: [usize; 2], patch: [usize; 2], slab_blocks: usize, splits: usize) -> FragmentTile {
    FragmentTile { rows, features, patch, slab_blocks, splits, run_slabs: 1 }
}

impl FragmentTile {
    /// The largest first, each with the workgroups that it needs on a hundred cores. Where there are few, they have deep
    /// slabs and many subgroups, to keep as much memory in flight.
    const ALL: [(Self, usize); 11] = [
        (tile([128, 128], [64, 32], 2, 1), 75),
        (tile([64, 128], [64, 32], 1, 1), 500),
        (tile([64, 64], [64, 32], 2, 2), 150),
        (tile([64, 64], [32, 32], 4, 2), 60),
        (tile([32, 64], [32, 32], 2, 2).in_runs_of(4), 400),
        (tile([32, 32], [32, 32], 4, 4).in_runs_of(2), 150),
        (tile([32, 32], [32, 16], 8, 4), 50),
        (tile([16, 32], [16, 32], 2, 2).in_runs_of(4), 280),
        (tile([16, 16], [16, 16], 4, 2).in_runs_of(4), 300),
        (tile([16, 16], [16, 16], 8, 4).in_runs_of(4), 100),
        (tile([16, 16], [16, 16], 16, 8).in_runs_of(2), 0),
    ];

    const fn in_runs_of(self, run_slabs: usize) -> Self {
        Self { run_slabs, ..self }
    }

    /// For a step of `rows`. With `is_fixed` the tile has just as many.
    pub fn choose(device: &Features, fragments: Fragments, rows: usize, features: usize, is_fixed: bool) -> Self {
        let fits = |(tile, _): &(Self, usize)| {
            let subgroups = tile.rows / tile.patch[0] * tile.features / tile.patch[1] * tile.splits;
            let slabs = 8 * (8 * tile.slab_blocks + 2) * (tile.rows + tile.features);
            // A software adapter's compiler takes minutes over large tiles.
            device.kind != AdapterKind::Software
                && subgroups * fragments.largest_subgroup <= device.threads
                && slabs + 4 * (tile.rows + subgroups * fragments.side.pow(2)) + 16 <= device.workgroup_bytes
                && if is_fixed { tile.rows == rows } else { tile.rows <= rows }
        };
        let mut fitting = Self::ALL.into_iter().filter(fits);
        let is_busy = |(tile, needed): &(Self, usize)| {
            100 * rows.div_ceil(tile.rows) * features.div_ceil(tile.features) >= needed * device.cores
        };
        let least = tile([if is_fixed { rows } else { 16 }, 16], [16, 16], 1, if rows > 32 { 1 } else { 2 });
        let least = if rows > 16 { least } else { least.in_runs_of(2) };
        fitting.clone().find(is_busy).or(fitting.next_back()).map_or(least, |(tile, _)| tile)
    }

    pub fn define(self, shader: Shader, matrix: Matrix) -> Shader {
        let slabs = matrix.cols.div_ceil(BLOCK * self.slab_blocks);
        shader
            .size("TILE_ROWS", self.rows)
            .size("TILE_FEATURES", self.features)
            .size("PATCH_ROWS", self.patch[0])
            .size("PATCH_FEATURES", self.patch[1])
            .size("SLAB_BLOCKS", self.slab_blocks)
            .size("SPLITS", self.splits)
            .size("RUN_SLABS", even_run(slabs, self.run_slabs.min(blocks_in_flight(matrix))))
    }
}

/// The sizes of `attention_fragments.wgsl`.
#[derive(Clone, Copy)]
pub struct AttentionTile {
    fragments: Fragments,
    query_fragments: usize,
    subgroups: usize,
    scores_down: usize,
    dim_parts: usize,
}

impl AttentionTile {
    /// What a thread may hold of its subgroup's queries, and again of its sums.
    const MOST_WORDS: usize = 64;

    /// The wider the heads, the more subgroups share the fewer queries. `None` if even those don't fit.
    pub fn choose(device: &Features, head_dim: usize) -> Option<Self> {
        let fragments = device.fragments.filter(|_| head_dim.is_multiple_of(16))?;
        // Each subgroup needs a fragment of the values to itself.
        let first = if head_dim <= 2 * fragments.side { [2, 2, 1, 1] } else { [4, 4, 2, 1] };
        let all = [first, [4, 8, 1, 1], [2, 8, 1, 2]].map(|[query_fragments, subgroups, scores_down, dim_parts]| {
            Self { fragments, query_fragments, subgroups, scores_down, dim_parts }
        });
        all.into_iter().find(|tile| tile.fits(device, head_dim))
    }

    pub fn queries(&self) -> usize {
        self.query_fragments * self.fragments.side
    }

    fn fits(&self, device: &Features, head_dim: usize) -> bool {
        let Fragments { side, largest_subgroup, .. } = self.fragments;
        let threads = self.subgroups * largest_subgroup;
        let query_words = self.scores_down * side * head_dim / self.dim_parts / 2 / largest_subgroup;
        let sum_words = self.queries() * head_dim / threads;
        let floats = (self.dim_parts * self.queries() * (PAGE_TOKENS + 4)).max(self.subgroups * side * side);
        let halves = PAGE_TOKENS * (head_dim + 8) + self.queries() * (PAGE_TOKENS + 8);
        (head_dim / side).is_multiple_of(self.dim_parts)
            && query_words.max(sum_words) <= Self::MOST_WORDS
            && (self.queries()..=device.threads).contains(&threads)
            && 2 * halves + 4 * (floats + self.queries()) + 16 <= device.workgroup_bytes
    }

    pub fn define(self, shader: Shader) -> Shader {
        shader
            .fragments(self.fragments)
            .size("QUERIES", self.queries())
            .size("SUBGROUPS", self.subgroups)
            .size("SCORES_DOWN", self.scores_down)
            .size("DIM_PARTS", self.dim_parts)
    }
}
