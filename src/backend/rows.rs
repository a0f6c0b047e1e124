//! Weights on their way into a back end.

use std::borrow::Cow;
use std::ops::Range;

use crate::ir::Matrix;

/// Matrices arrive in runs of a multiple of this many rows, but for their last.
pub const ROW_GRAIN: usize = 32;

/// A run of a matrix's rows, in its format. Any work that a row needs is done by the thread that asks for it, so that
/// it is still in that core's cache when it is packed.
pub trait RowSource: Sync {
    fn rows(&self) -> Range<usize>;

    fn row(&self, row: usize) -> Cow<'_, [u8]>;
}

/// A whole matrix that is in memory.
impl RowSource for (Matrix, Vec<u8>) {
    fn rows(&self) -> Range<usize> {
        0..self.0.stored_rows()
    }

    fn row(&self, row: usize) -> Cow<'_, [u8]> {
        let len = self.0.format.row_bytes(self.0.cols);
        self.1[row * len..][..len].into()
    }
}
