//! The generator's layouts of tiles, against the vendors' tables that the stand-in's instructions follow.

#![allow(clippy::undocumented_unsafe_blocks)] // These are C calls throughout, on memory that the stand-in checks.

use std::{env, ptr, slice};

use ferrule_simulator::device::*;
use ferrule_simulator::driver::*;
use ferrule_simulator::stream::*;
use ferrule_simulator::{image, last_failure};

macro_rules! preludes {
    ($($name:literal),*) => { concat!($(include_str!(concat!("../../../backends/gpu/src/generate/prelude/", $name))),*) };
}

/// Gives `(a bᵀ + a b + aᵀ bᵀ) b`, with the largest of its row added to each element. No two factors are alike.
const KERNEL: &str = "extern \"C\" __global__ void __launch_bounds__(64) kernel(char* p0) {
    ARENA(1536);
    u16 *a = (u16*)arena, *b = a + 16 * 24;
    for (u32 at = THREAD; at < 64; at += MATRIX_LANES) copy_16(a + at / 2 * 24 + at % 2 * 8, p0 + at * 16, true);
    copy_commit();
    WAIT;
    SHARED_BARRIER;
    f32 first[MATRIX_SUMS] = {}, second[MATRIX_SUMS] = {}, most[MATRIX_ROWS] = {};
    matrix_multiply_TYPE(first, matrix_load_left(a, 24), matrix_load_right(b, 24));
    matrix_multiply_TYPE(first, matrix_load_left(a, 24), matrix_load_right_transposed(b, 24));
    matrix_multiply_TYPE(first, matrix_load_left_transposed(a, 24), matrix_load_right(b, 24));
    matrix_multiply_TYPE(second, matrix_from_sums_TYPE(first), matrix_load_right_transposed(b, 24));
    for (u32 at = 0; at < MATRIX_SUMS; at++) most[MATRIX_SLOT(at)] = fmaxf(most[MATRIX_SLOT(at)], second[at]);
    for (u32 slot = 0; slot < MATRIX_ROWS; slot++) MATRIX_ACROSS_ROW(most[slot], fmaxf)
    for (u32 at = 0; at < MATRIX_SUMS; at++)
        ((f32*)p0)[256 + MATRIX_ROW(at) * 16 + MATRIX_COLUMN(at)] = second[at] + most[MATRIX_SLOT(at)];
}";

fn check(status: u32) -> Result<(), String> {
    if status == 0 { Ok(()) } else { Err(last_failure()) }
}

fn made(make: impl FnOnce(*mut usize) -> u32) -> usize {
    let mut handle = 0;
    check(make(&mut handle)).unwrap();
    handle
}

/// From -2 to 2, so that the first sums are exact in 8 bits.
fn element(matrix: usize, row: usize, column: usize) -> i32 {
    ((matrix * 256 + row * 16 + column).pow(3) % 1009 % 5) as i32 - 2
}

fn expected() -> Vec<f32> {
    let (a, b) = (|i, j| element(0, i, j), |i, j| element(1, i, j));
    let first = |i, j| (0..16).map(|k| a(i, k) * (b(j, k) + b(k, j)) + a(k, i) * b(j, k)).sum::<i32>();
    let second = |i, j| (0..16).map(|k| first(i, k) * b(k, j)).sum::<i32>();
    let most = |i| (0..16).map(|j| second(i, j)).fold(0, i32::max);
    (0..256).map(|at| (second(at / 16, at % 16) + most(at / 16)) as f32).collect()
}

fn run(chip: (&str, &str, u32), ty: &str, wait: &str, shared_bytes: u32) -> Result<Vec<f32>, String> {
    let (architecture, unit, lanes) = chip;
    let source = [
        preludes!("cuda.h"),
        &format!("#define shuffle_u32 __shfl\n#define MATRIX_{unit}\n"),
        preludes!("common.h", "arena.h", "matrix.h"),
        if unit == "MMA" { preludes!("matrix_mma.h") } else { preludes!("matrix_rows.h") },
        &KERNEL.replace("TYPE", ty).replace("WAIT", wait),
    ];
    let bits = |value: i32| {
        let magnitudes: [u16; 3] = [0, if ty == "f16" { 0x3c00 } else { 0x3f80 }, 0x4000];
        magnitudes[value.unsigned_abs() as usize] | u16::from(value < 0) << 15
    };
    let factors: Vec<_> = (0..512).map(|at| bits(element(at / 256, at / 16 % 16, at % 16))).collect();
    unsafe {
        env::set_var("FERRULE_SIMULATOR_ARCHITECTURE", architecture);
        let (stream, image) = (made(|it| cuStreamCreate(it, 1)), image(architecture, &source.concat()));
        let (array, host) = (made(|it| cuMemAlloc_v2(it, 2048)), made(|it| cuMemHostAlloc(it, 1024, 0)));
        let module = made(|it| cuModuleLoadData(it, image.as_ptr()));
        let function = made(|it| cuModuleGetFunction(it, module, c"kernel".as_ptr()));
        ptr::copy(factors.as_ptr(), host as *mut u16, 512);
        check(cuMemcpyHtoDAsync_v2(array, host, 1024, stream))?;
        let parameters = [&raw const array];
        check(cuLaunchKernel(
            function,
            1,
            1,
            1,
            lanes,
            1,
            1,
            shared_bytes,
            stream,
            parameters.as_ptr(),
            ptr::null(),
        ))?;
        check(cuMemcpyDtoHAsync_v2(host, array + 1024, 1024, stream))?;
        check(cuStreamSynchronize(stream))?;
        Ok(slice::from_raw_parts(host as *const f32, 256).to_vec())
    }
}

/// It is one test, since the architecture is a setting of the process.
#[test]
fn each_unit_multiplies_tiles_and_misuse_shows() {
    unsafe {
        check(cuInit(0)).unwrap();
        check(cuCtxPushCurrent_v2(made(|context| cuDevicePrimaryCtxRetain(context, 0)))).unwrap();
    }
    let chips = [
        ("sm_90", "MMA", 32),
        ("gfx942", "MFMA", 64),
        ("gfx90a", "FLUSHING_MFMA", 64),
        ("gfx1100", "WMMA", 32),
        ("sm_75", "PORTABLE", 16),
    ];
    for (chip, ty) in chips.iter().flat_map(|&chip| [(chip, "bf16"), (chip, "f16")]) {
        assert_eq!(run(chip, ty, "copy_wait(0)", 1536), Ok(expected()), "{chip:?} with {ty}");
    }
    assert!(run(chips[0], "bf16", "copy_wait(1)", 1536).unwrap().iter().all(|sum| sum.is_nan()));
    for shared_bytes in [1520, 49 << 10] {
        assert!(
            run(chips[0], "bf16", "copy_wait(0)", shared_bytes)
                .unwrap_err()
                .contains("dynamic shared memory")
        );
    }
}
