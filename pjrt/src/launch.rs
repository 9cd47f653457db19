//! What goes into one run of an executable, and what comes out.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::ffi::UserData;
use crate::{Event, Result};

/// One run of an executable on all of its devices that belong to this process.
pub struct Launch<'a, Buffer> {
    /// The devices, by replica and then by partition.
    pub devices: &'a [LaunchDevice],
    /// For each of `devices`, an argument for each parameter, of the described type and on that device.
    ///
    /// The core has given up its own reference to a donated argument, so [`Arc::try_unwrap`] and
    /// [`Arc::get_mut`] succeed unless someone else still reads the buffer: NumPy, another launch, or
    /// another argument of this one. Then the back end must copy it.
    pub arguments: Vec<Vec<Arc<Buffer>>>,
    /// Set once the run is to stop, as when nobody wants the outcome. A long launch should look now and then, and return any error.
    pub cancelled: &'a AtomicBool,
    /// The other end of the program's host transfers.
    pub host: &'a dyn HostChannels,
    /// What the caller gives to the program's foreign handlers.
    pub user_data: &'a UserData,
}

/// A device's part in a launch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LaunchDevice {
    /// The id of the device.
    pub id: usize,
    /// The copy of the program that it runs.
    pub replica: usize,
    /// Its partition of that copy.
    pub partition: usize,
}

/// The host's side of `stablehlo.send` and `stablehlo.recv`, which is how JAX runs Python callbacks.
///
/// `device` is a position in [`Launch::devices`], and data is laid out as in a buffer, but for the unused
/// bits of received narrow elements, which may hold anything. Both calls block, and may run Python code that
/// launches other programs: hold no lock across them. An error should end the launch.
pub trait HostChannels: Sync {
    /// Hands `data` to the host.
    fn send(&self, device: usize, channel: i64, data: &[u8]) -> Result<()>;
    /// Fills `data` from the host.
    fn recv(&self, device: usize, channel: i64, data: &mut [u8]) -> Result<()>;
}

/// What a launch gives back.
pub struct Outcome<Buffer> {
    /// For each device, a buffer for each result. A buffer may be an argument, or appear more than once.
    pub results: Vec<Vec<Arc<Buffer>>>,
    /// Completes when the results hold their values; [`Event::ready`] if they already do.
    ///
    /// Until then the core passes the results to later launches only, which the back end must run in order
    /// after this one. The back end keeps alive whatever the unfinished work uses. Completing the event may
    /// call [`Backend::download`](crate::Backend::download), so do it on a thread where that is allowed.
    pub done: Event,
}
