//! The memory that a loop uses, as slots that do not overlap, and how it uses each.

use std::ops::Range;

use ferrule_compiler::Span;
use ferrule_compiler::kernel::{Access, BlockOffset, Buffer, Form, Kernel, Node, Role, Statement};

use super::Program;
use crate::generate::Argument;

/// The bytes of one buffer, or of several that take turns in them.
#[derive(Clone)]
pub(super) struct Slot {
    pub block: usize,
    pub bytes: Range<usize>,
    /// Whether each worker has its own, which holds nothing before the loop or after it.
    pub is_private: bool,
    pub is_written: bool,
    /// Whether the first use in the text reads it.
    pub is_read_first: bool,
    /// The size of its elements, if all uses agree.
    pub element_bytes: Option<usize>,
    /// Whether every position in it is a constant, and only kernels of one point write it.
    pub is_scalar: bool,
    pub has_atomics: bool,
}

pub(super) struct Survey<'a> {
    /// Each kernel with its places, in the order of the text.
    pub runs: Vec<(&'a Kernel, &'a [BlockOffset])>,
    /// In the order of memory.
    pub slots: Vec<Slot>,
    pub arguments: Vec<Argument>,
}

/// Whether one thread runs a kernel, and does no more than load, compute and store.
pub(super) fn is_point(kernel: &Kernel) -> bool {
    kernel.axes.is_empty() && kernel.form == Form::Map
}

impl<'a> Survey<'a> {
    pub fn new(program: &'a Program, private_blocks: &[usize]) -> Self {
        let mut survey = Self { runs: Vec::new(), slots: Vec::new(), arguments: Vec::new() };
        program.tasks.into_iter().for_each(|(_, counter)| survey.add_scalar(counter, 8, true));
        survey.add(&program.statements);
        let mut uses: Vec<_> = std::mem::take(&mut survey.slots).into_iter().enumerate().collect();
        uses.sort_by_key(|(_, slot)| (slot.block, slot.bytes.start));
        let mut first_use = 0;
        for (time, new) in uses {
            match survey.slots.last_mut() {
                Some(slot) if slot.block == new.block && new.bytes.start < slot.bytes.end => {
                    slot.bytes.end = slot.bytes.end.max(new.bytes.end);
                    slot.is_written |= new.is_written;
                    slot.is_scalar &= new.is_scalar;
                    slot.has_atomics |= new.has_atomics;
                    slot.element_bytes = slot.element_bytes.filter(|&size| Some(size) == new.element_bytes);
                    if time < first_use {
                        (first_use, slot.is_read_first) = (time, new.is_read_first);
                    }
                }
                _ => {
                    survey.slots.push(Slot { is_private: private_blocks.contains(&new.block), ..new });
                    first_use = time;
                }
            }
        }
        let blocks = survey.slots.chunk_by(|a, b| a.block == b.block).filter(|slots| !slots[0].is_private);
        survey.arguments.extend(blocks.map(|slots| Argument {
            span: Span {
                place: BlockOffset { block: slots[0].block, byte_offset: 0 },
                byte_size: slots[slots.len() - 1].bytes.end,
            },
            is_written: slots.iter().any(|slot| slot.is_written),
        }));
        survey.arguments.sort_by_key(|argument| (!argument.span.byte_size, argument.span.place.block));
        survey
    }

    pub fn kernels(&self) -> impl Iterator<Item = &'a Kernel> {
        self.runs.iter().map(|&(kernel, _)| kernel)
    }

    /// The position of the slot that holds a place.
    pub fn slot(&self, place: BlockOffset) -> usize {
        self.slots.partition_point(|slot| (slot.block, slot.bytes.start) <= (place.block, place.byte_offset))
            - 1
    }

    fn add_scalar(&mut self, BlockOffset { block, byte_offset }: BlockOffset, size: usize, is_written: bool) {
        self.slots.push(Slot {
            block,
            bytes: byte_offset..byte_offset + size,
            is_private: false,
            is_written,
            is_read_first: !is_written,
            element_bytes: Some(size),
            is_scalar: true,
            has_atomics: false,
        });
    }

    fn add(&mut self, statements: &'a [Statement]) {
        for statement in statements {
            match statement {
                Statement::Run(kernel, places) => self.add_kernel(kernel, places),
                Statement::While { condition, predicate, body, .. } => {
                    self.add(condition);
                    self.add_scalar(*predicate, 1, false);
                    self.add(body);
                }
                Statement::Case { selector, branches } => {
                    self.add_scalar(*selector, 4, false);
                    branches.iter().for_each(|branch| self.add(branch));
                }
            }
        }
    }

    fn add_kernel(&mut self, kernel: &'a Kernel, places: &'a [BlockOffset]) {
        self.runs.push((kernel, places));
        let scatters = matches!(kernel.form, Form::Scatter(_));
        let unused = |(buffer, place): (&Buffer, &BlockOffset)| Slot {
            block: place.block,
            bytes: place.byte_offset..place.byte_offset + buffer.byte_size(),
            is_private: false,
            is_written: false,
            is_read_first: false,
            element_bytes: Some(buffer.storage.byte_size()),
            is_scalar: true,
            has_atomics: false,
        };
        let mut slots: Vec<_> = kernel.buffers.iter().zip(places).map(unused).collect();
        read_buffers(kernel).for_each(|buffer| slots[buffer].is_read_first = true);
        loads(kernel).for_each(|access| slots[access.buffer].is_scalar &= access.index.terms.is_empty());
        for access in kernel.all_stores().map(|store| &store.access) {
            let slot = &mut slots[access.buffer];
            slot.is_written = true;
            slot.is_scalar &= access.index.terms.is_empty() && is_point(kernel);
            slot.has_atomics = scatters && kernel.axes_with(Role::Combined).next().is_some();
        }
        // A point loads before it stores.
        slots.sort_by_key(|slot| !slot.is_read_first);
        self.slots.extend(slots);
    }
}

/// Some come more than once.
pub(super) fn read_buffers(kernel: &Kernel) -> impl Iterator<Item = usize> {
    let scatters = matches!(kernel.form, Form::Scatter(_));
    let others = (0..kernel.buffers.len()).filter(move |&buffer| scatters || !kernel.writes(buffer));
    loads(kernel).map(|access| access.buffer).chain(others)
}

/// Those of combiners are left out. Their positions are constants.
pub(super) fn loads(kernel: &Kernel) -> impl Iterator<Item = &Access> {
    kernel
        .body
        .nodes
        .iter()
        .filter_map(|node| if let Node::Load(access) = node { Some(&**access) } else { None })
}
