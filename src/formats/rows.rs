//! Reading runs of a tensor's rows into any format, with no more of the files in memory than they need.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::chunks::{Chunk, Chunks, for_each, threads};
use super::row::{Row, row_range, stored_floats};
use super::tensor::{Encoding, Gathering, Leaf};
use super::whole::Spares;
use super::{Fingerprinter, StorageFormat, Stored, Tensor, Whole};
use crate::backend::{Pool, ROW_GRAIN, RowSource};
use crate::error::{Error, Result};
use crate::quant::Format;

/// The weights that one thread packs at a time: well under a millisecond's work.
const THREAD_RUN_WEIGHTS: usize = 128 << 10;

/// A long run stays in the processor's last cache, and takes a thread under a slice's time.
const LONG_RUN_BYTES: usize = 8 << 20;
const MOST_RUNS_AT_ONCE: usize = 8;

/// Some formats search for each block's scale, and take thirty times as long to round to as others.
const ROUNDED_TILE_WEIGHTS: usize = 4 << 10;
const CONVERTING_TIME: Duration = Duration::from_micros(250);

const TILE_ROWS: usize = 8;

/// Fewer rows are found sooner than another thread is woken.
const LEAST_LOCATED_ROWS: usize = 256;

/// The address of a row's leaf and the row's index there, unless it is zeros.
type Place = Option<(usize, usize)>;

/// What some rows are read from.
#[derive(Default)]
struct Needs<'a> {
    leaves: Vec<&'a Arc<Leaf>>,
    chunks: Vec<Chunk>,
}

#[derive(Default)]
pub struct RowReader {
    /// The rows of the run, until they have been given out.
    pending: Option<Range<usize>>,
    /// The leaves of the run. A leaf that isn't stored row after row has its parts, for as long as runs need them.
    leaves: Vec<(Arc<Leaf>, Vec<Whole>)>,
    places: Vec<Place>,
    chunks: Chunks,
    spares: Spares,
    /// The run's rows, if they are converted ahead.
    converted: Vec<OnceLock<Vec<u8>>>,
    tiles_converted: usize,
}

/// Rows whose bytes are in memory. Whoever asks for a row converts it.
pub struct Fetched<'a> {
    reader: &'a RowReader,
    rows: Range<usize>,
    cols: usize,
    storage: StorageFormat,
}

/// How many rows a back end should be given at a time.
pub fn run_rows(cols: usize, pool: &Pool) -> usize {
    pool.threads_present() * THREAD_RUN_WEIGHTS.div_ceil(cols).next_multiple_of(ROW_GRAIN)
}

/// The same for a GPU, where no frame waits for the run's end. Each run is a submission, during which the workers idle.
pub fn long_run_rows(cols: usize, format: Format, pool: &Pool) -> usize {
    let short = run_rows(cols, pool);
    short * (LONG_RUN_BYTES / (short * format.row_bytes(cols))).clamp(1, MOST_RUNS_AT_ONCE)
}

/// How many rows can be converted in one go, where they needn't come in whole grains.
pub(super) fn rows_at_once(cols: usize, pool: Option<&Pool>) -> usize {
    threads(pool) * (THREAD_RUN_WEIGHTS / cols).max(1)
}

/// Checks each row as it is asked for, since it is then in the processor's cache.
struct Checked<'a> {
    fetched: &'a Fetched<'a>,
    /// Set by a row that isn't sound.
    damage: OnceLock<Error>,
}

impl RowSource for Fetched<'_> {
    fn rows(&self) -> Range<usize> {
        self.rows.clone()
    }

    fn row(&self, row: usize) -> Cow<'_, [u8]> {
        let converted = self.reader.converted.get(row - self.rows.start).and_then(OnceLock::get);
        converted.map_or_else(|| self.convert(row), Cow::from)
    }
}

impl RowSource for Checked<'_> {
    fn rows(&self) -> Range<usize> {
        self.fetched.rows()
    }

    fn row(&self, row: usize) -> Cow<'_, [u8]> {
        let bytes = self.fetched.row(row);
        if !self.fetched.storage.format.is_sound(&bytes) {
            self.damage.get_or_init(|| self.fetched.stored_row(row).expect("zeros are sound").damage());
        }
        bytes
    }
}

