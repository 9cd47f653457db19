//! Gives every value memory, and turns the lowered work into a schedule.
//!
//! [`order`] puts the work in an order that needs little memory. [`buffers`] decides which values share a buffer, and
//! adds the copies that remain. [`layout`] packs the buffers into blocks, and [`overlap`] has it keep those of
//! independent steps apart. [`dependences`] finds which steps must wait for which. [`native`] hands small loops to the
//! target, and [`brief`] the small steps of other loops.
//!
//! Take `y = x @ w`, `z = tanh(y)`, `r = z @ w`, with `x` and `w` in blocks 0 and 1. `y` and `z` get temporary buffers,
//! and `r` is computed straight into the block of the result. The kernel for `tanh` is the last to read `y`, and reads
//! each element where it writes one, so `z` takes over the memory of `y`. The temporaries then need one array's bytes.

mod brief;
mod buffers;
mod copies;
mod cost;
mod dependences;
mod layout;
mod native;
mod order;
mod overlap;

use ferrule_stablehlo::{Donation, Function, Location, Port};

use buffers::{Buffer, Planner};
pub(crate) use cost::ASSUMED_TRIPS;

use crate::kernel::BlockOffset;
use crate::lower::Lowered;
use crate::{Block, Schedule, Target};

pub(crate) fn plan(lowered: Lowered, target: &dyn Target, locations: Vec<Location>) -> Schedule {
    let Lowered { facts, mut body, kernels, origins } = lowered;
    let (function, donors) = (facts.function, donors(facts.function));
    let heirs = body
        .results
        .iter()
        .zip(&donors)
        .filter_map(|(&result, &donor)| Some((result, body.parameters[donor?])));
    let heirs = heirs.collect();
    order::order_for_memory(&mut body, &heirs, facts, &kernels);

    let mut planner = Planner::new(facts, kernels, origins, target);
    let mut blocks: Vec<_> = (0..function.body.parameters.len()).map(Block::Parameter).collect();
    let parameters: Vec<_> = (function.body.parameters.iter().enumerate())
        .map(|(block, &value)| planner.bind(value, Buffer::Block { block, holds_input: true }))
        .collect();
    let (mut results, mut destinations) = (Vec::new(), Vec::new());
    for (&result, &donor) in function.body.results.iter().zip(&donors) {
        let byte_size = function.ty(result).byte_size();
        results.push(donor.unwrap_or(blocks.len()));
        destinations.push(match donor {
            Some(parameter) => {
                blocks[parameter] = Block::Donated(parameter);
                parameters[parameter]
            }
            None => {
                blocks.push(Block::Fresh(byte_size));
                planner.new_buffer(Buffer::Block { block: blocks.len() - 1, holds_input: false }, byte_size)
            }
        });
    }
    let owned = donors.iter().flatten().map(|&parameter| parameters[parameter]).collect();
    let mut steps = planner.region(&body, owned, &destinations);
    if target.runs_tasks_in_blocks() {
        brief::join_brief_steps(&mut planner, &mut steps, target);
    }
    let (mut steps, buffers) = layout::lay_out(&planner, steps, &mut blocks, target);
    let locate = |BlockOffset { block, byte_offset }, byte_size: usize| {
        let is_fixed = matches!(blocks[block], Block::Parameter(_) | Block::Constants { .. });
        (!is_fixed).then(|| (block, byte_offset..byte_offset.saturating_add(byte_size)))
    };
    if steps.len() > 1 || steps.iter().any(|step| step.action.regions().next().is_some()) {
        dependences::connect(&mut steps, &planner.kernels.list, &locate);
    }
    let kernels = native::gather_loops(&mut steps, &planner.kernels.list, target);
    Schedule { blocks, kernels, steps, results, buffers, locations }
}

/// For each result, the donated parameter whose memory it takes: one of its size, in its kind of memory.
fn donors<'a>(function: &'a Function) -> Vec<Option<usize>> {
    let body = &function.body;
    let mut donors = vec![None; body.results.len()];
    let room = |value, port: &'a Port| {
        (function.ty(value).byte_size(), port.memory_kind.as_deref().unwrap_or("device"))
    };
    let wanted: Vec<_> =
        body.results.iter().zip(&function.result_ports).map(|(&value, port)| room(value, port)).collect();
    let mut spare = rustc_hash::FxHashMap::<_, Vec<usize>>::default();
    for (parameter, port) in function.parameter_ports.iter().enumerate().rev() {
        let offered = room(body.parameters[parameter], port);
        match port.donation {
            Donation::None => {}
            Donation::Result(result) if wanted.get(result) == Some(&offered) && donors[result].is_none() => {
                donors[result] = Some(parameter)
            }
            Donation::Result(_) | Donation::Any => spare.entry(offered).or_default().push(parameter),
        }
    }
    for (donor, wanted) in donors.iter_mut().zip(&wanted) {
        *donor = donor.or_else(|| spare.get_mut(wanted)?.pop());
    }
    donors
}
