//! A matrix that has not been read: rows of the files' tensors, joined and reordered.

use std::sync::Arc;

use super::rows::RowReader;
use super::{Kind, Stored, Whole};
use crate::error::Result;
use crate::memory::reserved;
use crate::quant::{FileType, Format};

/// Held column `j` is the matrix's column `order[j]`.
pub type ColumnOrder = Arc<[u32]>;

#[derive(Clone)]
pub struct Tensor {
    pub rows: usize,
    pub cols: usize,
    origin: Origin,
}

type RowMap = Arc<dyn Fn(usize) -> Option<usize> + Send + Sync>;

#[derive(Clone)]
enum Origin {
    Leaf(Arc<Leaf>),
    /// What transformers knows by this name.
    Named(Arc<str>, Arc<Tensor>),
    /// One after another, each with its first row.
    Stacked(Arc<[(usize, Tensor)]>),
    /// Each row is some row of another tensor, or zeros.
    Mapped(Arc<Tensor>, RowMap),
}

#[derive(Clone)]
pub(super) struct Leaf {
    pub encoding: Encoding,
    pub storage: StorageFormat,
}

/// The order in which a matrix may be held.
#[derive(Clone, Copy, PartialEq)]
pub enum Columns {
    /// The files' order will do, since the input can be reordered to match.
    AsStored,
    InOrder,
}

/// How a matrix is kept in memory.
#[derive(Clone, PartialEq)]
pub struct StorageFormat {
    pub format: Format,
    /// Blocks can't be split, so those that span scattered columns stay as they are, and the input is reordered.
    pub columns: Option<ColumnOrder>,
}

#[derive(Clone)]
pub(super) enum Encoding {
    /// Row after row.
    Rows(Stored, FileType),
    Packed(Vec<Stored>, Arc<dyn Packing>),
    Transposed(Tensor),
    Gathered(Gathering),
    Computed(Arc<[f32]>),
    /// An absent tensor reads as zeros.
    Absent,
}

/// Each element is one of another tensor's, times its row's factor.
#[derive(Clone)]
pub(super) struct Gathering {
    pub inner: Tensor,
    /// An element's place among all of the other's is its row's number plus its column's.
    pub row_places: Arc<dyn Fn(usize) -> usize + Send + Sync>,
    pub col_places: Arc<[usize]>,
    pub factors: Option<Arc<[f32]>>,
}

/// A library's way of spreading a quantised matrix over some tensors, whose bytes `parts` has in order.
///
/// Both calls give the columns as they are held, if [`Tensor::with_columns`] gave an order.
pub trait Packing: Send + Sync {
    /// A row, exactly.
    fn decode(&self, parts: &[Whole], row: usize, values: &mut [f32]);

    /// A row in the tensor's format. Returns false if that must be encoded from its values.
    fn repack(&self, _parts: &[Whole], _row: usize, _bytes: &mut [u8]) -> bool {
        false
    }
}

impl From<Format> for StorageFormat {
    fn from(format: Format) -> Self {
        Self { format, columns: None }
    }
}

impl StorageFormat {
    /// For rows that must be held alike.
    pub fn common(storages: impl IntoIterator<Item = Self>, order: Columns) -> Self {
        let storages: Vec<_> = storages.into_iter().collect();
        let is_alike = storages.iter().all(|storage| *storage == storages[0]);
        match storages.first() {
            Some(first) if is_alike && (order == Columns::AsStored || first.columns.is_none()) => first.clone(),
            // Rounding to eight bits again adds next to nothing to the error of fewer.
            _ if storages.iter().any(|storage| storage.format.is_quantized()) => Format::Q8_0.into(),
            _ => Format::F32.into(),
        }
    }
}

impl Tensor {
    /// The stored tensor's kind must be [`Kind::Weights`].
    pub fn stored(stored: Stored) -> Self {
        let Kind::Weights(kind) = stored.kind else { panic!("{} holds no weights", stored.name) };
        let (&cols, leading) = stored.shape.split_last().unwrap_or((&1, &[]));
        Self::leaf(leading.iter().product(), cols, kind.format(), Encoding::Rows(stored, kind))
    }

    pub fn packed(rows: usize, cols: usize, format: Format, parts: Vec<Stored>, packing: Arc<dyn Packing>) -> Self {
        Self::leaf(rows, cols, format, Encoding::Packed(parts, packing))
    }

    pub fn computed(values: Vec<f32>, cols: usize) -> Self {
        Self::leaf(values.len() / cols, cols, Format::F32, Encoding::Computed(values.into()))
    }

    pub(super) fn absent(rows: usize, cols: usize, format: Format) -> Self {
        Self::leaf(rows, cols, format, Encoding::Absent)
    }

    fn leaf(rows: usize, cols: usize, format: Format, encoding: Encoding) -> Self {
        Self { rows, cols, origin: Origin::Leaf(Arc::new(Leaf { encoding, storage: format.into() })) }
    }

