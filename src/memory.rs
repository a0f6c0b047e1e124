//! Large allocations that fail with a status instead of aborting the host.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::slice;

use bytemuck::Pod;
use memmap2::{MmapMut, MmapRaw};

use crate::error::{Error, Result, error};

/// A zeroed, page-aligned array. The system commits its pages only as they are touched.
pub struct Arena<T> {
    map: MmapRaw,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Arena<T> {
    pub fn new(len: usize) -> Result<Self> {
        let bytes = len.saturating_mul(size_of::<T>());
        let map = MmapMut::map_anon(bytes.max(1)).map_err(|_| out_of_memory(bytes))?;
        Ok(Self { map: map.into(), len, element: PhantomData })
    }

    /// For arrays that are filled at once and streamed through: huge pages spare TLB misses and page faults.
    pub fn huge(len: usize) -> Result<Self> {
        let arena = Self::new(len)?;
        #[cfg(target_os = "linux")]
        let _ = arena.map.advise(memmap2::Advice::HugePage);
        Ok(arena)
    }

    /// Lets several threads write to one array.
    ///
    /// # Safety
    /// While the part lives, nothing else may refer to any of its elements.
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn part(&self, start: usize, len: usize) -> &mut [T] {
        assert!(start <= self.len && len <= self.len - start);
        // SAFETY: the range is inside the map, which is aligned and initialised, and the caller vouches for the rest.
        unsafe { slice::from_raw_parts_mut(self.map.as_mut_ptr().cast::<T>().add(start), len) }
    }
}

impl<T: Pod> Deref for Arena<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the map holds `len` initialised elements, and callers of `part` keep clear of this.
        unsafe { slice::from_raw_parts(self.map.as_ptr().cast(), self.len) }
    }
}

impl<T: Pod> DerefMut for Arena<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the whole arena is borrowed.
        unsafe { self.part(0, self.len) }
    }
}

/// An empty vector with room for `capacity` elements.
pub fn reserved<T>(capacity: usize) -> Result<Vec<T>> {
    let mut vector = Vec::new();
    vector.try_reserve_exact(capacity).map_err(|_| out_of_memory(capacity.saturating_mul(size_of::<T>())))?;
    Ok(vector)
}

fn out_of_memory(bytes: usize) -> Error {
    error!(
        OutOfMemory,
        "can't allocate {} MB: free some memory, or ask for less (quantised `weights`, fewer tokens or texts)",
        bytes.div_ceil(1_000_000)
    )
}
