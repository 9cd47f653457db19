//! The processes of a `jax.distributed` job, and their devices.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use ferrule_pjrt::{CreateOptions, DeviceInfo, Error, KeyValueStore, Result, Value};

/// How long a process waits for the others to start their back ends.
const START_TIMEOUT: Duration = Duration::from_secs(300);

/// What one process knows of all. Devices are numbered process by process.
pub struct Job {
    process_index: usize,
    process_count: usize,
    devices: Vec<DeviceInfo>,
    first_device: usize,
    /// The store, and the start of this client's keys in it; `None` for a lone process.
    store: Option<(Arc<dyn KeyValueStore>, String)>,
}

impl Job {
    /// A job of one process.
    pub fn alone(devices: Vec<DeviceInfo>) -> Self {
        Self { process_index: 0, process_count: 1, devices, first_device: 0, store: None }
    }

    /// Tells the processes that `options` speak of about this one's devices, and waits to hear of theirs.
    pub fn join(options: &CreateOptions, platform: &str, own: Vec<DeviceInfo>) -> Result<Self> {
        /// A key can be set only once, and JAX may start its back ends again.
        static CLIENTS: AtomicUsize = AtomicUsize::new(0);
        let (index, count) = match (options.get("node_id"), options.get("num_nodes")) {
            (_, None | Some(Value::Integer(1))) => return Ok(Self::alone(own)),
            (Some(&Value::Integer(index)), Some(&Value::Integer(count))) if (0..count).contains(&index) => {
                (index as usize, count as usize)
            }
            (index, count) => {
                return Err(Error::invalid_argument(format!(
                    "node_id is {index:?} and num_nodes is {count:?}; they must be integers, the first below the second"
                )));
            }
        };
        let store = options.store.clone().ok_or_else(|| {
            Error::invalid_argument(format!("a job of {count} processes needs a key-value store"))
        })?;
        let prefix = format!("{platform}/{}", CLIENTS.fetch_add(1, Ordering::Relaxed));
        let mut job = Self {
            process_index: index,
            process_count: count,
            store: Some((store, prefix)),
            ..Self::alone(Vec::new())
        };
        let kinds: Vec<_> = own.iter().map(|device| device.kind.as_str()).collect();
        for (process_index, kinds) in job.gather("devices", kinds.join("\0").as_bytes())?.iter().enumerate() {
            if process_index == index {
                job.first_device = job.devices.len();
                job.devices.extend(own.iter().map(|device| DeviceInfo { process_index, ..device.clone() }));
            } else {
                let remote =
                    |kind: &str| DeviceInfo { kind: kind.into(), process_index, attributes: Vec::new() };
                job.devices.extend(String::from_utf8_lossy(kinds).split('\0').map(remote));
            }
        }
        Ok(job)
    }

    /// What each process says about a subject. All must call this, once for a subject.
    pub fn gather(&self, subject: &str, own: &[u8]) -> Result<Vec<Vec<u8>>> {
        let Some((store, prefix)) = &self.store else { return Ok(vec![own.to_vec()]) };
        let key = |process: usize| format!("{prefix}/{subject}/{process}");
        store.put(&key(self.process_index), own)?;
        let hear = |process| {
            store.get(&key(process), START_TIMEOUT).map_err(|error| {
                let advice = "every process of the job must name this platform in JAX_PLATFORMS";
                Error::new(error.code(), format!("no word from process {process}; {advice}: {error}"))
            })
        };
        (0..self.process_count).map(hear).collect()
    }

    /// The answer to [`Backend::process_index`](ferrule_pjrt::Backend::process_index).
    pub fn process_index(&self) -> usize {
        self.process_index
    }

    /// The number of processes.
    pub fn process_count(&self) -> usize {
        self.process_count
    }

    /// The answer to [`Backend::devices`](ferrule_pjrt::Backend::devices).
    pub fn devices(&self) -> &[DeviceInfo] {
        &self.devices
    }

    /// The id of this process's first device. Its others follow.
    pub fn first_device(&self) -> usize {
        self.first_device
    }
}