impl Fetched<'_> {
    /// Fails if a row that `take` asked for is not [sound](Format::is_sound).
    pub fn hand_to(&self, take: impl FnOnce(&dyn RowSource) -> Result<()>) -> Result<()> {
        let checked = Checked { fetched: self, damage: OnceLock::new() };
        let taken = take(&checked);
        checked.damage.into_inner().map_or(taken, Err)
    }

    fn convert(&self, row: usize) -> Cow<'_, [u8]> {
        let zeros = || vec![0; self.storage.format.row_bytes(self.cols)].into();
        self.stored_row(row).map_or_else(zeros, |row| row.convert(&self.storage))
    }

    /// `None` for a row of zeros.
    fn stored_row(&self, row: usize) -> Option<Row<'_>> {
        let (address, row) = self.reader.places[row - self.rows.start]?;
        let found = self.reader.leaves.iter().find(|(leaf, _)| Arc::as_ptr(leaf).addr() == address);
        let (leaf, parts) = found.expect("the run has its rows' leaves");
        Some(Row { leaf, row, cols: self.cols, chunks: &self.reader.chunks, parts })
    }
}

/// Fills `output` with some of the rows of `source`.
pub(super) fn copy_rows(source: &dyn RowSource, rows: Range<usize>, output: &mut [u8], pool: Option<&Pool>) {
    let row_bytes = (output.len() / rows.len().max(1)).max(1);
    let tile_rows = (rows.len() / threads(pool)).clamp(1, TILE_ROWS);
    let copy_tile = |tile: usize, output: &mut [u8]| {
        for (row, output) in rows.clone().skip(tile * tile_rows).zip(output.chunks_mut(row_bytes)) {
            output.copy_from_slice(&source.row(row));
        }
    };
    match pool {
        Some(pool) => pool.for_each_chunk(output, tile_rows * row_bytes, copy_tile),
        None => copy_tile(0, output),
    }
}

impl<'a> Needs<'a> {
    /// Fills `places` for the rows from `first` on.
    fn of_rows(tensor: &'a Tensor, first: usize, places: &mut [Place]) -> Self {
        let mut needs = Self::default();
        for (row, place) in (first..).zip(places) {
            let found = tensor.leaf_row(row);
            *place = found.map(|(leaf, row)| (Arc::as_ptr(leaf).addr(), row));
            let Some((leaf, row)) = found else { continue };
            needs.add_leaf(leaf);
            if let Encoding::Rows(Stored { blob, .. }, kind) = &leaf.encoding {
                for index in Chunk::indices(&row_range(*kind, tensor.cols, row)) {
                    // Most rows are in a chunk that was just listed, even where gates and ups take turns.
                    let mut latest = needs.chunks.iter().rev().take(2);
                    if !latest.any(|chunk| chunk.index == index && chunk.blob.id() == blob.id()) {
                        needs.chunks.push(Chunk { blob: blob.clone(), index });
                    }
                }
            }
        }
        needs
    }

    fn add_leaf(&mut self, leaf: &'a Arc<Leaf>) {
        if !self.leaves.iter().rev().any(|other| Arc::ptr_eq(other, leaf)) {
            self.leaves.push(leaf);
        }
    }
}

impl RowReader {
    /// A reader that takes the fingerprint of what it reads.
    pub fn fingerprinting(fingerprinter: Fingerprinter) -> Self {
        let mut reader = Self::default();
        reader.chunks.fingerprinter = fingerprinter;
        reader
    }

