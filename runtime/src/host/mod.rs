//! Linear algebra and FFTs that run in host memory, whatever the device.
//!
//! Custom calls are verified nowhere else, so every type is checked here against the routine's signature.
//! All operands and results share their leading dimensions, the batch.

#![forbid(unsafe_code)]

mod operation;

use ferrule_linalg::{Array, Element, Operation, Routine};
use ferrule_memory::Buffer;
use ferrule_stablehlo::{ElementType, Error, OpKind, Result, Type};
use ferrule_threads::Team;
use half::{bf16, f16};

/// An op that a library routine computes.
#[derive(Debug)]
pub struct HostRoutine {
    routine: Routine,
    name: String,
    batch_count: usize,
    /// The 16-bit type that is computed as `f32`, if the op has one.
    narrow: Option<ElementType>,
    /// The size of the `f32` copies of such an op's operands and result.
    widened_bytes: usize,
}

impl HostRoutine {
    /// The routine for an op, or `None` if it is not one of ours.
    pub fn new(kind: &OpKind, operands: &[Type], results: &[Type]) -> Result<Option<Self>> {
        let Some((operation, entry_rank)) = operation::describe(kind, operands, results) else {
            return Ok(None);
        };
        let name = if let OpKind::CustomCall(call) = kind { &call.target } else { kind.name() };
        Self::checked(name, kind, operation, entry_rank, [operands, results])
            .map(Some)
            .map_err(|error| error.within(format_args!("{name} on ({})", listed(operands))))
    }

    fn checked(
        name: &str,
        kind: &OpKind,
        operation: Operation,
        entry_rank: usize,
        types: [&[Type]; 2],
    ) -> Result<Self> {
        let first = types[0].first().ok_or_else(|| Error::invalid("there is no operand"))?;
        let batch = &first.shape[..first.rank().saturating_sub(entry_rank)];
        let may_be_narrow = matches!(operation, Operation::Cholesky { .. } | Operation::TriangularSolve(_));
        let narrow = Some(first.element)
            .filter(|element| may_be_narrow && matches!(element, ElementType::BF16 | ElementType::F16));
        let element = match first.element {
            ElementType::I32 => Element::I32,
            ElementType::F32 => Element::F32,
            ElementType::F64 => Element::F64,
            ElementType::C64 => Element::C64,
            ElementType::C128 => Element::C128,
            _ if narrow.is_some() => Element::F32,
            other => {
                return Err(Error::unsupported(format!(
                    "there is no routine for {other}; cast the operand to f32"
                )));
            }
        };
        let batched = |array: &Array| {
            let element = match array.element {
                Element::I32 => ElementType::I32,
                Element::F32 => narrow.unwrap_or(ElementType::F32),
                Element::F64 => ElementType::F64,
                Element::C64 => ElementType::C64,
                Element::C128 => ElementType::C128,
            };
            Type::new(element, &[batch, &array.shape].concat())
        };
        let expected =
            operation.signature(element).map(|arrays| arrays.iter().map(batched).collect::<Vec<_>>());
        if expected != types {
            let ([operands, results], found) = (expected.map(|types| listed(&types)), listed(types[1]));
            return Err(Error::invalid(format!(
                "expected ({operands}) -> ({results}); the results are ({found})"
            )));
        }
        if let OpKind::CustomCall(call) = kind
            && !call
                .operand_layouts
                .iter()
                .chain(&call.result_layouts)
                .all(|layout| layout.iter().rev().is_sorted())
        {
            return Err(Error::unsupported("the layouts must be row-major"));
        }
        let widened = types.into_iter().flatten().filter(|_| narrow.is_some());
        Ok(Self {
            routine: Routine::new(operation, element).map_err(|error| Error::invalid(error.to_string()))?,
            name: name.to_owned(),
            batch_count: batch.iter().product(),
            narrow,
            widened_bytes: widened.map(Type::byte_size).fold(0, usize::saturating_add).saturating_mul(2),
        })
    }

