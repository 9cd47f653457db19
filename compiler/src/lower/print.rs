//! The lowered stage as text. A value is named by its number and the op that gives it.

use std::fmt::{Display, Formatter, Result};

use ferrule_stablehlo::ValueId;

use super::{Body, Lowered, Work};
use crate::print::list;

impl Lowered<'_, '_> {
    fn values(&self, values: impl IntoIterator<Item = ValueId>) -> String {
        list(values.into_iter().map(|value| format!("v{}", value.index())))
    }

    /// `otherwise` names a value that no op gives.
    fn definitions(&self, values: impl IntoIterator<Item = ValueId>, otherwise: &str) -> String {
        list(values.into_iter().map(|value| {
            let op = self.facts.definition(value).map_or(otherwise, |op| op.kind.name());
            format!("v{}: {} {}", value.index(), op.trim_start_matches("stablehlo."), self.facts.ty(value))
        }))
    }

    fn print(&self, out: &mut Formatter<'_>, body: &Body, depth: usize) -> Result {
        let indent = "  ".repeat(depth);
        writeln!(out, "{indent}take {}", self.definitions(body.parameters.iter().copied(), "parameter"))?;
        for work in &body.work {
            match work {
                Work::Kernel { kernel: None, .. } => {}
                Work::Kernel { kernel: Some(kernel), values, updates, .. } => {
                    let [read, written] = [false, true].map(|wanted| {
                        let is_wanted = move |&at: &usize| self.kernels.list[*kernel].writes(at) == wanted;
                        (0..values.len()).filter(is_wanted).map(|at| values[at])
                    });
                    write!(
                        out,
                        "{indent}{} = kernel {kernel} of {}",
                        self.definitions(written, "partials"),
                        self.values(read)
                    )?;
                    updates.iter().try_for_each(|(old, _)| write!(out, ", updating v{}", old.index()))?;
                    writeln!(out)?;
                }
                Work::Call { call, operands, results, .. } => {
                    let operands = self.values(operands.iter().map(|&(operand, _)| operand));
                    writeln!(
                        out,
                        "{indent}{} = {call} of {operands}",
                        self.definitions(results.iter().copied(), "result")
                    )?;
                }
                Work::While(control) | Work::Case(control) => {
                    let [results, operands] =
                        [&control.results, &control.operands].map(|all| all.iter().copied());
                    writeln!(
                        out,
                        "{indent}{} of {}",
                        self.definitions(results, "result"),
                        self.values(operands)
                    )?;
                    control.bodies.iter().try_for_each(|inner| self.print(out, inner, depth + 1))?;
                }
            }
        }
        writeln!(out, "{indent}give {}", self.values(body.results.iter().copied()))
    }
}

impl Display for Lowered<'_, '_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> Result {
        self.print(out, &self.body, 0)?;
        self.kernels
            .list
            .iter()
            .enumerate()
            .try_for_each(|(at, kernel)| write!(out, "\nkernel {at}: {kernel}"))
    }
}
