//! Seeded random programs give the evaluator's results under each instruction set.

use std::ops::Range;

use ferrule_cpu::Cpu;
use ferrule_cpu_jit::Isa;
use ferrule_testing::{Program, run_on};

fn check(seeds: Range<u64>, scale: usize, thread_count: usize) {
    let isas = [Isa::Portable, Isa::Avx2, Isa::Avx512].into_iter().filter(|isa| isa.is_available());
    let back_ends: Vec<_> = isas.map(|isa| (isa, Cpu::new(isa, thread_count, 1).unwrap())).collect();
    for seed in seeds {
        let program = Program::generate(seed, scale);
        for (isa, cpu) in &back_ends {
            if let Err(failure) = program.check(|module, inputs| run_on(cpu, module, inputs)) {
                panic!("under {isa:?}, {failure}");
            }
        }
    }
}

#[test]
fn empty_and_tiny_arrays() {
    check(0..400, 8, 1);
}

#[test]
fn vector_tails() {
    check(1000..1300, 300, 1);
}

#[test]
fn tiles_and_library_calls() {
    check(2000..2040, 10_000, 2);
}

#[test]
fn many_threads() {
    check(3000..3006, 200_000, 7);
}
