//! The tests that all GPU plugins share.

#[path = "../../gpu/tests/on_device/mod.rs"]
mod shared;

type Tested = ferrule_rocm::Rocm;
