//! The tensors of a model: one safetensors file, or shards with an index, mapped into memory.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use memmap2::Mmap;
use parking_lot::Mutex;
use safetensors::tensor::TensorInfo;
use safetensors::{Dtype, SafeTensorError, SafeTensors};

use super::{Config, Folder};
use crate::error::{Result, bail, ensure, error};
use crate::memory::reserved;
use crate::quant::Format;

const SINGLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

/// No file bounds a config that stands alone, so this does.
const MAX_ASSUMED_ELEMENTS: u64 = 1 << 34;

pub struct Checkpoint {
    origin: String,
    entries: HashMap<String, Entry>,
    contents: Contents,
    /// The tensors that were asked for.
    used: Mutex<BTreeMap<Arc<str>, Tensor>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Contents {
    Whole,
    /// Tensors read as zeros.
    Headers,
    /// There are no files. Any tensor that is asked for exists, in this format.
    Assumed(Format),
}

struct Entry {
    map: Arc<Mmap>,
    data_start: usize,
    info: TensorInfo,
}

/// A row-major tensor in a mapped file, which stays mapped while any of its tensors lives.
#[derive(Clone)]
pub struct Tensor {
    pub name: Arc<str>,
    data: Option<(Arc<Mmap>, Range<usize>)>,
    pub format: Format,
    pub rows: usize,
    pub cols: usize,
}

impl Checkpoint {
    /// For planning: it reads no tensor, and needs no weights at all. Then `config` gives their type.
    pub fn outline(folder: &Folder, config: &Config) -> Result<Self> {
        if folder.has(SINGLE) || folder.has(INDEX) {
            return Ok(Self { contents: Contents::Headers, ..Self::open(folder)? });
        }
        let mut dtype: Option<String> = None;
        for config in [config, &config.text()?] {
            dtype = dtype.or(config.get("dtype")?).or(config.get("torch_dtype")?);
        }
        let format = match dtype.as_deref() {
            Some("bfloat16") => Format::Bf16,
            Some("float16") => Format::F16,
            _ => Format::F32,
        };
        Ok(Self { contents: Contents::Assumed(format), ..Self::new(folder, HashMap::new()) })
    }

    fn new(folder: &Folder, entries: HashMap<String, Entry>) -> Self {
        Self { origin: folder.root().display().to_string(), entries, contents: Contents::Whole, used: Mutex::default() }
    }

    pub fn open(folder: &Folder) -> Result<Self> {
        let origin = folder.root().display();
        let Some(index) = folder.config(INDEX)? else {
            let only_pickles = !folder.has(SINGLE)
                && ["pytorch_model.bin", "pytorch_model.bin.index.json"].iter().any(|name| folder.has(name));
            ensure!(
                !only_pickles,
                Unsupported,
                "{origin} has its weights only as pytorch_model.bin: save them as safetensors with `save_pretrained`"
            );
            return Ok(Self::new(folder, read_file(folder, SINGLE)?.collect()));
        };
        let file_of: BTreeMap<String, String> = index.require("weight_map")?;
        let mut entries = HashMap::new();
        for file in file_of.values().collect::<BTreeSet<_>>() {
            entries.extend(read_file(folder, file)?.filter(|(name, _)| file_of.get(name) == Some(file)));
        }
        Ok(Self::new(folder, entries))
    }

    pub fn has(&self, name: &str) -> bool {
        self.entries.contains_key(name)
    }

    /// The tensor `name`, which must have the `shape` that the config implies.
    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let (origin, (&cols, leading)) = (&self.origin, shape.split_last().unwrap_or((&1, &[])));
        let tensor = |data, format| Tensor { name: name.into(), data, format, rows: leading.iter().product(), cols };
        if let Contents::Assumed(format) = self.contents {
            let elements = shape.iter().try_fold(1usize, |product, &side| product.checked_mul(side));
            let most = if shape.len() == 1 { MAX_ASSUMED_ELEMENTS >> 12 } else { MAX_ASSUMED_ELEMENTS };
            ensure!(
                elements.is_some_and(|elements| elements as u64 <= most),
                BadModel,
                "the config in {origin} implies a tensor {name} of {shape:?}, which is larger than any model's"
            );
            return Ok(tensor(None, format));
        }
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
        let bytes = data_start + info.data_offsets.0..data_start + info.data_offsets.1;
        let tensor = tensor((self.contents == Contents::Whole).then(|| (map.clone(), bytes)), format);
        self.used.lock().insert(tensor.name.clone(), tensor.clone());
        Ok(tensor)
    }

    pub fn into_used(self) -> BTreeMap<Arc<str>, Tensor> {
        self.used.into_inner()
    }

    /// Whether two tensors of the files hold the same bytes.
    pub fn is_copy(&self, name: &str, original: &str) -> bool {
        let bytes = |name: &str| {
            let Entry { map, data_start, info } = self.entries.get(name)?;
            Some(&map[data_start + info.data_offsets.0..data_start + info.data_offsets.1])
        };
        self.contents != Contents::Whole || bytes(name) == bytes(original)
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
    /// Empty in a checkpoint's outline.
    pub fn bytes(&self) -> &[u8] {
        self.data.as_ref().map_or(&[], |(map, bytes)| &map[bytes.clone()])
    }

    pub fn row(&self, row: usize) -> &[u8] {
        let row_bytes = self.format.row_bytes(self.cols);
        &self.bytes()[row * row_bytes..][..row_bytes]
    }

    /// All elements, for a small tensor.
    pub fn values(&self) -> Result<Vec<f32>> {
        let mut values = reserved(self.rows * self.cols)?;
        values.resize(self.rows * self.cols, 0.0);
        if self.data.is_some() {
            self.format.decode(self.bytes(), &mut values);
        }
        Ok(values)
    }

    /// Lets the system take back the pages of a tensor that was copied, so that the model is never resident twice.
    pub fn drop_pages(&self, bytes: Range<usize>) {
        #[cfg(unix)]
        if let Some((map, whole)) = &self.data {
            let advice = memmap2::UncheckedAdvice::DontNeed;
            // SAFETY: the map is a read-only view of a file, so a dropped page is only read again.
            let _ = unsafe { map.unchecked_advise_range(advice, whole.start + bytes.start, bytes.len()) };
        }
    }
}
