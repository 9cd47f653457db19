//! Rewrites a module into one function of the few ops that fusion knows.
//!
//! Calls are inlined, constants folded, equal ops merged, invariant work lifted out of loops, and the ops
//! in [`crate::expand`] replaced. Afterwards no op but a constant has an empty result, elementwise ops have
//! operands of one shape, and reducers hold only elementwise ops.

mod branches;
mod build;
mod crop;
pub(crate) mod expand;
mod floored;
mod graph;
mod in_place;
mod loops;
mod masked_stores;
mod negative_zeros;
mod packed;
mod prune;
mod rules;
mod unchanged;

use ferrule_stablehlo::{
    Error, Function, FunctionId, LocationId, Module, Op, OpKind, Region, Result, Type, ValueId, Values,
};

pub(crate) use graph::{Graph, Scope};
use loops::CountedLoop;
pub(crate) use prune::{each_use, prune, prune_locally};

use crate::Target;
use crate::counter::Counter;
use crate::effects::contains_effect;

pub(crate) fn simplify(module: &Module, target: &dyn Target) -> Result<Function> {
    let main = module.main();
    let mut graph = Graph::new(target, Vec::new());
    let mut body = Inliner::new(module, main).main(&mut graph)?;
    negative_zeros::remove_zero_sums(&mut graph, &mut body)?;
    let types = graph.into_types();
    prune(&mut body, types.len());
    let (parameter_ports, result_ports) = (main.parameter_ports.clone(), main.result_ports.clone());
    Ok(Function { name: main.name.clone(), types, body, parameter_ports, result_ports })
}

/// Copies one call of a function into a graph.
struct Inliner<'a> {
    module: &'a Module,
    function: &'a Function,
    /// The graph's value for each of the function's.
    values: Vec<ValueId>,
    /// Where the function was called.
    call_site: Option<LocationId>,
}

impl<'a> Inliner<'a> {
    fn new(module: &'a Module, function: &'a Function) -> Self {
        Self { module, function, values: vec![ValueId(u32::MAX); function.types.len()], call_site: None }
    }

    fn types(&self, values: &[ValueId]) -> Vec<Type> {
        values.iter().map(|&value| self.function.ty(value).clone()).collect()
    }

    /// Adds a region's ops to the graph's current region.
    fn inline(&mut self, graph: &mut Graph, region: &Region, arguments: &[ValueId]) -> Result<Vec<ValueId>> {
        self.bind(graph, &region.parameters, arguments);
        for op in &region.ops {
            let operands: Values = op.operands.iter().map(|operand| self.values[operand.index()]).collect();
            graph.location = self.module.nearest_to_user(op.location, self.call_site).or(graph.location);
            let results = self.op(graph, op, &operands)?;
            self.bind(graph, &op.results, &results);
        }
        Ok(region.results.iter().map(|result| self.values[result.index()]).collect())
    }

    fn bind(&mut self, graph: &mut Graph, names: &[ValueId], values: &[ValueId]) {
        for (&name, &value) in names.iter().zip(values) {
            let ty = self.function.ty(name);
            debug_assert_eq!(ty, graph.ty(value));
            self.values[name.index()] = if ty.byte_size() == 0 { graph.zeros(ty.clone()) } else { value };
        }
    }

    fn region(&mut self, graph: &mut Graph, scope: Scope, region: &Region) -> Result<Region> {
        let types = self.types(&region.parameters);
        let mut copy =
            graph.region(scope, &types, |graph, parameters| self.inline(graph, region, parameters))?;
        if scope == Scope::Scalar {
            prune_locally(&mut copy);
        }
        Ok(copy)
    }

    /// The function's body, which takes and gives arrays as they are stored.
    fn main(&mut self, graph: &mut Graph) -> Result<Region> {
        let (body, types) = (&self.function.body, self.types(&self.function.body.parameters));
        let stored: Vec<_> =
            types.iter().map(|ty| graph.packed_type(ty).unwrap_or_else(|| ty.clone())).collect();
        graph.region(Scope::Branch, &stored, |graph, parameters| {
            let arguments: Values =
                parameters.iter().zip(&types).map(|(&it, ty)| graph.unpack(it, ty)).collect();
            let results = self.inline(graph, body, &arguments)?;
            Ok(results.into_iter().map(|result| graph.pack(result)).collect())
        })
    }

