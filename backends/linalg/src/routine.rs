//! The border of the crate: checks the slices, and shares the batch among threads.

use bytemuck::{cast_slice, cast_slice_mut};
use ferrule_threads::{Team, check_cancelled};
use num_complex::{Complex32, Complex64};

use crate::entry::{MOST_ARRAYS, Operands, Results, run_entry};
use crate::error::answer;
use crate::fft::Transform;
use crate::scalar::Scalar;
use crate::share::items_per_task;
use crate::{Array, Element, Error, Operation, workspace};

/// The entries between two questions about cancellation have about this much work, a fraction of a millisecond.
const WORK_PER_CHECK: f64 = 1e7;

/// An operation on one element type, ready to run on batches.
pub struct Routine {
    operation: Operation,
    operands: Vec<Slot>,
    results: Vec<Slot>,
    method: Method,
}

#[derive(Clone, Copy)]
struct Slot {
    element: Element,
    /// The size of one entry of the batch.
    bytes: usize,
    alignment: usize,
}

type Entries<'a> = (Operands<'a>, Results<'a>);
type EntryMethod = fn(&Operation, &Operands<'_>, &mut Results<'_>, Team) -> Result<bool, Error>;

enum Method {
    /// All results are empty.
    Nothing,
    SingleFft(Transform<f32>),
    DoubleFft(Transform<f64>),
    Entries {
        method: EntryMethod,
        workspace: fn(&Operation) -> f64,
    },
}

impl Method {
    fn entries<T: Scalar>() -> Self {
        Self::Entries { method: run_entry::<T>, workspace: workspace::entry_bytes::<T> }
    }
}

impl Routine {
    /// Checks the sizes, and plans a short FFT.
    pub fn new(operation: Operation, element: Element) -> Result<Self, Error> {
        let is_fft = matches!(operation, Operation::Fft { .. });
        let slot = |array: &Array| {
            if !is_fft && array.shape.iter().any(|&size| size > i32::MAX as usize) {
                return Err(Error::Invalid(format!(
                    "a dimension of {:?} is past the limit of 2^31 - 1",
                    array.shape
                )));
            }
            let bytes = array
                .shape
                .iter()
                .try_fold(array.element.byte_size(), |bytes, &size| bytes.checked_mul(size));
            let bytes = bytes.ok_or_else(|| {
                Error::Invalid(format!("the shape {:?} is too large to address", array.shape))
            })?;
            Ok(Slot {
                element: array.element,
                bytes,
                alignment: if array.element.is_double() { 8 } else { 4 },
            })
        };
        let [operands, results] =
            operation.signature(element).map(|arrays| arrays.iter().map(slot).collect::<Result<Vec<_>, _>>());
        let (operands, results) = (operands?, results?);
        let method = match (&operation, element) {
            (
                &(Operation::HouseholderProduct { rows, columns, reflectors }
                | Operation::ApplyReflectors { rows, columns, reflectors, .. }),
                _,
            ) if reflectors > rows.min(columns) => {
                return Err(Error::Invalid(format!(
                    "a matrix of {rows} by {columns} cannot hold {reflectors} reflectors"
                )));
            }
            (Operation::PivotsToPermutation { .. }, _) => Method::entries::<f32>(),
            (_, Element::I32) => {
                return Err(Error::Invalid("the elements must be floating-point or complex".into()));
            }
            (Operation::Fft { lengths, .. }, _) if lengths.is_empty() => {
                return Err(Error::Invalid("an FFT needs a length".into()));
            }
            (Operation::Fft { lengths, .. }, _) if lengths.iter().any(|&length| length > 1 << 30) => {
                return Err(Error::Invalid(format!(
                    "an FFT of lengths {lengths:?} is past the limit of 2^30"
                )));
            }
            _ if results.iter().all(|slot| slot.bytes == 0) => Method::Nothing,
            (Operation::Fft { kind, lengths }, Element::F32 | Element::C64) => {
                Method::SingleFft(Transform::new(*kind, lengths))
            }
            (Operation::Fft { kind, lengths }, _) => Method::DoubleFft(Transform::new(*kind, lengths)),
            (_, Element::F32) => Method::entries::<f32>(),
            (_, Element::F64) => Method::entries::<f64>(),
            (_, Element::C64) => Method::entries::<Complex32>(),
            (_, Element::C128) => Method::entries::<Complex64>(),
        };
        Ok(Self { operation, operands, results, method })
    }

    /// What the routine computes.
    pub fn operation(&self) -> &Operation {
        &self.operation
    }