    /// Says that the files have the columns in this order. Call it on a stored or packed tensor itself.
    pub fn with_columns(self, order: ColumnOrder) -> Self {
        let Origin::Leaf(leaf) = &self.origin else { panic!("only a stored tensor has a column order") };
        let mut sorted = order.to_vec();
        sorted.sort_unstable();
        assert!(sorted.into_iter().eq(0..self.cols as u32));
        let storage = StorageFormat { columns: (!order.is_sorted()).then_some(order), ..leaf.storage.clone() };
        Self { origin: Origin::Leaf(Arc::new(Leaf { storage, encoding: leaf.encoding.clone() })), ..self }
    }

    /// Doing it twice costs nothing. Unless it is stored floats, it is held whole as f32 while it is read.
    pub fn transposed(self) -> Self {
        match &self.origin {
            Origin::Named(name, inner) => return Self::clone(inner).transposed().named(name),
            Origin::Leaf(leaf) => {
                if let Encoding::Transposed(inner) = &leaf.encoding {
                    return inner.clone();
                }
            }
            _ => {}
        }
        Self::leaf(self.cols, self.rows, self.transposed_format(), Encoding::Transposed(self))
    }

    /// For a stack of matrices of `height` rows each: the stack of their transposes.
    pub(super) fn each_transposed(self, height: usize) -> Self {
        let width = self.cols;
        let shape = [self.rows / height * width, height];
        let format = self.transposed_format();
        self.gathered_as(format, shape, move |row| row / width * width * height + row % width, |col| col * width)
    }

    /// Blocks run along rows, so they must be rounded again.
    fn transposed_format(&self) -> Format {
        self.float_format().unwrap_or(Format::Q8_0)
    }

    fn float_format(&self) -> Option<Format> {
        Some(self.storage(Columns::InOrder).format).filter(|format| !format.is_quantized())
    }

    /// Element `(row, col)` of the result is number `row_place(row) + col_place(col)` of this one's. Blocks become f32.
    pub fn gathered(
        self,
        shape: [usize; 2],
        row_place: impl Fn(usize) -> usize + Send + Sync + 'static,
        col_place: impl Fn(usize) -> usize,
    ) -> Self {
        let format = self.float_format().unwrap_or(Format::F32);
        self.gathered_as(format, shape, row_place, col_place)
    }

    fn gathered_as(
        self,
        format: Format,
        [rows, cols]: [usize; 2],
        row_place: impl Fn(usize) -> usize + Send + Sync + 'static,
        col_place: impl Fn(usize) -> usize,
    ) -> Self {
        let row_places = Arc::new(row_place);
        let col_places = (0..cols).map(col_place).collect();
        Self::leaf(
            rows,
            cols,
            format,
            Encoding::Gathered(Gathering { inner: self, row_places, col_places, factors: None }),
        )
    }

    /// Each row times its factor, as f32.
    pub fn scaled(self, factors: &[f32]) -> Self {
        let rows = self.rows;
        let cols = self.cols;
        let factors = Some(factors.into());
        let row_places = Arc::new(move |row| row * cols);
        let col_places = (0..cols).collect();
        Self::leaf(
            rows,
            cols,
            Format::F32,
            Encoding::Gathered(Gathering { inner: self, row_places, col_places, factors }),
        )
    }

    /// The first half of its columns, and the second.
    pub fn halves(&self) -> Result<[Self; 2]> {
        let rows = self.rows;
        let cols = self.cols / 2;
        let narrow = match (&self.origin, self.as_stored()) {
            (Origin::Named(name, inner), _) => return Ok(inner.halves()?.map(|half| half.named(name))),
            (_, Some((stored, kind))) if cols.is_multiple_of(kind.block_len()) => {
                Self::stored(Stored { shape: vec![2 * rows, cols], ..stored.clone() })
            }
            _ => Self::computed(self.values()?, cols),
        };
        Ok([0, 1].map(|half| narrow.clone().mapped(rows, move |row| Some(2 * row + half))))
    }

    pub fn named(self, name: &str) -> Self {
        Self { rows: self.rows, cols: self.cols, origin: Origin::Named(name.into(), Arc::new(self)) }
    }

    pub fn stacked(tensors: impl IntoIterator<Item = Self>) -> Self {
        let mut rows = 0;
        let place = |tensor: Self| {
            rows += tensor.rows;
            (rows - tensor.rows, tensor)
        };
        let tensors: Arc<[_]> = tensors.into_iter().map(place).collect();
        assert!(tensors.iter().all(|(_, tensor)| tensor.cols == tensors[0].1.cols));
        Self { rows, cols: tensors[0].1.cols, origin: Origin::Stacked(tensors) }
    }

    /// Row `i` of the result is row `map(i)` of this one, or zeros.
    pub fn mapped(self, rows: usize, map: impl Fn(usize) -> Option<usize> + Send + Sync + 'static) -> Self {
        Self { rows, cols: self.cols, origin: Origin::Mapped(Arc::new(self), Arc::new(map)) }
    }

    /// What it was stacked from, or itself.
    pub fn layers(&self) -> Vec<Self> {
        match &self.origin {
            Origin::Stacked(tensors) => tensors.iter().map(|(_, tensor)| tensor.clone()).collect(),
            _ => vec![self.clone()],
        }
    }

