//! An array's type together with the layout that is reported for it.
//!
//! Storage is always row-major. Another layout is a label that shapes what crosses the C API: copies to and
//! from the host follow it, and such an array never shows its memory.

use std::sync::Arc;

use crate::{ArrayType, Error, HostArray, Result};

/// The most dimensions that an array may have; NumPy allows 64.
pub(crate) const MAX_RANK: usize = 256;

#[derive(Debug)]
pub(crate) struct Form {
    pub(crate) array: ArrayType,
    pub(crate) byte_size: usize,
    /// The shape, as the C API counts.
    pub(crate) dimensions: Vec<i64>,
    pub(crate) minor_to_major: Vec<i64>,
    pub(crate) is_row_major: bool,
}

impl Form {
    pub(crate) fn new(array: ArrayType, minor_to_major: Option<Vec<usize>>) -> Result<Arc<Self>> {
        let rank = array.shape.len();
        if rank > MAX_RANK {
            return Err(Error::invalid_argument(format!(
                "an array has {rank} dimensions; the limit is {MAX_RANK}"
            )));
        }
        let byte_size = array.byte_size();
        if array.shape.iter().chain([&byte_size]).any(|&size| size > isize::MAX as usize) {
            return Err(Error::resource_exhausted(format!(
                "an array of type {array} is too large to address"
            )));
        }
        let order = minor_to_major.unwrap_or_else(|| (0..rank).rev().collect());
        if order.len() != rank || !(0..rank).all(|dimension| order.contains(&dimension)) {
            return Err(Error::invalid_argument(format!(
                "{order:?} is not an order of the dimensions of {array}"
            )));
        }
        let moved = order.iter().filter(|&&dimension| array.shape[dimension] > 1);
        Ok(Arc::new(Self {
            byte_size,
            is_row_major: byte_size == 0 || moved.is_sorted_by(|minor, major| minor > major),
            dimensions: array.shape.iter().map(|&extent| extent as i64).collect(),
            minor_to_major: order.iter().map(|&dimension| dimension as i64).collect(),
            array,
        }))
    }

    /// The byte stride of each dimension, were the array dense with the given order of dimensions.
    fn strides_for(&self, minor_to_major: impl Iterator<Item = usize>) -> Vec<i64> {
        let mut strides = vec![0; self.dimensions.len()];
        let mut stride = self.array.element.byte_size() as i64;
        for dimension in minor_to_major {
            strides[dimension] = stride;
            stride = stride.saturating_mul(self.dimensions[dimension]);
        }
        strides
    }

    /// The byte strides of the reported layout.
    pub(crate) fn byte_strides(&self) -> Vec<i64> {
        self.strides_for(self.minor_to_major.iter().map(|&dimension| dimension as usize))
    }

    /// Rearranges row-major `bytes` into this layout.
    pub(crate) fn arrange(&self, bytes: &[u8], destination: &mut [u8]) {
        let strides = self.strides_for((0..self.dimensions.len()).rev());
        let (shape, strides): (Vec<_>, Vec<_>) = (self.minor_to_major.iter().rev())
            .map(|&dimension| (self.array.shape[dimension as usize], strides[dimension as usize]))
            .unzip();
        HostArray::strided(bytes, 0, self.array.element, &shape, &strides).copy_to(destination);
    }

    /// Refuses to `purpose` unless the reported layout is the stored one.
    pub(crate) fn require_row_major(&self, purpose: &str) -> Result<()> {
        if self.is_row_major {
            return Ok(());
        }
        Err(Error::unimplemented(format!(
            "cannot {purpose} of a {} array with the layout {:?}; use the default, row-major layout",
            self.array, self.minor_to_major
        )))
    }

    /// Checks a range of bytes, as the C API gives it.
    pub(crate) fn byte_range(&self, offset: i64, size: i64) -> Result<std::ops::Range<usize>> {
        self.require_row_major("copy raw bytes")?;
        match offset.checked_add(size) {
            Some(end) if offset >= 0 && size >= 0 && end as usize <= self.byte_size => {
                Ok(offset as usize..end as usize)
            }
            _ => Err(Error::invalid_argument(format!(
                "{size} bytes at offset {offset} lie outside the {} bytes of a {} array",
                self.byte_size, self.array
            ))),
        }
    }
}
