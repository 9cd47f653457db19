//! The bytes that a loop's kernel moves. A loop counts for each of its steps if their number is known, and else for one.

use ferrule_compiler::kernel::{Form, Statement};

use super::Program;
use super::crew::Crew;
use super::homes::Home;
use super::memory::Memory;
use super::survey::loads;
use crate::Traffic;
use crate::generate::traffic::parts;

pub(super) fn of_loop(program: &Program, memory: Memory, crew: &Crew) -> Traffic {
    let Memory { survey, homes } = memory;
    let (mut reached, mut traffic) = (vec![[0.0; 2]; survey.slots.len()], Traffic::default());
    add(&program.statements, program.tasks.map_or(1, |(count, _)| count) as f64, memory, &mut reached);
    for ((slot, &home), reached) in survey.slots.iter().zip(&homes.of_slots).zip(reached) {
        let size = slot.bytes.len() * if slot.is_private { crew.workers() } else { 1 };
        for bytes in reached.into_iter().filter(|_| home == Home::Global || !slot.is_private) {
            let once = size.min(bytes as usize);
            traffic.pass(once);
            if home == Home::Global && once > 0 {
                traffic.reread(once, bytes / once as f64);
            }
        }
    }
    traffic
}

/// Adds to the bytes that are read of each slot, and to those that are written.
fn add(statements: &[Statement], times: f64, memory: Memory, reached: &mut [[f64; 2]]) {
    for statement in statements {
        match statement {
            Statement::Run(kernel, places) => {
                let (read, written) =
                    (parts(kernel, loads(kernel)), parts(kernel, kernel.all_stores().map(|it| &it.access)));
                for ((&place, read), written) in places.iter().zip(read).zip(written) {
                    let combined = if matches!(kernel.form, Form::Scatter(_)) { written } else { 0 };
                    let totals = &mut reached[memory.survey.slot(place)];
                    totals[0] += times * (read + combined) as f64;
                    totals[1] += times * written as f64;
                }
            }
            Statement::While { condition, body, trip_count, .. } => {
                for inner in [condition, body] {
                    add(inner, times * trip_count.unwrap_or(1) as f64, memory, reached);
                }
            }
            Statement::Case { branches, .. } => {
                branches.iter().for_each(|it| add(it, times, memory, reached))
            }
        }
    }
}
