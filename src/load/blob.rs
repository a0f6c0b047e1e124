//! A run of bytes from any source: a mapped file, memory of our own, or a host's reader.

use std::ops::{Deref, Range};
use std::sync::Arc;

use memmap2::Mmap;

use crate::error::Result;
use crate::memory::reserved;

/// Fills a buffer from an offset.
pub type Read = dyn Fn(u64, &mut [u8]) -> Result<()> + Send + Sync;

#[derive(Clone)]
pub struct Blob {
    backing: Arc<Backing>,
    range: Range<u64>,
}

enum Backing {
    Mapped(Mmap),
    Owned(Vec<u8>),
    Lent(Box<Read>),
}

/// Bytes of a blob that are in memory.
pub struct View(Blob);

impl From<Vec<u8>> for Blob {
    fn from(bytes: Vec<u8>) -> Self {
        Self { range: 0..bytes.len() as u64, backing: Arc::new(Backing::Owned(bytes)) }
    }
}

impl From<Mmap> for Blob {
    fn from(map: Mmap) -> Self {
        Self { range: 0..map.len() as u64, backing: Arc::new(Backing::Mapped(map)) }
    }
}

impl Blob {
    pub fn lent(len: u64, read: Box<Read>) -> Self {
        Self { range: 0..len, backing: Arc::new(Backing::Lent(read)) }
    }

    pub fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// Panics unless the range is inside.
    pub fn slice(&self, range: Range<u64>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len());
        Self { backing: self.backing.clone(), range: self.range.start + range.start..self.range.start + range.end }
    }

    /// Panics likewise. From a reader this makes a copy, so keep it small.
    pub fn read(&self, range: Range<u64>) -> Result<View> {
        let part = self.slice(range);
        let Backing::Lent(read) = &*self.backing else { return Ok(View(part)) };
        let len = part.len().try_into().unwrap_or(usize::MAX);
        let mut bytes = reserved(len)?;
        bytes.resize(len, 0);
        read(part.range.start, &mut bytes)?;
        Ok(View(bytes.into()))
    }

    pub fn read_all(&self) -> Result<View> {
        self.read(0..self.len())
    }

    /// Lets the system take back pages that were read, so that a model is never resident twice.
    pub fn drop_pages(&self) {
        #[cfg(unix)]
        if let Backing::Mapped(map) = &*self.backing {
            // A fault maps up to a huge page around it, and with that the ends of neighbours that were dropped already.
            let (advice, huge) = (memmap2::UncheckedAdvice::DontNeed, crate::memory::HUGE_PAGE);
            let start = (self.range.start as usize).saturating_sub(huge);
            let end = map.len().min(self.range.end as usize + huge);
            // SAFETY: the map is a read-only view of a file, so a dropped page is only read again.
            let _ = unsafe { map.unchecked_advise_range(advice, start, end - start) };
        }
    }
}

impl Deref for View {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        let whole: &[u8] = match &*self.0.backing {
            Backing::Mapped(map) => map,
            Backing::Owned(bytes) => bytes,
            Backing::Lent(_) => unreachable!("a view of a reader is a copy"),
        };
        &whole[self.0.range.start as usize..self.0.range.end as usize]
    }
}
