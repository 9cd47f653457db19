//! Functions, control flow, and the graph of calls.

use super::sharding::check_sharding;
use super::{Check, DimensionSet, Types, blame_function, require};
use crate::limits::{check_nesting, check_type};
use crate::syntax::list_types;
use crate::*;

/// Checks what callers see of a function.
pub(super) fn signature(module: &Module, function: &Function) -> Result<()> {
    let body = &function.body;
    for (values, ports) in
        [(&body.parameters, &function.parameter_ports), (&body.results, &function.result_ports)]
    {
        require!(values.len() == ports.len(), "each parameter and each result needs one port");
        for (value, port) in values.iter().zip(ports) {
            require!(value.index() < function.types.len(), "value {} has no type", value.0);
            check_type(function.ty(*value))?;
            port.sharding
                .iter()
                .try_for_each(|sharding| check_sharding(module, sharding, function.ty(*value)))?;
            if let Donation::Result(result) = port.donation {
                require!(
                    result < body.results.len(),
                    "a parameter is donated to result {result}, which is missing"
                );
            }
        }
    }
    require!(
        function.result_ports.iter().all(|port| port.donation == Donation::None),
        "a result cannot be donated"
    );
    Ok(())
}

/// How large a function is by itself, and what it calls.
#[derive(Default)]
pub(super) struct Summary<'a> {
    size: Size,
    /// Each callee, with the op that names it and the depth of that op.
    calls: Vec<(FunctionId, &'a Op, usize)>,
}

#[derive(Clone, Copy, Default)]
struct Size {
    ops: usize,
    depth: usize,
}

impl<'a> Summary<'a> {
    pub fn add(&mut self, op: &'a Op, depth: usize) {
        let in_regions: usize =
            op.regions.iter().map(|region| 1 + region.parameters.len() + region.results.len()).sum();
        self.size.ops += 1 + (op.operands.len() + op.results.len() + in_regions) / 8;
        self.size.depth = self.size.depth.max(depth + usize::from(!op.regions.is_empty()));
        let callees = match &op.kind {
            OpKind::Call(callee) | OpKind::Composite { decomposition: callee, .. } => {
                std::slice::from_ref(callee)
            }
            OpKind::CustomCall(call) => &call.called_computations,
            _ => return,
        };
        self.calls.extend(callees.iter().map(|&callee| (callee, op, depth)));
    }
}

/// Refuses recursion, and any function that would be too large or too deep with its calls inlined.
pub(super) fn check_graph(module: &Module, summaries: &[Summary]) -> Result<()> {
    let mut inlined: Vec<Option<Size>> = vec![None; summaries.len()];
    let mut started = vec![false; summaries.len()];
    // The functions on the current path, each with the number of its calls that are counted and its size so far.
    let mut path = Vec::new();
    for root in 0..summaries.len() {
        if !std::mem::replace(&mut started[root], true) {
            path.push((root, 0, summaries[root].size));
        }
        while let Some((caller, counted, size)) = path.last_mut() {
            let function = &module.functions[*caller];
            let Some(&(FunctionId(callee), op, depth)) = summaries[*caller].calls.get(*counted) else {
                if size.ops > MAX_INLINED_OPS {
                    let message =
                        format!("it has more than {MAX_INLINED_OPS} ops once its calls are inlined");
                    return Err(blame_function(function, Error::too_large(message)));
                }
                inlined[*caller] = Some(*size);
                path.pop();
                continue;
            };
            let callee = callee as usize;
            if let Some(inner) = inlined[callee] {
                *size = Size {
                    ops: size.ops.saturating_add(inner.ops),
                    depth: size.depth.max(depth + 1 + inner.depth),
                };
                *counted += 1;
                check_nesting(size.depth).map_err(|error| module.blame(function, op, error))?;
            } else if std::mem::replace(&mut started[callee], true) {
                let message =
                    format!("@{} calls itself; recursion is not supported", module.functions[callee].name);
                return Err(module.blame(function, op, Error::unsupported(message)));
            } else {
                path.push((callee, 0, summaries[callee].size));
            }
        }
    }
    Ok(())
}

impl<'a> Check<'a> {
    pub(super) fn while_loop(&self) -> Result<()> {
        let state = self.operand_types();
        self.region_is(0, "condition", &state, &[&Type::scalar(ElementType::Bool)])?;
        self.region_is(1, "body", &state, &state)?;
        self.results_are(&state)
    }

    pub(super) fn case(&self) -> Result<()> {
        let [index] = self.operands()?;
        require!(*index == Type::scalar(ElementType::I32), "the index must be a tensor<i32>");
        let results = self.types(&self.op.results);
        (0..self.op.regions.len()).try_for_each(|position| self.region_is(position, "branch", &[], &results))
    }

    fn callee(&self, id: FunctionId) -> Result<&'a Function> {
        self.module
            .functions
            .get(id.0 as usize)
            .ok_or_else(|| Error::invalid(format!("there is no function {}", id.0)))
    }

    pub(super) fn call(&self, callee: FunctionId) -> Result<()> {
        let callee = self.callee(callee)?;
        let types = |values: &[ValueId]| values.iter().map(|&value| callee.ty(value)).collect::<Types>();
        let parameters = types(&callee.body.parameters);
        require!(self.operand_types() == parameters, "@{} takes ({})", callee.name, list_types(&parameters));
        self.results_are(&types(&callee.body.results))
    }

    pub(super) fn custom_call(&self, call: &CustomCall) -> Result<()> {
        let (operands, results) = (self.operand_types(), self.types(&self.op.results));
        call.called_computations.iter().try_for_each(|&id| self.callee(id).map(drop))?;
        for (name, layouts, types) in [
            ("`operand_layouts`", &call.operand_layouts, &operands),
            ("`result_layouts`", &call.result_layouts, &results),
        ] {
            require!(
                layouts.is_empty() || layouts.len() == types.len(),
                "{name} must have {} entries",
                types.len()
            );
            for (layout, ty) in layouts.iter().zip(types) {
                require!(layout.len() == ty.rank(), "{name}: {layout:?} is not a layout of {ty}");
                DimensionSet::new(name, &[layout], ty.rank())?;
            }
        }
        let (mut aliased_results, mut aliased_operands) =
            (vec![false; results.len()], vec![false; operands.len()]);
        for &(result, operand) in &call.aliases {
            require!(
                result < results.len() && operands.get(operand) == Some(&results[result]),
                "result {result} cannot alias operand {operand}, which must have its type"
            );
            require!(
                !aliased_results[result] && !aliased_operands[operand],
                "a result or an operand has two aliases"
            );
            (aliased_results[result], aliased_operands[operand]) = (true, true);
        }
        Ok(())
    }
}
