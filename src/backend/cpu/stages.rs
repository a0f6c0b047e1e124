//! An op is a few stages, and a stage is many tiles. A step can pause between any two tiles.

use std::ops::Range;
use std::time::Instant;

use crate::backend::Pool;

/// Tiles are cut to about this many products, which take some tens of microseconds.
pub const TILE_PRODUCTS: usize = 4 << 20;

/// A product with few rows waits for memory, and takes as long as one with this many.
pub const MEMORY_BOUND_ROWS: usize = 8;

/// The first tile that has not run.
#[derive(Debug, Clone, Copy, Default)]
pub struct Cursor {
    pub op: usize,
    stage: usize,
    tile: usize,
}

/// The slice is over. The op will be called again, and its finished stages skipped.
pub struct Paused;

/// Runs the stages of the op at the cursor.
pub struct Stages<'a> {
    pool: &'a Pool,
    cursor: &'a mut Cursor,
    deadline: Instant,
    stage: usize,
}

impl<'a> Stages<'a> {
    pub fn new(pool: &'a Pool, cursor: &'a mut Cursor, deadline: Instant) -> Self {
        Self { pool, cursor, deadline, stage: 0 }
    }

    pub fn threads(&self) -> usize {
        self.pool.threads()
    }

    /// No tile of the op has run.
    pub fn is_at_start(&self) -> bool {
        self.cursor.stage == 0 && self.cursor.tile == 0
    }

    /// Runs `work(tile, thread)` once for each tile, after all earlier stages.
    pub fn run(&mut self, tiles: usize, work: impl Fn(usize, usize) + Sync) -> Result<(), Paused> {
        if self.stage == self.cursor.stage {
            #[cfg(test)]
            let borrows = crate::memory::overlaps::Borrows::default();
            #[cfg(test)]
            let work = borrows.watch(work);
            self.cursor.tile = self.pool.run(self.cursor.tile..tiles, Some(self.deadline), &work);
            #[cfg(test)]
            borrows.assert_apart();
            if self.cursor.tile < tiles {
                return Err(Paused);
            }
            self.cursor.stage = self.stage + 1;
            self.cursor.tile = 0;
        }
        self.stage += 1;
        Ok(())
    }

    /// A stage that runs `work(rows, thread)` on runs of rows.
    pub fn run_rows(&mut self, rows: usize, work: impl Fn(Range<usize>, usize) + Sync) -> Result<(), Paused> {
        const MOST_ROWS: usize = 8;
        let each = (rows / self.threads()).clamp(1, MOST_ROWS);
        self.run(rows.div_ceil(each), |tile, thread| work(tile * each..rows.min((tile + 1) * each), thread))
    }

    pub fn finish_op(self) {
        *self.cursor = Cursor { op: self.cursor.op + 1, stage: 0, tile: 0 };
    }
}

/// Part `index` of `0..len` cut into `parts` nearly equal runs.
pub fn even_part(len: usize, parts: usize, index: usize) -> Range<usize> {
    len * index / parts..len * (index + 1) / parts
}

/// Part `index` of `0..len` cut into runs that shrink to one element, so that threads which take them end together.
pub fn tapered_part(len: usize, parts: usize, index: usize) -> Range<usize> {
    let start = |index: usize| {
        let spare = (len - parts) as u64;
        let left = (parts - index) as u64;
        len - (left + spare * left * left.saturating_sub(1) / (parts as u64 * (parts as u64 - 1))) as usize
    };
    if parts == 1 { 0..len } else { start(index)..start(index + 1) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tapered_parts_cover_everything_once_and_none_is_empty() {
        for (len, parts) in (1..70).flat_map(|len| (1..=len).map(move |parts| (len, parts))) {
            let runs: Vec<_> = (0..parts).map(|index| tapered_part(len, parts, index)).collect();
            assert!(runs.iter().all(|run| !run.is_empty() && run.len() <= 2 * len.div_ceil(parts)));
            assert!(runs.into_iter().flatten().eq(0..len));
        }
        assert_eq!([0, 1, 2, 3].map(|index| tapered_part(40, 4, index).len()), [19, 13, 7, 1]);
    }
}
