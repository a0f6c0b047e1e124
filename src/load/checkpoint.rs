//! The tensors of a model: one safetensors file, or shards with an index, mapped into memory.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use memmap2::Mmap;
use safetensors::tensor::TensorInfo;
use safetensors::{Dtype, SafeTensorError, SafeTensors};

use super::Folder;
use crate::error::{Result, bail, ensure, error};
use crate::quant::Format;

const SINGLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

pub struct Checkpoint {
    origin: String,
    entries: HashMap<String, Entry>,
}

struct Entry {
    map: Arc<Mmap>,
    data_start: usize,
    info: TensorInfo,
}

/// A row-major tensor in a mapped file, which stays mapped while any of its tensors lives.
#[derive(Clone)]
pub struct Tensor {
    map: Arc<Mmap>,
    bytes: Range<usize>,
    pub format: Format,
    pub rows: usize,
    pub cols: usize,
}

impl Checkpoint {
    pub fn open(folder: &Folder) -> Result<Self> {
        let origin = folder.root().display().to_string();
        let Some(index) = folder.config(INDEX)? else {
            let only_pickles = !folder.has(SINGLE)
                && ["pytorch_model.bin", "pytorch_model.bin.index.json"].iter().any(|name| folder.has(name));
            ensure!(
                !only_pickles,
                Unsupported,
                "{origin} has its weights only as pytorch_model.bin: save them as safetensors with `save_pretrained`"
            );
            return Ok(Self { origin, entries: read_file(folder, SINGLE)?.collect() });
        };
        let file_of: BTreeMap<String, String> = index.require("weight_map")?;
        let mut entries = HashMap::new();
        for file in file_of.values().collect::<BTreeSet<_>>() {
            entries.extend(read_file(folder, file)?.filter(|(name, _)| file_of.get(name) == Some(file)));
        }
        Ok(Self { origin, entries })
    }

    pub fn has(&self, name: &str) -> bool {
        self.entries.contains_key(name)
    }

    /// The tensor `name`, which must have the `shape` that the config implies.
    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let origin = &self.origin;
        let Some(Entry { map, data_start, info }) = self.entries.get(name) else {
            bail!(BadModel, "the weights in {origin} lack the tensor {name}: do they belong with this config.json?");
        };
        let format = match info.dtype {
            Dtype::F32 => Format::F32,
            Dtype::F16 => Format::F16,
            Dtype::BF16 => Format::Bf16,
            other => bail!(Unsupported, "the tensor {name} in {origin} is {other}; inlay reads F32, F16 and BF16"),
        };
        ensure!(
            info.shape == shape,
            BadModel,
            "the tensor {name} in {origin} has the shape {:?}, but config.json implies {shape:?}",
            info.shape
        );
        let (cols, leading) = shape.split_last().unwrap_or((&1, &[]));
        let bytes = data_start + info.data_offsets.0..data_start + info.data_offsets.1;
        Ok(Tensor { map: map.clone(), bytes, format, rows: leading.iter().product(), cols: *cols })
    }
}

fn read_file(folder: &Folder, name: &str) -> Result<impl Iterator<Item = (String, Entry)> + use<>> {
    let (map, path) = (Arc::new(folder.map(name)?), folder.path(name)?);
    let (header_bytes, header) = SafeTensors::read_metadata(&map).map_err(|cause| match cause {
        SafeTensorError::HeaderTooSmall
        | SafeTensorError::InvalidHeaderLength
        | SafeTensorError::MetadataIncompleteBuffer => {
            error!(BadModel, "{} is cut off, or not as long as its header says: download it again", path.display())
        }
        _ => error!(BadModel, "{} is not a valid safetensors file ({cause}): download it again", path.display()),
    })?;
    let data_start = size_of::<u64>() + header_bytes;
    let infos: Vec<_> = header.tensors().into_iter().map(|(name, info)| (name, info.clone())).collect();
    Ok(infos.into_iter().map(move |(name, info)| (name, Entry { map: map.clone(), data_start, info })))
}

impl Tensor {
    pub fn row(&self, row: usize) -> &[u8] {
        let row_bytes = self.format.row_bytes(self.cols);
        &self.map[self.bytes.clone()][row * row_bytes..][..row_bytes]
    }

    pub fn row_values(&self, row: usize) -> Vec<f32> {
        let mut values = vec![0.0; self.cols];
        self.format.decode(self.row(row), &mut values);
        values
    }

    /// Lets the system take back the pages of a tensor that was copied, so that the model is never resident twice.
    pub fn drop_pages(&self) {
        // SAFETY: the map is a read-only view of a file, so a dropped page is only read again.
        #[cfg(unix)]
        let _ = unsafe {
            self.map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, self.bytes.start, self.bytes.len())
        };
    }
}
