//! One device: its streams and its memory.
//!
//! **Invariant:** the compute stream's order covers every use of a block. A copy on another stream is either
//! waited for by the host, or followed by the compute stream as soon as it is queued.

use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use ferrule_pjrt::{Code, Error, Result};
use ferrule_runtime::settings;
use rustc_hash::FxHashMap;

use crate::buffer::Lease;
use crate::pool::{Allocation, Pool, size_class};
use crate::stream::{Mark, Stream};
use crate::transfer::Locked;
use crate::{Driver, lock};

/// A device, which stands for its compute stream.
pub(crate) struct Device<D: Driver> {
    pub pool: Mutex<Pool<D::Memory, LastUse<D>>>,
    pub host_pool: Mutex<Pool<Locked<D>, ()>>,
    /// The pool's blocks whose addresses have been given out.
    pub exports: Mutex<FxHashMap<usize, Weak<Lease<D>>>>,
    pub run_count: AtomicUsize,
    /// How often memory has gone back to the driver.
    pub trim_count: AtomicUsize,
    /// Without a pool each array is an allocation of its own, whose ends a memory checker knows.
    is_pooled: bool,
    uploader: Option<Stream<D>>,
    downloader: Option<Stream<D>>,
    compute: Stream<D>,
}

/// What a stream must follow before it uses a block.
type After<D> = Option<Mark<D>>;

/// What may still be using a spare block.
pub(crate) enum LastUse<D: Driver> {
    Nothing,
    /// Work on the compute stream, up to the end of this run or to a point that has no mark.
    Queued {
        run: usize,
        end: Option<Mark<D>>,
    },
}

#[allow(clippy::derivable_impls)] // A derived one would ask the same of `D`.
impl<D: Driver> Default for LastUse<D> {
    fn default() -> Self {
        Self::Nothing
    }
}

impl<D: Driver> Deref for Device<D> {
    type Target = Stream<D>;

    fn deref(&self) -> &Stream<D> {
        &self.compute
    }
}

impl<D: Driver> Device<D> {
    pub fn new(driver: D) -> Result<Arc<Self>> {
        let device = Arc::new(Self {
            pool: Mutex::new(Pool::new(driver.properties().memory_bytes)),
            host_pool: Mutex::new(Pool::new(driver.properties().memory_bytes)),
            exports: Mutex::default(),
            run_count: 0.into(),
            trim_count: 0.into(),
            is_pooled: settings::switch("FERRULE_GPU_POOL")?.unwrap_or(true),
            uploader: driver.with_new_stream()?.map(Stream::new),
            downloader: driver.with_new_stream()?.map(Stream::new),
            compute: Stream::new(driver),
        });
        let weak = Arc::downgrade(&device);
        let reclaim = move || weak.upgrade().is_some_and(|device| device.trim(Instant::now()));
        device.driver.set_reclaim(Box::new(reclaim));
        Ok(device)
    }

    pub fn uploader(&self) -> &Stream<D> {
        self.uploader.as_ref().unwrap_or(self)
    }

    pub fn downloader(&self) -> &Stream<D> {
        self.downloader.as_ref().unwrap_or(self)
    }

    /// Drops handles that queued work may still use. A device that has failed uses nothing any more.
    pub fn retire<T>(&self, handles: T) {
        let _ = self.synchronize();
        // Freeing may wait for the whole device, which would spoil another thread's recording.
        self.queue(|_| drop(handles));
    }

    /// Gives the driver back the blocks that have been spare since a time, and tells whether there were any.
    pub fn trim(&self, since: Instant) -> bool {
        let spares = (lock(&self.pool).remove_spares(since), lock(&self.host_pool).remove_spares(since));
        if spares.0.is_empty() && spares.1.is_empty() {
            return false;
        }
        self.trim_count.fetch_add(1, Ordering::Relaxed);
        self.retire(spares);
        true
    }

