//! The compiler and its verifiers, on any text that the reader accepts.

#![no_main]

use ferrule_gpu::{Dialect, offline};
use ferrule_stablehlo::ErrorKind;
use ferrule_threads::Threads;

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let Ok(module) = ferrule_stablehlo::read(text) else { return };
    if let Err(error) =
        ferrule_compiler::compile(&module, offline::target(Dialect::Cuda), &Threads::new(1), true, &mut |_, _| {})
    {
        assert!(error.kind != ErrorKind::Internal, "{error}");
    }
});