    /// Runs `count` entries. Each slice holds that many of its [`Operation::signature`] array, suitably aligned.
    pub fn run(
        &self,
        count: usize,
        operands: &[&[u8]],
        results: &mut [&mut [u8]],
        team: Team<'_>,
    ) -> Result<(), Error> {
        let fits = |slot: &Slot, bytes: &[u8]| {
            Some(bytes.len()) == slot.bytes.checked_mul(count)
                && (bytes.is_empty() || bytes.as_ptr().addr() & (slot.alignment - 1) == 0)
        };
        if (operands.len(), results.len()) != (self.operands.len(), self.results.len())
            || !self.operands.iter().zip(operands).all(|(slot, bytes)| fits(slot, bytes))
            || !self.results.iter().zip(&*results).all(|(slot, bytes)| fits(slot, bytes))
        {
            return Err(Error::Invalid(format!(
                "the buffers are not {count} aligned entries of {:?}",
                self.operation
            )));
        }
        match &self.method {
            _ if count == 0 => Ok(()),
            Method::Nothing => Ok(()),
            Method::SingleFft(transform) => answer(transform.run(operands[0], results[0], team)).map(drop),
            Method::DoubleFft(transform) => answer(transform.run(operands[0], results[0], team)).map(drop),
            &Method::Entries { method, .. } => {
                let mut rest = (Operands::default(), Results::default());
                rest.0[..operands.len()].copy_from_slice(operands);
                rest.1.iter_mut().zip(results).for_each(|(to, from)| *to = from);
                let share = self.entries_per_task(count, team);
                if share == count {
                    return self.run_entries(method, count, rest, team);
                }
                let shares = (0..count).step_by(share).map(|first| share.min(count - first));
                let each = team.each(shares.len());
                let shares = shares.map(|count| {
                    let mut entries = no_entries();
                    self.take(count, &mut rest, &mut entries);
                    (count, entries)
                });
                team.try_for_each(shares, &|(count, entries)| self.run_entries(method, count, entries, each))
            }
        }
    }

    /// The most working space that [`Routine::run`] holds at once.
    pub fn workspace_bytes(&self, count: usize, team: Team<'_>) -> usize {
        let bytes = match &self.method {
            _ if count == 0 => 0.0,
            Method::Nothing => 0.0,
            Method::SingleFft(transform) => transform.workspace_bytes(count, team),
            Method::DoubleFft(transform) => transform.workspace_bytes(count, team),
            Method::Entries { workspace, .. } => {
                let tasks = count.div_ceil(self.entries_per_task(count, team));
                workspace(&self.operation) * tasks.min(team.size()) as f64
            }
        };
        bytes as usize
    }

    fn entries_per_task(&self, count: usize, team: Team) -> usize {
        if count == 1 { 1 } else { items_per_task(team, count, self.entry_work()) }
    }

    fn entry_work(&self) -> f64 {
        // A plain loop does about a tenth of the multiplications that a large product does in its time.
        500.0 + 10.0 * self.operation.work()
    }

    /// Moves `count` entries from the front of `rest` to `taken`, whose empty arrays stay as they are.
    #[inline(always)]
    fn take<'a>(&self, count: usize, rest: &mut Entries<'a>, taken: &mut Entries<'a>) {
        for (index, slot) in self.operands.iter().enumerate().filter(|(_, slot)| slot.bytes > 0) {
            (taken.0[index], rest.0[index]) = rest.0[index].split_at(count * slot.bytes);
        }
        for (index, slot) in self.results.iter().enumerate().filter(|(_, slot)| slot.bytes > 0) {
            (taken.1[index], rest.1[index]) =
                std::mem::take(&mut rest.1[index]).split_at_mut(count * slot.bytes);
        }
    }

    fn run_entries(
        &self,
        method: EntryMethod,
        count: usize,
        mut entries: Entries<'_>,
        team: Team,
    ) -> Result<(), Error> {
        let (mut entry, mut next_check) = (no_entries(), 1);
        for index in 0..count {
            if index == next_check {
                check_cancelled()?;
                next_check += 1 + (WORK_PER_CHECK / self.entry_work()) as usize;
            }
            self.take(1, &mut entries, &mut entry);
            if !method(&self.operation, &entry.0, &mut entry.1, team)? {
                self.results
                    .iter()
                    .zip(&mut entry.1)
                    .for_each(|(slot, bytes)| fill_with_nan(slot.element, bytes));
            }
        }
        Ok(())
    }
}

impl std::fmt::Debug for Routine {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.operation.fmt(formatter)
    }
}

/// An empty slice may have any address, but must be aligned to change its type.
fn no_entries<'a>() -> Entries<'a> {
    ([cast_slice::<u64, _>(&[]); MOST_ARRAYS], std::array::from_fn(|_| cast_slice_mut::<u64, _>(&mut [])))
}

fn fill_with_nan(element: Element, bytes: &mut [u8]) {
    if element.is_double() {
        cast_slice_mut(bytes).fill(f64::NAN)
    } else {
        cast_slice_mut(bytes).fill(f32::NAN)
    }
}