    /// Tries once more after freeing the spare blocks, if `work` runs out of memory.
    pub fn with_room<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        work().or_else(|error| match error.code() == Code::ResourceExhausted && self.trim(Instant::now()) {
            true => work(),
            false => Err(error),
        })
    }

    /// A block for work on the compute stream.
    pub fn allocate(self: &Arc<Self>, byte_size: usize) -> Result<Arc<Lease<D>>> {
        self.lend(byte_size, |_| true).map(|(lease, _)| lease)
    }

    /// A block for the upload stream, and what that must follow first. One that the latest run had would keep the
    /// upload from overlapping with it, so a loop's batches take turns in two.
    pub fn allocate_for_upload(self: &Arc<Self>, byte_size: usize) -> Result<(Arc<Lease<D>>, After<D>)> {
        let latest = self.run_count.load(Ordering::Relaxed);
        let is_earlier = |last: &_| !matches!(*last, LastUse::Queued { run, .. } if run == latest);
        Ok(match self.lend(byte_size, is_earlier)? {
            (lease, LastUse::Nothing) => (lease, None),
            (lease, LastUse::Queued { end, .. }) => (lease, Some(end.map_or_else(|| self.mark(), Ok)?)),
        })
    }

    fn lend(
        self: &Arc<Self>,
        byte_size: usize,
        is_preferred: impl Fn(&LastUse<D>) -> bool,
    ) -> Result<(Arc<Lease<D>>, LastUse<D>)> {
        let properties = self.driver.properties();
        let exhausted = |cause: &str| {
            let (name, total, used) =
                (&properties.name, properties.memory_bytes, lock(&self.pool).statistics().bytes_in_use);
            Error::resource_exhausted(format!(
                "Out of memory allocating {byte_size} bytes on {name}, which has {total} and holds {used} in arrays{cause}"
            ))
        };
        let size =
            if self.is_pooled { size_class(byte_size) } else { byte_size.max(1).checked_next_multiple_of(8) };
        let size = size.filter(|&size| size <= properties.memory_bytes).ok_or_else(|| exhausted(""))?;
        let spare = lock(&self.pool).reuse(size, is_preferred);
        if let Some((block, last_use)) = spare {
            return Ok((Lease::new(self, block, true), last_use));
        }
        // Only an API with addresses lets two streams use parts of one allocation at once.
        let has_slabs = self.is_pooled && self.driver.stream().is_some();
        let count = if has_slabs { lock(&self.pool).slab_count(size) } else { 1 };
        let obtain = |count| self.driver.allocate(size * count).map(|memory| (memory, count));
        // Where a slab does not fit, one block may.
        let obtained =
            self.with_room(|| obtain(count).or_else(|error| if count > 1 { obtain(1) } else { Err(error) }));
        let (memory, count) = obtained.map_err(|error| match error.code() {
            Code::ResourceExhausted => exhausted(&format!(": {error}")),
            _ => error,
        })?;
        log::debug!("allocated {} bytes from the driver", size * count);
        let block = lock(&self.pool).add(memory, size, count);
        Ok((Lease::new(self, block, true), LastUse::Nothing))
    }

    /// Takes back a block that [`allocate`](Self::allocate) gave.
    pub fn take_back(&self, block: Allocation<D::Memory>) {
        let last_use =
            LastUse::Queued { run: self.run_count.load(Ordering::Relaxed), end: self.marked_end() };
        lock(&self.pool).take_back(block, last_use);
        if !self.is_pooled {
            self.trim(Instant::now());
        }
    }

    /// Page-locked memory for an array.
    pub fn allocate_pinned(&self, byte_size: usize) -> Result<Allocation<Locked<D>>> {
        let too_large = || Error::resource_exhausted(format!("cannot lock {byte_size} bytes of host memory"));
        let size = size_class(byte_size).ok_or_else(too_large)?;
        let spare = lock(&self.host_pool).reuse(size, |()| true);
        if let Some((block, ())) = spare {
            return Ok(block);
        }
        let count = lock(&self.host_pool).slab_count(size);
        let memory = self.with_room(|| Locked::new(&self.driver, size * count))?;
        Ok(lock(&self.host_pool).add(memory, size, count))
    }
}

impl<D: Driver> Drop for Device<D> {
    fn drop(&mut self) {
        // The pools' and the staging memory are freed next.
        let _ = self.synchronize();
    }
}