    /// All elements, for a small tensor.
    pub fn values(&self) -> Result<Vec<f32>> {
        let mut values = reserved(self.rows.saturating_mul(self.cols))?;
        // A GGUF file's vectors pass through a column, whose rows would be read one number at a time.
        if let Origin::Leaf(leaf) = &self.origin
            && let (Encoding::Computed(all), None) = (&leaf.encoding, &leaf.storage.columns)
            && Format::F32.is_sound(bytemuck::cast_slice(all))
        {
            values.extend_from_slice(&all[..self.rows * self.cols]);
            return Ok(values);
        }
        values.resize(self.rows * self.cols, 0.0);
        RowReader::default().read(
            self,
            0..self.rows,
            Format::F32.into(),
            None,
            bytemuck::cast_slice_mut(&mut values),
        )?;
        Ok(values)
    }

    /// The way to hold the tensor that loses least.
    pub fn storage(&self, order: Columns) -> StorageFormat {
        let mut storages = Vec::new();
        self.walk(&mut |tensor| {
            if let Origin::Leaf(leaf) = &tensor.origin {
                let StorageFormat { format, columns } = leaf.storage.clone();
                storages.push(StorageFormat { format, columns: columns.filter(|_| format.is_quantized()) });
            }
        });
        StorageFormat::common(storages, order)
    }

    /// The tensors that it is made of, as transformers names them.
    pub fn modules(&self) -> Vec<(Arc<str>, Self)> {
        let mut modules = Vec::new();
        self.walk(&mut |tensor| {
            if let Origin::Named(name, _) = &tensor.origin {
                modules.push((name.clone(), tensor.clone()));
            }
        });
        modules
    }

    pub(super) fn for_each_stored(&self, visit: &mut dyn FnMut(&Stored)) {
        self.walk(&mut |tensor| {
            if let Origin::Leaf(leaf) = &tensor.origin {
                leaf.for_each_stored(visit);
            }
        });
    }

    /// A tensor with the same names and rows, but with no hold on any file.
    pub fn outline(&self) -> Self {
        let absent = || Self::absent(self.rows, self.cols, Format::F32);
        match &self.origin {
            Origin::Leaf(_) => absent(),
            Origin::Named(name, _) => absent().named(name),
            Origin::Stacked(tensors) => Self::stacked(tensors.iter().map(|(_, tensor)| tensor.outline())),
            Origin::Mapped(tensor, map) => {
                Self { origin: Origin::Mapped(Arc::new(tensor.outline()), map.clone()), ..absent() }
            }
        }
    }

    /// The named tensor that a row comes from, and its place there.
    pub fn module_row(&self, row: usize) -> Option<(&str, usize)> {
        match &self.origin {
            Origin::Named(name, _) => Some((name, row)),
            _ => self.descend(row).and_then(|(tensor, row)| tensor.module_row(row)),
        }
    }

    pub(super) fn leaf_row(&self, row: usize) -> Option<(&Arc<Leaf>, usize)> {
        match &self.origin {
            Origin::Leaf(leaf) => Some((leaf, row)),
            _ => self.descend(row).and_then(|(tensor, row)| tensor.leaf_row(row)),
        }
    }

    /// If it is one tensor of the files, as that is.
    pub(super) fn as_stored(&self) -> Option<(&Stored, FileType)> {
        match &self.origin {
            Origin::Leaf(leaf) => match &leaf.encoding {
                Encoding::Rows(stored, kind) if leaf.storage.columns.is_none() => Some((stored, *kind)),
                _ => None,
            },
            Origin::Named(_, inner) => inner.as_stored(),
            _ => None,
        }
    }

    fn descend(&self, row: usize) -> Option<(&Self, usize)> {
        match &self.origin {
            Origin::Leaf(_) => None,
            Origin::Named(_, tensor) => Some((tensor, row)),
            Origin::Stacked(tensors) => {
                let (first, tensor) = &tensors[tensors.partition_point(|(first, _)| *first <= row) - 1];
                Some((tensor, row - first))
            }
            Origin::Mapped(tensor, map) => Some((tensor, map(row)?)),
        }
    }

    fn walk(&self, visit: &mut dyn FnMut(&Self)) {
        visit(self);
        match &self.origin {
            Origin::Leaf(_) => {}
            Origin::Named(_, tensor) | Origin::Mapped(tensor, _) => tensor.walk(visit),
            Origin::Stacked(tensors) => tensors.iter().for_each(|(_, tensor)| tensor.walk(visit)),
        }
    }
}

impl Leaf {
    pub fn for_each_stored(&self, visit: &mut dyn FnMut(&Stored)) {
        match &self.encoding {
            Encoding::Rows(stored, _) => visit(stored),
            Encoding::Packed(parts, _) => parts.iter().for_each(visit),
            Encoding::Transposed(inner) | Encoding::Gathered(Gathering { inner, .. }) => inner.for_each_stored(visit),
            Encoding::Computed(_) | Encoding::Absent => {}
        }
    }
}