    /// What it computes, for a device that has a routine of its own.
    pub fn operation(&self) -> &Operation {
        self.routine.operation()
    }

    /// The number of independent problems. Each takes an equal, consecutive share of every operand and result.
    pub fn batch_count(&self) -> usize {
        self.batch_count
    }

    /// The most working space that a run on these threads holds at once.
    pub fn workspace_bytes(&self, team: Team<'_>) -> usize {
        self.routine.workspace_bytes(self.batch_count, team).saturating_add(self.widened_bytes)
    }

    /// Arrays are dense, row-major and aligned to their elements. Every byte of the results is written.
    pub fn run(&self, operands: &[&[u8]], results: &mut [&mut [u8]]) -> Result<()> {
        self.compute(operands, results, Team::ALONE).map_err(|error| self.explain(error))
    }

    /// [`HostRoutine::run`] as a step of a launch.
    pub fn run_shared(
        &self,
        operands: &[&[u8]],
        results: &mut [&mut [u8]],
        team: Team<'_>,
    ) -> ferrule_pjrt::Result<()> {
        self.compute(operands, results, team).map_err(|error| match error {
            ferrule_linalg::Error::Cancelled => crate::cancelled(),
            _ => crate::program_error(self.explain(error)),
        })
    }

    fn explain(&self, error: ferrule_linalg::Error) -> Error {
        match error {
            ferrule_linalg::Error::OutOfMemory(_) => Error::too_large(error.to_string()),
            ferrule_linalg::Error::Invalid(_) | ferrule_linalg::Error::Cancelled => {
                Error::failed(error.to_string())
            }
        }
        .within(&self.name)
    }

    fn compute(
        &self,
        operands: &[&[u8]],
        results: &mut [&mut [u8]],
        team: Team<'_>,
    ) -> Result<(), ferrule_linalg::Error> {
        match (self.narrow, results) {
            (Some(element), [result]) => self.run_widened(element, operands, result, team),
            (_, results) => self.routine.run(self.batch_count, operands, results, team),
        }
    }

    fn run_widened(
        &self,
        element: ElementType,
        operands: &[&[u8]],
        result: &mut [u8],
        team: Team<'_>,
    ) -> Result<(), ferrule_linalg::Error> {
        let is_brain = element == ElementType::BF16;
        let widen = |&bytes: &[u8; 2]| {
            if is_brain { bf16::from_ne_bytes(bytes).to_f32() } else { f16::from_ne_bytes(bytes).to_f32() }
        };
        let widened = |bytes: &&[u8]| {
            let mut values = Buffer::<f32>::new(bytes.len() / 2)?;
            convert(bytes.as_chunks().0, &mut values, team, widen).map(|()| values)
        };
        let wide = operands.iter().map(widened).collect::<Result<Vec<_>, _>>()?;
        let wide: Vec<&[u8]> = wide.iter().map(|values| bytemuck::cast_slice(values)).collect();
        let mut values = Buffer::<f32>::new(result.len() / 2)?;
        self.routine.run(self.batch_count, &wide, &mut [bytemuck::cast_slice_mut(&mut values)], team)?;
        convert(&values, result.as_chunks_mut().0, team, |&value| {
            if is_brain { bf16::from_f32(value).to_ne_bytes() } else { f16::from_f32(value).to_ne_bytes() }
        })
    }
}

fn convert<From: Sync, To: Send>(
    from: &[From],
    to: &mut [To],
    team: Team<'_>,
    element: impl Fn(&From) -> To + Sync,
) -> Result<(), ferrule_linalg::Error> {
    /// Some tens of microseconds.
    const TASK_ELEMENTS: usize = 32 << 10;
    team.try_for_each(from.chunks(TASK_ELEMENTS).zip(to.chunks_mut(TASK_ELEMENTS)), &|(from, to)| {
        to.iter_mut().zip(from).for_each(|(to, from)| *to = element(from));
        Ok(())
    })
}

fn listed(types: &[Type]) -> String {
    types.iter().map(Type::to_string).collect::<Vec<_>>().join(", ")
}