    /// Does a fraction of a millisecond of work towards some rows, or gives them if none is left. Until it does,
    /// call it for the same tensor. The first call settles which rows they are, unless a later one wants fewer.
    pub fn poll(
        &mut self,
        tensor: &Tensor,
        rows: Range<usize>,
        storage: StorageFormat,
        pool: Option<&Pool>,
    ) -> Result<Option<Fetched<'_>>> {
        // A long run that a waiting thread began must not end in a frame.
        self.pending.take_if(|pending| pending.len() > rows.len());
        if self.pending.is_none() {
            self.begin(tensor, rows.clone(), pool)?;
        }
        let rows = self.pending.get_or_insert(rows).clone();
        if self.read_more(pool)? || pool.is_some_and(|pool| self.convert_more(tensor.cols, &rows, &storage, pool)) {
            return Ok(None);
        }
        self.pending = None;
        Ok(Some(Fetched { reader: self, rows, cols: tensor.cols, storage }))
    }

    /// Gives some rows, however long that takes.
    pub fn fetch(
        &mut self,
        tensor: &Tensor,
        rows: Range<usize>,
        storage: StorageFormat,
        pool: Option<&Pool>,
    ) -> Result<Fetched<'_>> {
        self.begin(tensor, rows.clone(), pool)?;
        while self.read_more(pool)? {}
        Ok(Fetched { reader: self, rows, cols: tensor.cols, storage })
    }

    /// As [`Self::fetch`], into `output`.
    pub fn read(
        &mut self,
        tensor: &Tensor,
        rows: Range<usize>,
        storage: StorageFormat,
        pool: Option<&Pool>,
        output: &mut [u8],
    ) -> Result<()> {
        self.fetch(tensor, rows.clone(), storage, pool)?.hand_to(|source| {
            copy_rows(source, rows, output, pool);
            Ok(())
        })
    }

    /// After the last rows: reads a little of what only the fingerprint needs, or gives the fingerprint.
    pub fn poll_fingerprint(&mut self, pool: &Pool) -> Result<Option<u64>> {
        let was_unfinished = self.chunks.advance_fingerprint(Some(pool))?;
        Ok((!was_unfinished).then(|| self.chunks.fingerprinter.sum()))
    }

    fn begin(&mut self, tensor: &Tensor, rows: Range<usize>, pool: Option<&Pool>) -> Result<()> {
        // Experts have millions of short rows, and one thread would take longer to find them than all take to pack them.
        let tile_rows = rows.len().div_ceil(threads(pool)).max(LEAST_LOCATED_ROWS);
        self.places.resize(rows.len(), None);
        let tiles = rows.step_by(tile_rows).zip(self.places.chunks_mut(tile_rows));
        let mut tiles: Vec<_> = tiles.map(|(first, places)| (first, places, Needs::default())).collect();
        for_each(pool, &mut tiles, |(first, places, needs)| {
            *needs = Needs::of_rows(tensor, *first, places);
            Ok(())
        })?;
        let mut all = Needs::default();
        for (_, _, needs) in tiles {
            needs.leaves.into_iter().for_each(|leaf| all.add_leaf(leaf));
            all.chunks.extend(needs.chunks);
        }
        self.chunks.want(all.chunks, pool);
        self.keep_only(&all.leaves)?;
        self.converted.clear();
        self.tiles_converted = 0;
        Ok(())
    }

    /// Makes these the run's leaves, with the parts that were already brought in.
    fn keep_only(&mut self, leaves: &[&Arc<Leaf>]) -> Result<()> {
        let mut earlier = std::mem::take(&mut self.leaves);
        for (_, parts) in earlier.extract_if(.., |(leaf, _)| !leaves.iter().any(|other| Arc::ptr_eq(other, leaf))) {
            parts.into_iter().for_each(|part| self.spares.keep(part));
        }
        for &leaf in leaves {
            let parts = match (earlier.iter().position(|(other, _)| Arc::ptr_eq(other, leaf)), &leaf.encoding) {
                (Some(index), _) => earlier.swap_remove(index).1,
                (_, Encoding::Rows(..) | Encoding::Computed(_) | Encoding::Absent) => Vec::new(),
                (_, Encoding::Packed(parts, _)) => {
                    parts.iter().map(|part| self.spares.stored(&part.blob)).collect::<Result<_>>()?
                }
                (_, Encoding::Transposed(inner) | Encoding::Gathered(Gathering { inner, .. })) => {
                    vec![match stored_floats(inner) {
                        Some((stored, _)) => self.spares.stored(&stored.blob)?,
                        None => self.spares.converted(inner)?,
                    }]
                }
            };
            self.leaves.push((leaf.clone(), parts));
        }
        Ok(())
    }

    /// Returns whether any bytes were missing.
    fn read_more(&mut self, pool: Option<&Pool>) -> Result<bool> {
        for part in self.leaves.iter_mut().flat_map(|(_, parts)| parts) {
            if part.advance(&self.chunks, pool)? {
                return Ok(true);
            }
        }
        self.chunks.advance(pool)
    }

    /// One thread of a back end asks for a whole grain of rows at once. Where converting so many could take long, they
    /// are converted ahead, for as long as a deadline allows. Returns whether any was left.
    fn convert_more(&mut self, cols: usize, rows: &Range<usize>, storage: &StorageFormat, pool: &Pool) -> bool {
        let is_rounded = storage.format.is_quantized() && self.leaves.iter().any(|(leaf, _)| leaf.storage != *storage);
        let is_long = cols * ROW_GRAIN > THREAD_RUN_WEIGHTS;
        let is_slow =
            |(leaf, parts): &(Arc<Leaf>, Vec<Whole>)| !parts.is_empty() || is_long && leaf.storage != *storage;
        let tile_rows = if is_rounded { ROUNDED_TILE_WEIGHTS.div_ceil(cols) } else { TILE_ROWS };
        let tiles = self.tiles_converted..rows.len().div_ceil(tile_rows);
        if tiles.is_empty() || !(is_rounded || self.leaves.iter().any(is_slow)) {
            return false;
        }
        self.converted.resize_with(rows.len(), OnceLock::new);
        let fetched = Fetched { reader: self, rows: rows.clone(), cols, storage: storage.clone() };
        self.tiles_converted = pool.run(tiles, Some(Instant::now() + CONVERTING_TIME), &|tile, _| {
            for (row, converted) in rows.clone().zip(&fetched.reader.converted).skip(tile * tile_rows).take(tile_rows) {
                converted.get_or_init(|| fetched.convert(row).into_owned());
            }
        });
        true
    }
}
