//! The protocol buffers that cross the C API, cut down to the fields in use. The numbers are XLA's.

use std::collections::BTreeMap;

use prost::{Message, Oneof};

use crate::Sharding;

#[derive(Message)]
pub(crate) struct CompileOptions {
    #[prost(bool, tag = "2")]
    pub(crate) parameter_is_tupled_arguments: bool,
    #[prost(message, optional, tag = "3")]
    pub(crate) build_options: Option<BuildOptions>,
    #[prost(bool, tag = "4")]
    pub(crate) portable: bool,
    #[prost(btree_map = "string, message", tag = "7")]
    pub(crate) overrides: BTreeMap<String, Override>,
}

#[derive(Message)]
pub(crate) struct BuildOptions {
    #[prost(int64, tag = "4")]
    pub(crate) num_replicas: i64,
    #[prost(int64, tag = "5")]
    pub(crate) num_partitions: i64,
    #[prost(message, optional, tag = "9")]
    pub(crate) device_assignment: Option<DeviceAssignment>,
    #[prost(bool, repeated, tag = "12")]
    pub(crate) propagate_to_outputs: Vec<bool>,
    #[prost(bool, repeated, tag = "18")]
    pub(crate) propagate_to_parameters: Vec<bool>,
}

#[derive(Message, PartialEq)]
pub(crate) struct Override {
    #[prost(oneof = "OverrideValue", tags = "1, 2, 3, 4")]
    pub(crate) value: Option<OverrideValue>,
}

#[derive(Oneof, PartialEq)]
pub(crate) enum OverrideValue {
    #[prost(string, tag = "1")]
    String(String),
    #[prost(bool, tag = "2")]
    Bool(bool),
    #[prost(int64, tag = "3")]
    Integer(i64),
    #[prost(double, tag = "4")]
    Float(f64),
}

#[derive(Message)]
pub(crate) struct DeviceAssignment {
    #[prost(int32, tag = "1")]
    pub(crate) replica_count: i32,
    #[prost(int32, tag = "2")]
    pub(crate) computation_count: i32,
    /// One for each partition.
    #[prost(message, repeated, tag = "3")]
    pub(crate) computation_devices: Vec<ComputationDevices>,
}

#[derive(Message)]
pub(crate) struct ComputationDevices {
    #[prost(int64, repeated, tag = "1")]
    pub(crate) replica_device_ids: Vec<i64>,
}

#[derive(Message)]
pub(crate) struct OpSharding {
    #[prost(int32, tag = "1")]
    kind: i32,
    #[prost(int64, repeated, tag = "3")]
    tile_dimensions: Vec<i64>,
    #[prost(int64, repeated, tag = "4")]
    tile_devices: Vec<i64>,
    #[prost(bool, tag = "6")]
    replicate_on_last_tile_dimension: bool,
    #[prost(int32, repeated, tag = "8")]
    last_tile_dimensions: Vec<i32>,
}

impl From<&Sharding> for OpSharding {
    fn from(sharding: &Sharding) -> Self {
        const REPLICATED: i32 = 0;
        const TILED: i32 = 3;
        const UNREDUCED: i32 = 6;
        let Sharding::Tiled { tiles, unreduced, partitions } = sharding else { return Self::default() };
        let copies = partitions.len() / (tiles.iter().product::<usize>() * unreduced);
        if copies == partitions.len() {
            return Self::default();
        }
        let groups =
            [(UNREDUCED, *unreduced), (REPLICATED, copies)].into_iter().filter(|(_, size)| *size > 1);
        let sizes = tiles.iter().copied().chain(groups.clone().map(|(_, size)| size));
        Self {
            kind: TILED,
            tile_dimensions: sizes.map(|size| size as i64).collect(),
            tile_devices: partitions.iter().map(|&partition| partition as i64).collect(),
            replicate_on_last_tile_dimension: copies > 1 && *unreduced == 1,
            last_tile_dimensions: groups.filter(|_| *unreduced > 1).map(|(kind, _)| kind).collect(),
        }
    }
}

#[derive(Message)]
pub(crate) struct Shape {
    #[prost(int32, tag = "2")]
    pub(crate) element_type: i32,
    #[prost(int64, repeated, tag = "3")]
    pub(crate) dimensions: Vec<i64>,
    #[prost(message, optional, tag = "5")]
    pub(crate) layout: Option<Layout>,
    #[prost(bool, repeated, tag = "6")]
    pub(crate) is_dynamic_dimension: Vec<bool>,
}

#[derive(Message)]
pub(crate) struct Layout {
    #[prost(int64, repeated, tag = "1")]
    pub(crate) minor_to_major: Vec<i64>,
}

#[derive(Message)]
pub(crate) struct Topology {
    #[prost(string, tag = "2")]
    pub(crate) platform_name: String,
    #[prost(string, tag = "3")]
    pub(crate) platform_version: String,
    /// A `google.protobuf.Any`, whose content is the platform's own.
    #[prost(message, optional, tag = "9")]
    pub(crate) specific: Option<AnyDevices>,
}

#[derive(Message)]
pub(crate) struct AnyDevices {
    #[prost(string, tag = "1")]
    pub(crate) type_url: String,
    #[prost(message, optional, tag = "2")]
    pub(crate) value: Option<Devices>,
}

#[derive(Message)]
pub(crate) struct Devices {
    #[prost(string, repeated, tag = "1")]
    pub(crate) kinds: Vec<String>,
    #[prost(uint32, repeated, tag = "2")]
    pub(crate) process_indices: Vec<u32>,
}
