//! Emits a list of statements as one function, with its kernels inlined.

use ferrule_compiler::kernel::{Scalar, Statement};

use super::lower::{Buffers, lower, place_address};
use super::x86::{Address, Bound, Emitter, Format, Register, Site, Test};

/// The number of steps that the register allocator should expect of a loop.
const TRIPS: usize = 16;

/// `blocks` is an array of pointers, and `cancelled` points to a byte.
pub fn emit(out: &mut Emitter, statements: &[Statement], blocks: Register, cancelled: Register) {
    let is_zero = |value| Test::Equal(value, Bound::Constant(0));
    for statement in statements {
        match statement {
            Statement::Run(kernel, places) => {
                lower(out, kernel, Buffers::Placed(blocks, places), None);
            }
            Statement::While { condition, predicate, body } => {
                let (exit, region) = (out.label(), out.begin_loop(TRIPS));
                emit(out, condition, blocks, cancelled);
                let address = place_address(out, blocks, *predicate);
                let goes_on = out.byte(address);
                out.jump_if(is_zero(goes_on), exit);
                emit(out, body, blocks, cancelled);
                let flag = out.byte(Address::new(cancelled, 0));
                out.repeat_while(is_zero(flag), region);
                out.abandon();
                out.bind(exit);
            }
            Statement::Case { selector, branches } => {
                let site = Site::whole(Format::scalar(Scalar::I32), place_address(out, blocks, *selector));
                let chosen = out.freshly(|out| {
                    let chosen = out.load(&site);
                    out.scalar_to_general(Scalar::I32, chosen)
                });
                let whole = out.begin_unless(&[]);
                let (end, labels) = (out.label(), branches.iter().map(|_| out.label()).collect::<Vec<_>>());
                for (number, &label) in (0..).zip(&labels).take(branches.len().saturating_sub(1)) {
                    out.jump_if(Test::Equal(chosen, Bound::Constant(number)), label);
                }
                // The last branch comes first, so that every other selector falls into it.
                for (branch, label) in branches.iter().zip(labels).rev() {
                    out.bind(label);
                    let region = out.begin_unless(&[]);
                    emit(out, branch, blocks, cancelled);
                    out.end_unless(region);
                    out.jump(end);
                }
                out.bind(end);
                out.end_unless(whole);
            }
        }
    }
}
