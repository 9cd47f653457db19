//! Tasks as the nodes of a graph, whose edges are the schedule's dependences.

use std::fmt::Display;

use ferrule_compiler::kernel::BlockOffset;
use smallvec::SmallVec;

use crate::commands::Command;
use crate::tasks::{Kind, List, Loop, Task};
use crate::{Driver, Pointer};

/// One part of a graph.
pub struct Node<'a, D: Driver> {
    /// The positions of the earlier nodes of its list that it waits for, in order.
    pub after: SmallVec<[usize; 4]>,
    /// Its name in a profile.
    pub name: &'a dyn Display,
    /// What it does.
    pub work: Work<'a, D>,
}

/// The first three are what the methods of [`Driver`] with their names queue.
#[allow(missing_docs)]
pub enum Work<'a, D: Driver> {
    Launch {
        function: &'a D::Function,
        grid: crate::Grid,
        arguments: SmallVec<[Pointer<'a, D>; 8]>,
    },
    Call {
        routine: &'a D::Routine,
        arguments: SmallVec<[Pointer<'a, D>; 8]>,
    },
    Copy {
        from: Pointer<'a, D>,
        to: Pointer<'a, D>,
        byte_size: usize,
    },
    /// Runs `body` up to `most_steps` times, as long as the byte at `predicate`, if there is one, is not 0.
    /// `counter` has 8 bytes for the driver's use.
    Loop {
        most_steps: usize,
        counter: Pointer<'a, D>,
        predicate: Option<Pointer<'a, D>>,
        body: Vec<Node<'a, D>>,
    },
    /// Runs the branch that the `u32` at `selector` names, or the last one if it is out of range.
    Switch {
        selector: Pointer<'a, D>,
        branches: Vec<Vec<Node<'a, D>>>,
    },
}

impl<D: Driver> Node<'_, D> {
    /// The positions of the nodes that no other waits for.
    pub fn ends(nodes: &[Self]) -> SmallVec<[usize; 4]> {
        let mut is_end = vec![true; nodes.len()];
        nodes.iter().flat_map(|node| &node.after).for_each(|&earlier| is_end[earlier] = false);
        (0..nodes.len()).filter(|&position| is_end[position]).collect()
    }
}

/// For each node, a bit for itself and for each near one that ends before it does, by their distance.
struct Ancestors(Vec<u128>);

impl Ancestors {
    /// Adds a node, and gives those of its dependences that others do not imply. Launches overlap only in a chain.
    fn add(&mut self, after: &[usize]) -> SmallVec<[usize; 4]> {
        let (mut known, mut needed) = (1, SmallVec::new());
        for &earlier in after.iter().rev() {
            let shifted = |bits: u128| bits.unbounded_shl((self.0.len() - earlier) as u32);
            if known & shifted(1) == 0 {
                known |= shifted(self.0[earlier]);
                needed.push(earlier);
            }
        }
        self.0.push(known);
        needed.reverse();
        needed
    }
}

/// Puts the functions and the addresses of one run into tasks.
pub(crate) struct Binder<'a, D: Driver> {
    pub functions: &'a [D::Function],
    pub blocks: &'a [std::sync::Arc<crate::buffer::Lease<D>>],
}

impl<'a, D: Driver> Binder<'a, D> {
    pub fn pointer(&self, place: BlockOffset) -> Pointer<'a, D> {
        self.blocks[place.block].at(place.byte_offset)
    }

    pub fn command(&self, command: &'a Command<D::Routine>) -> Work<'a, D> {
        let pointers = |places: &[BlockOffset]| places.iter().map(|&place| self.pointer(place)).collect();
        match *command {
            Command::Launch { function, grid, ref places } => {
                Work::Launch { function: &self.functions[function], grid, arguments: pointers(places) }
            }
            Command::Call { ref routine, ref places } => Work::Call { routine, arguments: pointers(places) },
            Command::Copy { from, to, byte_size } => {
                Work::Copy { from: self.pointer(from), to: self.pointer(to), byte_size }
            }
        }
    }

    /// Up to so many steps of a loop. Each ends with the condition, if that has to run.
    pub fn steps(&self, own: &'a Loop<D>, most_steps: usize) -> Work<'a, D> {
        self.turns(own, most_steps, 1)
    }

    fn turns(&self, own: &'a Loop<D>, most_steps: usize, copies: usize) -> Work<'a, D> {
        let mut body = Vec::new();
        (0..copies).for_each(|_| self.append(&mut body, own.body.tasks()));
        self.append(&mut body, own.condition.tasks());
        let predicate = own.trip_count.is_none().then(|| self.pointer(own.predicate));
        Work::Loop { most_steps, counter: self.pointer(own.counter), predicate, body }
    }

    fn list(&self, list: &'a List<D>) -> Vec<Node<'a, D>> {
        self.nodes(list.tasks())
    }

    pub fn nodes(&self, tasks: impl Iterator<Item = &'a Task<D>>) -> Vec<Node<'a, D>> {
        let mut nodes = Vec::new();
        self.append(&mut nodes, tasks);
        nodes
    }

    /// Adds tasks, which start when all of `nodes` have ended.
    fn append(&self, nodes: &mut Vec<Node<'a, D>>, tasks: impl Iterator<Item = &'a Task<D>>) {
        let (start, mut last_exclusive) = (Node::ends(nodes), None);
        // For each task, the nodes that it ends with.
        let mut ends: Vec<SmallVec<[usize; 4]>> = Vec::new();
        let mut ancestors = Ancestors(vec![0; nodes.len()]);
        for task in tasks {
            let position = ends.len();
            let earlier = task.after.iter().filter_map(|&distance| position.checked_sub(distance as usize));
            let exclusive = task.is_exclusive.then(|| last_exclusive.replace(position)).flatten();
            let mut after: SmallVec<_> = earlier.chain(exclusive).flat_map(|at| ends[at].clone()).collect();
            after.sort_unstable();
            after.dedup();
            if after.is_empty() {
                after.clone_from(&start);
            }
            let mut add = |work| {
                let after = ancestors.add(&std::mem::replace(&mut after, smallvec::smallvec![nodes.len()]));
                nodes.push(Node { after, name: &task.origin, work });
            };
            match &task.kind {
                Kind::Commands(commands) => commands.iter().for_each(|command| add(self.command(command))),
                Kind::While(own) => {
                    own.stretches().for_each(|(turns, copies)| add(self.turns(own, turns, copies)));
                }
                Kind::Case { selector, branches } => add(Work::Switch {
                    selector: self.pointer(*selector),
                    branches: branches.iter().map(|branch| self.list(branch)).collect(),
                }),
                Kind::Sliced { .. } => unreachable!("a sliced loop is in no graph"),
            }
            ends.push(after);
        }
    }
}
