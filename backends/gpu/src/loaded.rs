//! A schedule that is loaded on a device.

use std::sync::{Arc, Once};

use ferrule_compiler::kernel::Kernel;
use ferrule_compiler::{Block, Schedule, Step};
use ferrule_pjrt::Result;
use ferrule_stablehlo::Location;

use crate::binaries::Binaries;
use crate::cache::Cache;
use crate::commands::Translator;
use crate::device::Device;
use crate::tasks::{List, Lister};
use crate::{Driver, compile};

const KEPT_BYTES: usize = 1 << 10;

/// The part of a schedule that devices run.
pub(crate) struct Segments {
    binaries: Binaries,
    kernels: Vec<Arc<Kernel>>,
    steps: Vec<Vec<Step>>,
    locations: Vec<Location>,
    accesses: Vec<Access>,
    /// The blocks of small results, such as losses and tokens, which loops often keep.
    kept: Vec<usize>,
}

/// What a run does with a block.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Read,
    Update,
    Write,
    /// It has no memory. The one kernel that uses it finds room.
    Private,
}

impl Access {
    pub fn of_blocks(schedule: &Schedule) -> Vec<Self> {
        let access = |block: &_| match block {
            Block::Parameter(_) | Block::Constants { .. } => Self::Read,
            Block::Donated(_) => Self::Update,
            Block::Fresh(_) => Self::Write,
            Block::Private(_) => Self::Private,
        };
        schedule.blocks.iter().map(access).collect()
    }
}

impl Segments {
    pub fn new(schedule: &Schedule, segments: &[&[Step]], binaries: Binaries) -> Self {
        let is_small = |&block: &usize| matches!(schedule.blocks[block], Block::Fresh(..=KEPT_BYTES));
        Self {
            binaries,
            kept: schedule.results.iter().copied().filter(is_small).collect(),
            kernels: schedule.kernels.clone(),
            steps: segments.iter().map(|steps| steps.to_vec()).collect(),
            locations: schedule.locations.to_vec(),
            accesses: Access::of_blocks(schedule),
        }
    }
}

pub(crate) struct Loaded<D: Driver> {
    pub segments: Vec<List<D>>,
    pub functions: Vec<D::Function>,
    /// One for each of the schedule's blocks. The workspace comes after them.
    pub accesses: Vec<Access>,
    pub workspace_bytes: usize,
    pub listing: String,
    pub first_run: Once,
    pub device: Arc<Device<D>>,
}

impl<D: Driver> Loaded<D> {
    pub fn new(
        work: &Segments,
        device: &Arc<Device<D>>,
        cache: &Cache,
        uses_libraries: bool,
    ) -> Result<Self> {
        let (driver, accesses) = (&device.driver, work.accesses.clone());
        let library = |call: &_| if uses_libraries { driver.plan(call) } else { Ok(None) };
        let mut translator = Translator::new(driver.properties(), &library, &work.kernels, &accesses);
        let mut lister =
            Lister { driver, translator: &mut translator, locations: &work.locations, kept: &work.kept };
        let segments = work.steps.iter().map(|steps| lister.list(steps)).collect::<Result<_>>()?;
        let (workspace_bytes, sources) = (translator.workspace_bytes, translator.into_sources());
        let (functions, listing) = compile::functions(driver, cache, &work.binaries, &sources)?;
        Ok(Self {
            segments,
            functions,
            accesses,
            workspace_bytes,
            listing,
            first_run: Once::new(),
            device: device.clone(),
        })
    }
}

impl<D: Driver> Drop for Loaded<D> {
    fn drop(&mut self) {
        self.device.retire((std::mem::take(&mut self.segments), std::mem::take(&mut self.functions)));
    }
}
