//! Reading tensors that are many chunks long, which no fixture's are.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Blob, Disk, Fingerprinter, Folder, Kind, RowReader, Stored, Tensor, run_rows};
use crate::backend::{Pool, RowSource};
use crate::quant::{FileType, Format};

impl Folder {
    pub fn open(path: &std::path::Path) -> crate::Result<Self> {
        Self::open_in(Arc::new(Disk::default()), path, &crate::families::REGISTRY)
    }
}

const CHUNK_BYTES: usize = 256 << 10;

/// Tensors of f32 whose reads are counted.
#[derive(Default)]
struct Counted {
    bytes_read: Arc<AtomicUsize>,
    blobs: BTreeMap<Arc<str>, Blob>,
    total_bytes: usize,
    /// As docs/snapshot-format.md defines it.
    fingerprint: u64,
}

impl Counted {
    /// A tensor whose elements count up from `first`.
    fn tensor(&mut self, name: &str, [rows, cols]: [usize; 2], first: usize) -> Tensor {
        let bytes: Vec<u8> = (first..first + rows * cols).flat_map(|value| (value as f32).to_le_bytes()).collect();
        for (index, chunk) in (0..).zip(bytes.chunks(CHUNK_BYTES)) {
            let checksum = xxh3_64_with_seed(chunk, xxh3_64(name.as_bytes()).wrapping_add(index));
            self.fingerprint = self.fingerprint.wrapping_add(checksum);
        }
        self.total_bytes += bytes.len();
        let len = bytes.len() as u64;
        let bytes_read = self.bytes_read.clone();
        let read = move |offset: u64, buffer: &mut [u8]| {
            bytes_read.fetch_add(buffer.len(), Relaxed);
            buffer.copy_from_slice(&bytes[offset as usize..][..buffer.len()]);
            Ok(())
        };
        let blob = Blob::mock(len, Box::new(read));
        self.blobs.insert(name.into(), blob.clone());
        Tensor::stored(Stored { name: name.into(), blob, kind: Kind::Weights(FileType::F32), shape: vec![rows, cols] })
    }

    /// Reads as a load does, and checks that no call reads more than a chunk for each thread.
    fn load(&self, tensor: &Tensor, threads: usize) -> Vec<f32> {
        let pool = Pool::new(threads, Default::default()).unwrap();
        let mut reader = RowReader::fingerprinting(Fingerprinter::new(self.blobs.clone()));
        let mut bytes = Vec::new();
        let mut row = 0;
        self.bytes_read.store(0, Relaxed);
        loop {
            let before = self.bytes_read.load(Relaxed);
            let wanted = row..tensor.rows.min(row + run_rows(tensor.cols, &pool));
            let mut fingerprint = None;
            if wanted.is_empty() {
                fingerprint = reader.poll_fingerprint(&pool).unwrap();
            } else if let Some(fetched) = reader.poll(tensor, wanted, Format::F32.into(), Some(&pool)).unwrap() {
                let take = |rows: &dyn RowSource| {
                    rows.rows().for_each(|row| bytes.extend_from_slice(&rows.row(row)));
                    row = rows.rows().end;
                    Ok(())
                };
                fetched.hand_to(take).unwrap();
            }
            assert!(self.bytes_read.load(Relaxed) - before <= threads * CHUNK_BYTES);
            if let Some(fingerprint) = fingerprint {
                assert_eq!(fingerprint, self.fingerprint);
                return bytemuck::pod_collect_to_vec(&bytes);
            }
        }
    }

    /// `element(row, col)` is what the tensor should have.
    fn assert_read(&self, tensor: &Tensor, times: usize, element: impl Fn(usize, usize) -> usize) {
        let places = (0..tensor.rows).flat_map(|row| (0..tensor.cols).map(move |col| (row, col)));
        let expected: Vec<_> = places.map(|(row, col)| element(row, col) as f32).collect();
        for threads in [1, 3] {
            assert!(self.load(tensor, threads) == expected, "with {threads} threads");
            assert_eq!(self.bytes_read.load(Relaxed), times * self.total_bytes, "with {threads} threads");
        }
    }
}

