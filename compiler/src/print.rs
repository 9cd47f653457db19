//! Kernels and schedules as text, for dumps and tests.

use std::fmt::{Display, Formatter, Result};

use crate::kernel::{
    Access, Affine, BlockOffset, Body, Combiner, Fold, Form, Kernel, Node, NodeId, Role, Statement, Store,
    Term,
};
use crate::pairs::Side;
use crate::{Action, Addend, Block, Call, Schedule, Step};

pub(crate) fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

impl Display for NodeId {
    fn fmt(&self, out: &mut Formatter<'_>) -> Result {
        write!(out, "%{}", self.0)
    }
}

impl Display for Affine {
    fn fmt(&self, out: &mut Formatter<'_>) -> Result {
        let terms = self.terms.iter().map(|&(term, coefficient)| {
            let name = match term {
                Term::Axis(axis) => format!("i{axis}"),
                Term::Node(node) => node.to_string(),
            };
            if coefficient == 1 { name } else { format!("{coefficient}*{name}") }
        });
        let constant = (self.constant != 0 || self.terms.is_empty()).then(|| self.constant.to_string());
        out.write_str(&terms.chain(constant).collect::<Vec<_>>().join(" + "))
    }
}

impl Display for Access {
    fn fmt(&self, out: &mut Formatter<'_>) -> Result {
        write!(out, "b{}[{}]", self.buffer, self.index)?;
        self.mask.map_or(Ok(()), |mask| write!(out, " if {mask}"))
    }
}

impl Display for BlockOffset {
    fn fmt(&self, out: &mut Formatter<'_>) -> Result {
        write!(out, "@{}+{}", self.block, self.byte_offset)
    }
}

fn body(out: &mut Formatter<'_>, body: &Body, indent: &str) -> Result {
    for (at, (node, &ty)) in body.nodes.iter().zip(&body.types).enumerate() {
        let name = match node {
            Node::Constant(bits) if ty.is_float() => format!("{:?}", ty.float(*bits)),
            Node::Constant(bits) => ty.signed(*bits).to_string(),
            Node::Index(index) => index.to_string(),
            Node::Load(access) => access.to_string(),
            Node::Parameter(position) => format!("parameter {position}"),
            Node::Unary(op, a) => format!("{op:?} {a}"),
            Node::Binary(op, a, b) => format!("{op:?} {a}, {b}"),
            Node::Compare(op, a, b) => format!("{op:?} {a}, {b}"),
            Node::Fma(..) => format!("Fma {}", list(node.operands())),
            Node::Select(..) => format!("Select {}", list(node.operands())),
            Node::SlowPath { function, operands, when, otherwise } => {
                format!("{function:?} {} if {when} else {otherwise}", list(operands))
            }
        };
        writeln!(out, "{indent}%{at}: {ty:?} = {name}")?;
    }
    Ok(())
}

fn stores(out: &mut Formatter<'_>, stores: &[Store], verb: &str) -> Result {
    stores.iter().try_for_each(|store| writeln!(out, "  {verb} {} <- {}", store.access, store.value))
}

fn combiner(out: &mut Formatter<'_>, combiner: &Combiner) -> Result {
    body(out, &combiner.body, "    ")?;
    writeln!(out, "    yield {}", list(&combiner.results))
}

fn fold(out: &mut Formatter<'_>, fold: &Fold, verb: &str) -> Result {
    let order = if fold.regroup { "" } else { ", in order" };
    writeln!(out, "  {verb} {} from {}{order}", list(&fold.elements), list(&fold.initial))?;
    combiner(out, &fold.combiner)
}

impl Display for Kernel {
    fn fmt(&self, out: &mut Formatter<'_>) -> Result {
        let axes = self
            .axes
            .iter()
            .map(|axis| format!("{}{}", if axis.role == Role::Combined { "~" } else { "" }, axis.extent));
        let buffers = self.buffers.iter().map(|buffer| format!("{:?} x {}", buffer.storage, buffer.length));
        writeln!(out, "grid [{}], buffers [{}]", list(axes), list(buffers))?;
        body(out, &self.body, "  ")?;
        stores(out, &self.stores, if matches!(self.form, Form::Scatter(_)) { "combine" } else { "store" })?;
        match &self.form {
            Form::Map => Ok(()),
            Form::Reduce { fold: reduction, finish } => {
                fold(out, reduction, "reduce").and_then(|()| stores(out, finish, "finish"))
            }
            Form::Rows(rows) => {
                if let Some(columns) = &rows.columns {
                    fold(out, &columns.fold, "reduce columns")?;
                    stores(out, &columns.finish, "finish columns")?;
                }
                rows.folds.iter().try_for_each(|each| fold(out, each, "reduce rows"))?;
                stores(out, &rows.finish, "finish")
            }
            Form::Scan(scan) => fold(out, scan, "scan"),
            Form::Scatter(scatter) => combiner(out, scatter),
        }
    }
}

