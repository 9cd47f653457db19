//! Host transfers: the caller's send and receive callbacks, and `PJRT_CopyToDeviceStream`.

use std::ffi::c_void;
use std::sync::{Arc, Mutex};

use ferrule_memory::{Block, Buffer};
use ferrule_pjrt_sys as sys;

use super::{Handle, Portable, convert, event, null, status};
use crate::checked::launch::missing_channel;
use crate::event::lock;
use crate::{Code, Error, Event, HostChannels, Promise, Result};

/// The callbacks of one launch, by device.
pub(super) struct Callbacks<'a> {
    sends: Portable<Vec<&'a [sys::PJRT_SendCallbackInfo]>>,
    receives: Portable<Vec<&'a [sys::PJRT_RecvCallbackInfo]>>,
}

impl Callbacks<'_> {
    /// `None` if there are no callbacks.
    ///
    /// # Safety
    /// The caller's contract holds for `options` for as long as the result lives.
    #[inline]
    pub(super) unsafe fn new(
        options: &sys::PJRT_ExecuteOptions,
        device_count: usize,
    ) -> Result<Option<Self>> {
        unsafe fn lists<'a, T>(
            lists: *mut *mut T,
            device_count: usize,
            count: usize,
        ) -> Result<Vec<&'a [T]>> {
            let device_count = if count == 0 { 0 } else { device_count };
            // SAFETY: the caller's contract.
            unsafe {
                convert::slice(lists, device_count)?.iter().map(|&list| convert::slice(list, count)).collect()
            }
        }
        if options.num_send_ops == 0 && options.num_recv_ops == 0 {
            return Ok(None);
        }
        // SAFETY: as promised.
        unsafe {
            Ok(Some(Self {
                sends: Portable(lists(options.send_callbacks, device_count, options.num_send_ops)?),
                receives: Portable(lists(options.recv_callbacks, device_count, options.num_recv_ops)?),
            }))
        }
    }
}

impl HostChannels for Callbacks<'_> {
    fn send(&self, device: usize, channel: i64, data: &[u8]) -> Result<()> {
        unsafe extern "C" fn free(_: *mut c_void, block: *mut c_void) {
            // SAFETY: the callback gives back the box that was made below.
            drop(unsafe { Box::from_raw(block.cast::<Block>()) });
        }
        let info =
            self.sends.0.get(device).and_then(|list| list.iter().find(|info| info.channel_id == channel));
        let (callback, argument) = info
            .and_then(|info| Some((info.send_callback?, info.user_arg)))
            .ok_or_else(|| missing_channel(channel))?;
        let mut copy = Box::new(Block::new(data.len())?);
        copy.as_mut_slice().copy_from_slice(data);
        let mut chunk = sys::PJRT_Chunk {
            data: copy.as_ptr().cast(),
            size: data.len(),
            deleter: Some(free),
            deleter_arg: Box::into_raw(copy).cast(),
        };
        let mut make_error = status::CALLBACK_ERROR;
        // SAFETY: the callback keeps the caller's contract, and frees the chunk.
        unsafe { status::from_callback(callback(&mut chunk, &mut make_error, data.len(), true, argument)) }
    }

    fn recv(&self, device: usize, channel: i64, data: &mut [u8]) -> Result<()> {
        let info =
            self.receives.0.get(device).and_then(|list| list.iter().find(|info| info.channel_id == channel));
        let (callback, argument) = info
            .and_then(|info| Some((info.recv_callback?, info.user_arg)))
            .ok_or_else(|| missing_channel(channel))?;
        let (full, promise) = Event::pending();
        let bytes = Arc::new(Mutex::new(Buffer::new(data.len())?));
        let progress = Mutex::new(Filling { byte_count: 0, promise: Some(promise) });
        // SAFETY: the callback keeps the caller's contract, and destroys the stream.
        unsafe {
            callback(Stream { bytes: bytes.clone(), total_bytes: data.len(), progress }.into_raw(), argument)
        };
        if !data.is_empty() {
            full.wait().map_err(|_| {
                Error::new(
                    Code::Aborted,
                    format!("the host closed channel {channel} before sending its {} bytes", data.len()),
                )
            })?;
            data.copy_from_slice(&lock(&bytes));
        }
        Ok(())
    }
}

/// Bytes on their way from the host. The callback may fill it later, from another thread.
pub(super) struct Stream {
    bytes: Arc<Mutex<Buffer<u8>>>,
    total_bytes: usize,
    progress: Mutex<Filling>,
}

struct Filling {
    byte_count: usize,
    promise: Option<Promise>,
}

impl Handle for Stream {
    type Raw = sys::PJRT_CopyToDeviceStream;
    const NAME: &str = "stream";
}

impl Stream {
    fn add(&self, piece: &[u8]) -> Result<()> {
        let mut progress = lock(&self.progress);
        let (start, total) = (progress.byte_count, self.total_bytes);
        if piece.len() > total - start {
            let size = piece.len();
            return Err(Error::invalid_argument(format!(
                "{size} more bytes do not fit a stream that has {start} of {total}"
            )));
        }
        lock(&self.bytes)[start..][..piece.len()].copy_from_slice(piece);
        progress.byte_count += piece.len();
        if progress.byte_count == total {
            progress.promise.take().into_iter().for_each(|promise| promise.complete(Ok(())));
        }
        Ok(())
    }
}

getters! { |stream: &Stream, args|
    fn total_bytes(PJRT_CopyToDeviceStream_TotalBytes_Args) { args.total_bytes = stream.total_bytes as i64 }
    fn current_bytes(PJRT_CopyToDeviceStream_CurrentBytes_Args) { args.current_bytes = lock(&stream.progress).byte_count as i64 }
}

getters! { |_stream: &Stream, args|
    fn granule_size(PJRT_CopyToDeviceStream_GranuleSize_Args) { args.granule_size_in_bytes = 1 }
}

pub(super) unsafe fn add_chunk(
    stream: &Stream,
    args: &mut sys::PJRT_CopyToDeviceStream_AddChunk_Args,
) -> Result<()> {
    // SAFETY: the caller's contract, by which the chunk is ours to free.
    let outcome = unsafe {
        let chunk = *args.chunk.as_ref().ok_or_else(|| null("chunk"))?;
        let outcome = convert::bytes(chunk.data.cast(), chunk.size).and_then(|piece| stream.add(piece));
        chunk.deleter.inspect(|free| free(chunk.data, chunk.deleter_arg));
        outcome
    };
    args.transfer_complete = event::to_raw(Event::complete(outcome));
    Ok(())
}
