//! Writes a module as StableHLO's text, which both [`read`](crate::read) and MLIR take back.
//!
//! Values are numbered in the order of their definitions, so equal programs give equal text.

mod attributes;
mod ops;

use std::fmt::{self, Display, Formatter};

use attributes::{Quoted, Symbol, joined, sharding};

use crate::*;

/// Writes StableHLO's text form. The alternate form, `{:#}`, adds the source line and the name of each op.
impl Display for Module {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match &self.name[..] {
            "" => writeln!(out, "module {{")?,
            name => writeln!(out, "module {} {{", Symbol(name))?,
        }
        for mesh in &self.meshes {
            writeln!(out, "  sdy.mesh {} = {}", Symbol(&mesh.name), attributes::mesh(mesh))?;
        }
        for function in &self.functions {
            let mut numbers = Numbers { of_value: vec![u32::MAX; function.types.len()], count: 0 };
            numbers.region(&function.body);
            let printer =
                Printer { module: self, function, numbers: numbers.of_value, locations: out.alternate() };
            printer.function(out)?;
        }
        writeln!(out, "}}")
    }
}

struct Numbers {
    of_value: Vec<u32>,
    count: u32,
}

impl Numbers {
    fn define(&mut self, values: &[ValueId]) {
        for value in values {
            self.of_value[value.index()] = self.count;
            self.count += 1;
        }
    }

    fn region(&mut self, region: &Region) {
        self.define(&region.parameters);
        for op in &region.ops {
            self.define(&op.results);
            op.regions.iter().for_each(|inner| self.region(inner));
            // A loop names its state once for both regions.
            if let (OpKind::While, [condition, body]) = (&op.kind, &op.regions[..]) {
                for (first, second) in condition.parameters.iter().zip(&body.parameters) {
                    self.of_value[second.index()] = self.of_value[first.index()];
                }
            }
        }
    }
}

struct Printer<'a> {
    module: &'a Module,
    function: &'a Function,
    numbers: Vec<u32>,
    locations: bool,
}

impl Printer<'_> {
    fn function(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let Function { name, body, parameter_ports, result_ports, .. } = self.function;
        let visibility = if std::ptr::eq(self.function, self.module.main()) { "public" } else { "private" };
        let parameters = joined(body.parameters.iter().zip(parameter_ports), |out, (&value, port)| {
            write!(out, "{}: {}{}", self.value(value), self.function.ty(value), self.port(port))
        });
        let results = joined(body.results.iter().zip(result_ports), |out, (&value, port)| {
            write!(out, "{}{}", self.function.ty(value), self.port(port))
        });
        writeln!(out, "  func.func {visibility} {}({parameters}) -> ({results}) {{", Symbol(name))?;
        self.block(out, body, "return", 1)?;
        writeln!(out)
    }

    fn port(&self, port: &Port) -> String {
        let mut entries = Vec::new();
        match port.donation {
            Donation::None => {}
            Donation::Any => entries.push("jax.buffer_donor = true".to_owned()),
            Donation::Result(result) => entries.push(format!("tf.aliasing_output = {result} : i32")),
        }
        for (name, text) in [("layout_mode", &port.layout_mode), ("memory_kind", &port.memory_kind)] {
            entries.extend(text.iter().map(|text| format!("mhlo.{name} = {}", Quoted(text.as_bytes()))));
        }
        if let Some(given) = &port.sharding {
            entries.push(format!("sdy.sharding = #sdy.sharding{}", sharding(self.module, given)));
        }
        if entries.is_empty() { String::new() } else { format!(" {{{}}}", entries.join(", ")) }
    }

    /// A region's ops, and the closing brace, which is `depth` levels deep.
    fn block(&self, out: &mut Formatter<'_>, region: &Region, terminator: &str, depth: usize) -> fmt::Result {
        for op in &region.ops {
            indent(out, depth + 1)?;
            self.op(out, op, depth + 1)?;
            if let Some(id) = op.location.filter(|_| self.locations) {
                attributes::location(out, &self.module.locations[id.0 as usize])?;
            }
            writeln!(out)?;
        }
        indent(out, depth + 1)?;
        match &region.results[..] {
            [] => writeln!(out, "{terminator}")?,
            results => writeln!(out, "{terminator} {} : {}", self.values(results), self.types(results))?,
        }
        indent(out, depth)?;
        out.write_str("}")
    }

    fn value(&self, value: ValueId) -> impl Display {
        let number = self.numbers[value.index()];
        fmt::from_fn(move |out| write!(out, "%{number}"))
    }

    fn values(&self, values: &[ValueId]) -> impl Display {
        joined(values, |out, &value| self.value(value).fmt(out))
    }

    fn types(&self, values: &[ValueId]) -> impl Display {
        joined(values, |out, &value| self.function.ty(value).fmt(out))
    }

    fn parameters(&self, region: &Region) -> impl Display {
        joined(&region.parameters, |out, &value| {
            write!(out, "{}: {}", self.value(value), self.function.ty(value))
        })
    }
}

fn indent(out: &mut Formatter<'_>, depth: usize) -> fmt::Result {
    (0..depth).try_for_each(|_| out.write_str("  "))
}