impl Display for Call {
    fn fmt(&self, out: &mut Formatter<'_>) -> Result {
        match self {
            Self::Product(product) => {
                let dimensions = product
                    .dimensions()
                    .map(|along| format!("{}:{}/{}/{}", along.extent, along.lhs, along.rhs, along.result));
                let addend = product.addend.map_or("", |addend| match addend {
                    Addend::Row => " plus a bias",
                    Addend::Whole => " plus an array",
                });
                write!(out, "product of {}", product.operand_element)?;
                if product.rhs_element != product.operand_element {
                    write!(out, " and {}", product.rhs_element)?;
                }
                write!(out, " [{}]{addend}", list(dimensions))?;
                if crate::classify::is_narrow_float(product.result_element) {
                    write!(out, " rounded to {}", product.result_element)?;
                }
                Ok(())
            }
            Self::Pairs(pairs) => {
                let [batch, own, walked] =
                    [Side::Batch, Side::Own, Side::Walked].map(|side| pairs.extent(side));
                let counts = [pairs.scores.len(), pairs.totals.len(), pairs.mixtures.len()];
                write!(out, "pairs {batch} x {own} x {walked} [scores, totals, mixtures: {}]", list(counts))?;
                let features = [(pairs.is_running, " running"), (pairs.skip.is_some(), " masked")];
                features.iter().filter(|feature| feature.0).try_for_each(|feature| out.write_str(feature.1))
            }
            Self::Argsort { rows, length, keep, keys } => {
                write!(out, "argsort {keep} of {rows} x {length} by {}", list(keys))
            }
            Self::Op { kind, operands, results } => {
                match kind {
                    ferrule_stablehlo::OpKind::CustomCall(call) => write!(out, "{:?}", call.target)?,
                    _ => out.write_str(kind.name())?,
                }
                write!(out, " ({}) -> ({})", list(operands), list(results))
            }
        }
    }
}

fn statements(out: &mut Formatter<'_>, all: &[Statement], depth: usize) -> Result {
    let indent = "  ".repeat(depth);
    for statement in all {
        match statement {
            Statement::Run(kernel, places) => {
                let text = kernel.to_string();
                writeln!(
                    out,
                    "{indent}run {} with {}",
                    list(places),
                    text.trim_end().replace('\n', &format!("\n{indent}"))
                )?;
            }
            Statement::While { condition, predicate, body, .. } => {
                writeln!(out, "{indent}native loop")?;
                statements(out, condition, depth + 1)?;
                writeln!(out, "{indent}while {predicate}")?;
                statements(out, body, depth + 1)?;
            }
            Statement::Case { selector, branches } => {
                for (at, branch) in branches.iter().enumerate() {
                    writeln!(out, "{indent}native case {selector} is {at}")?;
                    statements(out, branch, depth + 1)?;
                }
            }
        }
    }
    Ok(())
}

fn steps(out: &mut Formatter<'_>, all: &[Step], depth: usize) -> Result {
    let indent = "  ".repeat(depth);
    for (position, step) in all.iter().enumerate() {
        let after = list(step.after.iter().rev().map(|&distance| position - distance as usize));
        let head = format!("{indent}{position}{}{after}: ", if after.is_empty() { "" } else { " after " });
        match &step.action {
            Action::Kernel { kernel, places, .. } => {
                writeln!(out, "{head}kernel {kernel} on {}", list(places))?
            }
            Action::Call { call, operands, results, .. } => {
                writeln!(
                    out,
                    "{head}{call} on {}",
                    list(operands.iter().chain(results).map(|span| span.place))
                )?;
            }
            Action::While { condition, predicate, body, .. } => {
                writeln!(out, "{head}loop")?;
                steps(out, condition, depth + 1)?;
                writeln!(out, "{indent}while {predicate}")?;
                steps(out, body, depth + 1)?;
            }
            Action::Case { selector, branches } => {
                for (at, branch) in branches.iter().enumerate() {
                    writeln!(out, "{head}case {selector} is {at}")?;
                    steps(out, branch, depth + 1)?;
                }
            }
            Action::Parallel { count, counter, body } => {
                writeln!(out, "{head}{count} parallel tasks, numbered in {counter}")?;
                steps(out, body, depth + 1)?;
            }
            Action::Native(statement, _) => {
                writeln!(out, "{}", head.trim_end())?;
                statements(out, std::slice::from_ref(statement), depth)?;
            }
        }
    }
    Ok(())
}

impl Display for Schedule {
    fn fmt(&self, out: &mut Formatter<'_>) -> Result {
        for (at, block) in self.blocks.iter().enumerate() {
            match block {
                Block::Parameter(position) => writeln!(out, "@{at} = parameter {position}"),
                Block::Donated(position) => writeln!(out, "@{at} = donated parameter {position}"),
                Block::Constants { byte_size, .. } => writeln!(out, "@{at} = {byte_size} bytes of constants"),
                Block::Fresh(byte_size) => writeln!(out, "@{at} = {byte_size} bytes"),
                Block::Private(byte_size) => writeln!(out, "@{at} = {byte_size} bytes for each task"),
            }?;
        }
        steps(out, &self.steps, 0)?;
        writeln!(out, "return {}", list(self.results.iter().map(|block| format!("@{block}"))))?;
        self.kernels.iter().enumerate().try_for_each(|(at, kernel)| write!(out, "\nkernel {at}: {kernel}"))
    }
}