    /// The positions of those carries that a step leaves packed if it finds them so.
    fn packed_carries(
        &mut self,
        graph: &mut Graph,
        body: &Region,
        operands: &[ValueId],
        carried: &[usize],
    ) -> Result<Vec<usize>> {
        let (mut packed, types): (Vec<usize>, Vec<Type>) =
            carried.iter().filter_map(|&at| Some((at, graph.packed_type(graph.ty(operands[at]))?))).unzip();
        if !packed.is_empty() {
            let unknown = |&at: &usize| graph.ty(operands[at]).clone();
            let types: Vec<_> = types.into_iter().chain(carried.iter().map(unknown)).collect();
            graph.region(Scope::Branch, &types, |graph, parameters| {
                let (mut arguments, (bytes, carries)) =
                    (operands.to_vec(), parameters.split_at(packed.len()));
                carried.iter().zip(carries).for_each(|(&at, &carry)| arguments[at] = carry);
                for (&at, &bytes) in packed.iter().zip(bytes) {
                    arguments[at] = graph.unpack(bytes, &graph.ty(operands[at]).clone());
                }
                let results = self.inline(graph, body, &arguments)?;
                packed.retain(|&at| graph.packed_source(results[at]).is_some());
                Ok(Vec::new())
            })?;
        }
        Ok(packed)
    }

    fn call(&self, graph: &mut Graph, callee: FunctionId, arguments: &[ValueId]) -> Result<Values> {
        let function = self.module.function(callee);
        let mut inner = Inliner { call_site: graph.location, ..Inliner::new(self.module, function) };
        Ok(inner.inline(graph, &function.body, arguments)?.into())
    }

    fn op(&mut self, graph: &mut Graph, op: &Op, operands: &[ValueId]) -> Result<Values> {
        let blame = |error| self.module.blame(self.function, op, error);
        match &op.kind {
            OpKind::Call(callee) => self.call(graph, *callee, operands),
            OpKind::Composite { call, decomposition } => {
                match graph.known_composite(call, operands, &self.types(&op.results)).map_err(blame)? {
                    Some(results) => Ok(results),
                    None => self.call(graph, *decomposition, operands),
                }
            }
            OpKind::CustomCall(call)
                if call.target == "ApproxTopK" && !call.called_computations.is_empty() =>
            {
                let function = self.module.function(call.called_computations[0]);
                let comparator =
                    Inliner::new(self.module, function).region(graph, Scope::Scalar, &function.body)?;
                graph.approximate_top_k(call, operands, &self.types(&op.results), &comparator).map_err(blame)
            }
            // Only `main` is kept, and no handler is shown the functions that its call names.
            OpKind::CustomCall(call) if !call.called_computations.is_empty() => {
                let mut call = call.clone();
                call.called_computations.clear();
                self.op(graph, &Op { kind: OpKind::CustomCall(call), ..op.clone() }, operands)
            }
            OpKind::While => self.while_loop(graph, op, operands),
            OpKind::Case => self.case(graph, op, operands[0]),
            // Partitioning has removed those that span several devices.
            OpKind::ManualComputation(_) => {
                let body = &op.regions[0];
                if [self.types(&body.parameters), self.types(&body.results)]
                    != [self.types(&op.operands), self.types(&op.results)]
                {
                    return Err(blame(Error::invalid("it needs several devices, and is compiled for one")));
                }
                Ok(self.inline(graph, body, operands)?.into())
            }
            _ => {
                let (module, function) = (self.module, self.function);
                let regions = op.regions.iter().map(|region| self.region(graph, Scope::Scalar, region));
                let regions = regions.collect::<Result<_>>()?;
                let expanded = graph.expand(&op.kind, operands, &self.types(&op.results), regions);
                expanded.map_err(|error| module.blame(function, op, error))
            }
        }
    }

