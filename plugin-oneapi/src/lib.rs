//! Ferrule's PJRT plugin for Intel GPUs, through OpenCL.

mod api;
mod compile;
mod devices;
mod driver;

pub use driver::OneApi;

ferrule_pjrt::export_plugin!(ferrule_gpu::Gpu<OneApi>);
