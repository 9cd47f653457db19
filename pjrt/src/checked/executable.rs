//! A program that is compiled for a client's devices.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use super::client::Client;
use super::compiled::Compiled;
use super::stored::Source;
use crate::{Backend, LaunchDevice, Result};

pub(crate) struct Executable<B: Backend> {
    pub(crate) inner: B::Executable,
    compiled: Compiled,
    /// The devices of its options that belong to this process.
    pub(crate) local_devices: Vec<LaunchDevice>,
    /// So many launches go to a worker whatever the back end expects, since one has proved it wrong.
    pub(crate) distrusted_launches: AtomicU32,
    /// Its launches that a worker has yet to finish, but for those that had to wait for an input.
    pub(crate) queued_launches: AtomicU32,
    /// Last, so that it is dropped last.
    pub(crate) client: Arc<Client<B>>,
}

impl<B: Backend> Deref for Executable<B> {
    type Target = Compiled;

    fn deref(&self) -> &Compiled {
        &self.compiled
    }
}

impl<B: Backend> Executable<B> {
    pub(crate) fn compile(client: &Arc<Client<B>>, source: Source<'_>) -> Result<Arc<Self>> {
        let (inner, compiled) = Compiled::new::<B, _>(
            source,
            client.devices.len(),
            client.local_devices(),
            |program| match source.binaries {
                [] => client.usable()?.compile(program),
                binaries => client.usable()?.compile_with(program, binaries),
            },
        )?;
        let options = &compiled.options;
        let local_devices = (options.devices.iter().enumerate().filter(|(_, id)| client.is_local(**id)))
            .map(|(position, &id)| LaunchDevice {
                id,
                replica: position / options.partition_count,
                partition: position % options.partition_count,
            })
            .collect();
        Ok(Arc::new(Self {
            inner,
            compiled,
            local_devices,
            distrusted_launches: AtomicU32::new(0),
            queued_launches: AtomicU32::new(0),
            client: client.clone(),
        }))
    }
}
