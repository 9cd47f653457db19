//! The JIT's code for a schedule, as text.

use std::fmt::Write;
use std::slice::from_ref;

use anyhow::Result;
use ferrule_compiler::{Action, Schedule, Step};
use ferrule_cpu_jit::{Isa, machine_code};
use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter};

/// Each kernel and each native loop, as a function of its own.
pub fn listing(isa: Isa, schedule: &Schedule) -> Result<String> {
    let (mut text, mut loops) = (String::new(), Vec::new());
    for (number, kernel) in schedule.kernels.iter().enumerate() {
        writeln!(text, "kernel {number}:")?;
        disassemble(&machine_code(isa, from_ref(kernel), &[])?, &mut text)?;
    }
    Step::walk(&schedule.steps, &mut |step| {
        if let Action::Native(statement, _) = step {
            loops.push(statement);
        }
    });
    for (number, statement) in loops.into_iter().enumerate() {
        writeln!(text, "native loop {number}:")?;
        disassemble(&machine_code(isa, &[], from_ref(statement))?, &mut text)?;
    }
    Ok(text)
}

fn disassemble(code: &[u8], text: &mut String) -> Result<()> {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_space_after_operand_separator(true);
    options.set_branch_leading_zeros(false);
    options.set_uppercase_hex(false);
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    for instruction in Decoder::new(64, code, DecoderOptions::NONE) {
        write!(text, "{:#8x}  ", instruction.ip())?;
        formatter.format(&instruction, text);
        text.push('\n');
    }
    Ok(())
}