#[test]
fn rows_that_span_chunks_are_read_once_beside_what_only_the_fingerprint_needs() {
    for [rows, cols] in [[700, 999], [5, 150_001]] {
        let mut files = Counted::default();
        let tensor = files.tensor("used", [rows, cols], 0);
        files.tensor("unused", [300, 999], 7);
        files.assert_read(&tensor, 1, |row, col| row * cols + col);
    }
}

#[test]
fn a_run_that_has_begun_can_be_shortened_and_the_fingerprint_stays() {
    let pool = Pool::new(1, Default::default()).unwrap();
    let mut files = Counted::default();
    let tensor = files.tensor("weights", [700, 999], 0);
    let mut reader = RowReader::fingerprinting(Fingerprinter::new(files.blobs.clone()));
    for _ in 0..4 {
        assert!(reader.poll(&tensor, 0..700, Format::F32.into(), Some(&pool)).unwrap().is_none());
    }
    for rows in [0..32, 32..700] {
        loop {
            let Some(fetched) = reader.poll(&tensor, rows.clone(), Format::F32.into(), Some(&pool)).unwrap() else {
                continue;
            };
            assert_eq!(fetched.rows(), rows);
            assert_eq!(fetched.row(rows.start)[..4], ((rows.start * 999) as f32).to_le_bytes());
            break;
        }
    }
    assert_eq!((0..100).find_map(|_| reader.poll_fingerprint(&pool).unwrap()), Some(files.fingerprint));
}

#[test]
fn gates_and_ups_that_take_turns_are_read_once() {
    let mut files = Counted::default();
    let [rows, cols] = [450, 777];
    let both = Tensor::stacked([files.tensor("gate", [rows, cols], 0), files.tensor("up", [rows, cols], rows * cols)]);
    let place = move |row: usize| row % 2 * rows + row / 2;
    files.assert_read(&both.mapped(2 * rows, move |row| Some(place(row))), 1, |row, col| place(row) * cols + col);
}

#[test]
fn rows_that_are_rounded_ahead_are_those_that_would_be_rounded_when_asked_for() {
    let pool = Pool::new(2, Default::default()).unwrap();
    let format = Format::Q8_0;
    let tensor = Counted::default().tensor("weights", [77, 1024], 0).mapped(96, |row| (row < 77).then_some(row));
    let mut expected = vec![0; tensor.rows * format.row_bytes(tensor.cols)];
    RowReader::default().read(&tensor, 0..tensor.rows, format.into(), None, &mut expected).unwrap();

    let mut reader = RowReader::default();
    let mut bytes = Vec::new();
    for rows in [0..64, 64..96] {
        loop {
            if let Some(fetched) = reader.poll(&tensor, rows.clone(), format.into(), Some(&pool)).unwrap() {
                assert!(rows.clone().all(|row| matches!(fetched.row(row), Cow::Borrowed(_))));
                rows.for_each(|row| bytes.extend_from_slice(&fetched.row(row)));
                break;
            }
        }
    }
    assert!(bytes == expected);
}

#[test]
fn transposed_tensors_are_brought_in_a_little_at_a_time() {
    // The rows are so long that they are converted ahead too, and the second tensor takes over the first's memory.
    let mut files = Counted::default();
    let [rows, cols] = [4500, 96];
    let halves = [("first", 0), ("second", rows * cols)].map(|(name, first)| files.tensor(name, [rows, cols], first));
    let stacked = Tensor::stacked(halves.clone().map(Tensor::transposed));
    files.assert_read(&stacked, 1, |row, col| row / cols * rows * cols + col * cols + row % cols);

    // What is not one stored tensor is converted first, by a reader that takes no fingerprint.
    files.assert_read(&Tensor::stacked(halves).transposed(), 2, |row, col| col * cols + row);
}
