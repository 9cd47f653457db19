//! Working memory for kernels, from one pool for the whole process.

use std::cell::RefCell;
use std::sync::LazyLock;

use crate::{Block, Error, Pool, Result};

/// A thread keeps this many blocks to itself, so that their contents stay in its caches.
const KEPT_BLOCKS: usize = 3;
const LARGEST_KEPT: usize = 2 << 20;

static POOL: LazyLock<Pool> = LazyLock::new(Pool::new);

thread_local! {
    static KEPT: RefCell<Vec<Block>> = const { RefCell::new(Vec::new()) };
}

/// At least the requested number of bytes, aligned to 64, with arbitrary contents.
pub(crate) struct Scratch(Option<Block>);

impl Scratch {
    pub fn new(bytes: usize) -> Result<Self> {
        if bytes == 0 {
            return Ok(Self(None));
        }
        if bytes > LARGEST_KEPT {
            // A pool of its own, so that the memory goes back to the system afterwards.
            let pool = if bytes > 16 * LARGEST_KEPT { &Pool::new() } else { &*POOL };
            return pool.allocate(bytes).map(|block| Self(Some(block))).ok_or(Error::OutOfMemory(bytes));
        }
        let kept = KEPT.try_with(|kept| kept.borrow_mut().pop()).ok().flatten();
        let block =
            kept.filter(|block| block.len() >= bytes).or_else(|| POOL.allocate(bytes.next_power_of_two()));
        block.map(|block| Self(Some(block))).ok_or(Error::OutOfMemory(bytes))
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.0.as_ref().map_or(std::ptr::null_mut(), Block::as_ptr)
    }

    /// The first `count` elements.
    pub fn elements<T: bytemuck::Pod>(&mut self, count: usize) -> &mut [T] {
        match &mut self.0 {
            Some(block) => bytemuck::cast_slice_mut(&mut block.as_mut_slice()[..count * size_of::<T>()]),
            None => &mut [],
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Some(block) = self.0.take().filter(|block| block.len() <= LARGEST_KEPT) {
            _ = KEPT.try_with(|kept| {
                let mut kept = kept.borrow_mut();
                if kept.len() < KEPT_BLOCKS {
                    kept.push(block);
                }
            });
        }
    }
}
