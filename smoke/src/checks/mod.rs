//! The conformance kit. A check asks only what the C API's header promises or what JAX relies on.

mod buffers;
mod programs;
mod table;
mod transfers;

use std::fmt;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use ferrule_pjrt_sys as sys;

use crate::kernels::{self, multiply_add, multiply_add_values, numbers};
use crate::objects::{Buffer, Client, Device, HostArray, Loaded};
use crate::plugin::{Api, Status};

pub struct Check {
    pub name: &'static str,
    pub summary: &'static str,
    body: Body,
}

enum Body {
    /// Needs no device.
    Table(fn(&Api) -> Result<()>),
    Client(fn(&Bench) -> Result<()>),
}

const fn check(name: &'static str, summary: &'static str, body: fn(&Bench) -> Result<()>) -> Check {
    Check { name, summary, body: Body::Client(body) }
}

pub const ALL: &[Check] = &[
    Check {
        name: "table",
        summary: "a version that JAX accepts; no null entry; a sound extension chain",
        body: Body::Table(table::table),
    },
    Check {
        name: "attributes",
        summary: "the plugin's attributes are well formed",
        body: Body::Table(table::attributes),
    },
    check(
        "struct-sizes",
        "a newer caller's longer arguments work; truncated ones are refused",
        table::struct_sizes,
    ),
    check("required", "each function whose failure aborts JAX works", table::required),
    check("devices", "devices and memories agree with each other", table::devices),
    check(
        "kernels",
        "an elementwise kernel, a reduction and a matrix product on each device",
        Bench::kernels,
    ),
    check("types", "arrays of each type go in and come back unchanged", transfers::types),
    check(
        "strides",
        "transposed, sliced, reversed and broadcast host arrays of each type",
        transfers::strides,
    ),
    check("empty", "scalars and arrays with no elements, of each type", transfers::empty),
    check("host-memory", "the caller's memory is released, and not used after that", transfers::host_memory),
    check("raw-copy", "a range of a buffer's bytes can be read", transfers::raw_copy),
    check("staged", "a buffer that is used before its data arrives in pieces", transfers::staged),
    check("copies", "copies to each other memory and device", buffers::copies),
    check("deletion", "a deleted buffer says so, and using it is an error", buffers::deletion),
    check("external", "an external reference keeps memory alive", buffers::external),
    check("events", "each callback runs once, even if its event is destroyed", buffers::events),
    check("description", "an executable describes its results and devices", programs::description),
    check(
        "in-flight",
        "arguments and executables may be destroyed while a run is in flight",
        programs::in_flight,
    ),
    check(
        "donation",
        "a donated argument is consumed; a kept or borrowed one is untouched",
        programs::donation,
    ),
    check(
        "serialization",
        "a serialized executable loads and runs; garbage is refused",
        programs::serialization,
    ),
    check("errors", "bad programs and arguments are errors, after which the client works", programs::errors),
    check("threads", "eight threads compile, run and destroy at once", programs::threads),
];

impl Check {
    pub fn run(&self, plugin: &Path) -> Result<()> {
        let api = Api::open(plugin)?;
        match self.body {
            Body::Table(body) => body(api),
            Body::Client(body) => {
                let (client, devices) = Client::create(api)?;
                body(&Bench { api, client, devices })
            }
        }
    }
}

/// The plugin lacks something optional.
#[derive(Debug)]
pub struct Skipped(String);

impl fmt::Display for Skipped {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Skipped {}

/// Makes UNIMPLEMENTED skip the check.
fn optional<T>(outcome: Result<T, Status>) -> Result<T> {
    match outcome {
        Err(status) if status.code == sys::PJRT_Error_Code_UNIMPLEMENTED => {
            Err(Skipped(status.to_string()).into())
        }
        outcome => Ok(outcome?),
    }
}

/// Checks that the plugin refused `what` with a proper error.
fn refused<T>(what: &str, outcome: Result<T, Status>) -> Result<()> {
    let Err(status) = outcome else { bail!("{what} was accepted") };
    let is_proper =
        !status.message.is_empty() && (1..=sys::PJRT_Error_Code_UNAUTHENTICATED).contains(&status.code);
    ensure!(is_proper, "the error for {what} lacks a message or a code: {status}");
    Ok(())
}

/// A client, and a small program to try things on.
struct Bench {
    api: &'static Api,
    client: Client,
    devices: Vec<Device>,
}

/// The length of the small program's vectors: enough for a plugin to share memory rather than copy it.
const COUNT: usize = 4099;

impl Bench {
    fn device(&self) -> &Device {
        &self.devices[0]
    }

    /// A vector on the device, and its values.
    fn vector(&self, seed: u32) -> Result<(Buffer, Vec<f32>)> {
        let values = numbers(COUNT, seed);
        Ok((self.client.upload(self.device(), HostArray::floats(&[COUNT as i64], &values))?, values))
    }

    /// `x * y + x`, with `attributes` on `x`.
    fn program(&self, attributes: &str) -> Result<Loaded, Status> {
        self.client.compile(self.device(), &multiply_add(COUNT, attributes))
    }

    /// Runs what [`program`](Self::program) gave, and checks the result.
    fn try_program(&self, program: &Loaded, seed: u32) -> Result<()> {
        let ((x, x_values), (y, y_values)) = (self.vector(seed)?, self.vector(seed + 1)?);
        program.run(&[&x, &y])?.expect("x * y + x", &multiply_add_values(&x_values, &y_values))
    }

    fn kernels(&self) -> Result<()> {
        self.devices.iter().try_for_each(|device| {
            kernels::ALL.iter().try_for_each(|(_, kernel)| kernel(&self.client, device))
        })
    }
}

/// A vector's values, aligned so that a plugin may share them.
#[repr(C, align(64))]
struct Aligned([f32; COUNT]);

impl Aligned {
    fn new(values: &[f32]) -> Box<Self> {
        Box::new(Self(std::array::from_fn(|index| values[index])))
    }

    fn array(&self) -> HostArray<'_> {
        HostArray::floats(&[COUNT as i64], &self.0)
    }
}
