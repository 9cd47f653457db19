//! A CPU device, as a foreign handler sees it.

use std::any::Any;

use ferrule_cpu_library::Pool;
use ferrule_pjrt::{Error, Result, ffi};

pub(crate) struct HandlerDevice<'a> {
    pub ordinal: usize,
    pub pool: &'a Pool,
}

impl ffi::Device for HandlerDevice<'_> {
    fn ordinal(&self) -> usize {
        self.ordinal
    }

    fn stream(&self) -> Option<isize> {
        None
    }

    fn allocate(&self, byte_size: usize) -> Result<(usize, Box<dyn Any + Send>)> {
        let exhausted = || Error::resource_exhausted(format!("Out of memory allocating {byte_size} bytes"));
        let block = self.pool.allocate(byte_size).ok_or_else(exhausted)?;
        Ok((block.as_ptr() as usize, Box::new(block)))
    }
}