    /// Values that the body passes on unchanged are not carried, but used from outside the loop.
    fn while_loop(&mut self, graph: &mut Graph, op: &Op, operands: &[ValueId]) -> Result<Values> {
        let [condition, body] = [&op.regions[0], &op.regions[1]];
        let origins = unchanged::passed_on(self.module, body);
        let carried: Vec<usize> = (0..operands.len())
            .filter(|&at| origins[at] != Some(at) && graph.ty(operands[at]).byte_size() > 0)
            .collect();
        let (packed, all_types) =
            (self.packed_carries(graph, body, operands, &carried)?, graph.types_of(operands));
        let with_carries = |graph: &mut Graph, carries: &[ValueId]| {
            let mut all = Values::from_slice(operands);
            carried
                .iter()
                .zip(carries)
                .for_each(|(&at, &carry)| all[at] = graph.unpack(carry, &all_types[at]));
            all
        };
        let carries_of = |graph: &mut Graph, all: &[ValueId]| -> Vec<ValueId> {
            carried
                .iter()
                .map(|at| if packed.contains(at) { graph.pack(all[*at]) } else { all[*at] })
                .collect()
        };
        let mut initial: Values = carries_of(graph, operands).into();
        let types = graph.types_of(&initial);
        let condition = graph.region(Scope::Loop, &types, |graph, carries| {
            let arguments = with_carries(graph, carries);
            self.inline(graph, condition, &arguments)
        })?;
        let mut step = |graph: &mut Graph, carries: &[ValueId]| -> Result<Vec<ValueId>> {
            let arguments = with_carries(graph, carries);
            let results = self.inline(graph, body, &arguments)?;
            Ok(carries_of(graph, &results))
        };
        let mut body = graph.region(Scope::Loop, &types, &mut step)?;
        let literal = |value| graph.literal(value);
        let savings = Counter::find(&initial, &condition, &body, &literal).map(|counter| {
            let counted = CountedLoop { graph, condition: &condition, body: &body, counter };
            (counted.stacks(), counted.alternating(), counted.counter.trip_count % 2 == 1)
        });
        if let Some((stacks, alternating, is_odd)) = savings {
            stacks.into_iter().for_each(|at| initial[at] = graph.undefined(types[at].clone()));
            if !alternating.is_empty() {
                // The large carries get memory between the steps. Nor may one copy of the step know a float that the
                // others do not, since a power rounds differently where an operand is a constant.
                let fence = |graph: &mut Graph, carries: &mut [ValueId], fenced: &[usize]| {
                    for (at, carry) in carries.iter_mut().enumerate() {
                        let is_known = types[at].element.is_float() && graph.literal(*carry).is_some();
                        if fenced.contains(&at) || is_known {
                            *carry = graph.emit(OpKind::OptimizationBarrier, &[*carry], types[at].clone());
                        }
                    }
                };
                if is_odd {
                    fence(graph, &mut initial, &[]);
                    initial = step(graph, &initial)?.into();
                }
                body = graph.region(Scope::Loop, &types, |graph, carries| {
                    let mut between = step(graph, carries)?;
                    fence(graph, &mut between, &alternating);
                    step(graph, &between)
                })?;
            }
        }
        let results = graph.push(OpKind::While, &initial, &types, vec![condition, body]);
        Ok(with_carries(graph, &results))
    }

    fn case(&mut self, graph: &mut Graph, op: &Op, selector: ValueId) -> Result<Values> {
        let last = op.regions.len() - 1;
        if let Some(literal) = graph.literal(selector) {
            let chosen = usize::try_from(literal.to_i128(0)).map_or(last, |chosen| chosen.min(last));
            return Ok(self.inline(graph, &op.regions[chosen], &[])?.into());
        }
        if !graph.in_scalar_region() || contains_effect(op) {
            let branches = op.regions.iter().map(|branch| self.region(graph, Scope::Branch, branch));
            let branches: Vec<Region> = branches.collect::<Result<_>>()?;
            if let Some(results) =
                graph.choose_in_place(selector, &branches).or_else(|| graph.speculate(selector, &branches))
            {
                return Ok(results);
            }
            return Ok(graph.push(OpKind::Case, &[selector], &self.types(&op.results), branches));
        }
        // A reducer runs in the lanes of a vector, where a branch has to be a selection.
        let outcomes = op.regions.iter().map(|branch| self.inline(graph, branch, &[]));
        let outcomes = outcomes.collect::<Result<_>>()?;
        Ok(graph.choose(selector, outcomes))
    }
}
