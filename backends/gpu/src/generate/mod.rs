//! Turns kernels into the C that CUDA, HIP and OpenCL share. The preludes hold all that differs.
//!
//! Every shape of kernel is written for a `block` and a `thread`, and keeps to these rules, most of which no
//! simulation enforces:
//! - All threads of a block reach each barrier, and all of a warp each shuffle: bounds guard only the accesses.
//! - Blocks exchange values only through atomics, or from one launch to the next.
//! - A vector access is aligned to its size, by what is known when the kernel is written.

mod analysis;
mod blocked_sum;
mod chip;
mod columns;
mod exchange;
mod fused_product;
mod map;
mod native;
pub(crate) mod pairs;
mod parameters;
mod partials;
mod product;
mod reduce;
mod rows;
mod scalar;
mod scan;
mod scatter;
mod sort;
mod text;
pub(crate) mod traffic;
mod transpose;
mod writer;

use std::fmt::Write;

use ferrule_compiler::Span;
use ferrule_compiler::kernel::{BlockOffset, Fold, Form, Kernel, Partials, Scalar};
use ferrule_pjrt::{Error, Result};

pub(crate) use chip::{Chip, MATRIX_SIDE, PORTABLE_ROWS};
pub(crate) use native::{Progress, native};
use product::Tiling;
use reduce::Teams;
use scan::{Pass, Walk};
pub(crate) use sort::{row_sums, sort};
use text::Text;
use writer::{Binding, Writer};

use crate::{Dialect, Properties, Source};

/// Every block of memory is aligned to this, and no access needs more.
pub(crate) const ALIGNMENT: usize = 64;
const BLOCK_THREADS: usize = 256;
/// HIP counts the threads of a launch in 32 bits.
const MOST_THREADS: usize = 1 << 31;
/// This many threads fill the largest devices. It is the same for all, so that a simulation runs the kernels
/// that hardware does.
const BUSY_THREADS: usize = 1 << 18;

/// Where launches overlap, every kernel starts with this statement.
const AWAIT: &str = "AWAIT_EARLIER";

/// The mark of a kernel that needs registers for loads. NVIDIA's compiler would rather wait for each load than keep
/// fewer threads on a processor, so it is told that this many are enough.
const MANY_LOADS: &str = "// Several loads are under way.";
const RESIDENT_THREADS: u32 = 1024;

/// What a shape of kernel may use.
#[derive(Clone)]
struct Limits {
    dialect: Dialect,
    chip: Chip,
    /// The size of a block: a power of two, and a multiple of the warp's width if there are shuffles.
    threads: usize,
    warp_width: usize,
    shared_bytes: usize,
    /// Past this, blocks take several turns.
    most_blocks: usize,
    busy_threads: usize,
    /// Whether there may be more launches than one.
    may_split: bool,
}

impl Limits {
    fn new(properties: &Properties, points: usize, most_threads: usize) -> Self {
        let most_threads = most_threads.min(1 << properties.block_threads.ilog2());
        let threads = points.min(most_threads).next_power_of_two().max(properties.warp_width);
        Self {
            dialect: properties.dialect,
            chip: Chip::new(properties),
            threads,
            warp_width: properties.warp_width,
            shared_bytes: properties.shared_bytes.min(32 << 10),
            most_blocks: MOST_THREADS / threads.max(2),
            busy_threads: BUSY_THREADS,
            may_split: true,
        }
    }
}

/// The memory behind one parameter of a launch.
#[derive(Clone, Copy)]
pub(crate) struct Argument {
    pub span: Span,
    pub is_written: bool,
}

impl Argument {
    pub fn of_kernel(kernel: &Kernel, places: &[BlockOffset]) -> Vec<Self> {
        let argument = |(buffer, &place): (&ferrule_compiler::kernel::Buffer, _)| Self {
            span: Span { place, byte_size: buffer.length * buffer.storage.byte_size() },
            is_written: false,
        };
        let mut arguments: Vec<_> = kernel.buffers.iter().zip(places).map(argument).collect();
        kernel.all_stores().for_each(|store| arguments[store.access.buffer].is_written = true);
        arguments
    }
}

/// The launches that run one kernel. Each takes some buffers, which count through the kernel's and then the scratch ones.
#[derive(Default)]
pub(crate) struct Launches {
    pub sources: Vec<(Source, Vec<usize>)>,
    pub scratch_bytes: Vec<usize>,
}

/// Generates a kernel whose buffers lie so far past a multiple of [`ALIGNMENT`].
pub(crate) fn kernel(kernel: &Kernel, misalignments: &[usize], properties: &Properties) -> Result<Launches> {
    check_types(kernel, properties)?;
    let mut generator = Generator { misalignments, properties, launches: Launches::default() };
    generator.kernel(kernel);
    Ok(generator.launches)
}

fn check_types(kernel: &Kernel, properties: &Properties) -> Result<()> {
    let mut bodies = kernel.combiner().map(|combiner| &combiner.body).into_iter().chain([&kernel.body]);
    if !properties.has_f64 && bodies.any(|body| body.types.contains(&Scalar::F64)) {
        return Err(Error::unimplemented(format!(
            "the program needs f64, which {} does not have; use f32, or turn jax_enable_x64 off",
            properties.name
        )));
    }
    Ok(())
}

struct Generator<'a> {
    misalignments: &'a [usize],
    properties: &'a Properties,
    launches: Launches,
}

impl Generator<'_> {
    fn kernel(&mut self, kernel: &Kernel) {
        let limits = &Limits::new(self.properties, kernel.point_count(), BLOCK_THREADS);
        match &kernel.form {
            Form::Map => self.launch(kernel, limits, |writer| writer.map()),
            Form::Scatter(combiner) => self.launch(kernel, limits, |writer| writer.scatter(combiner)),
            Form::Reduce { fold, finish } => {
                if self.fused_product(kernel, fold, finish).is_some() {
                    return;
                }
                let (tiling, teams) =
                    (Tiling::new(kernel, fold, finish, limits), Teams::new(kernel, fold, limits));
                let (parts, adjacent) =
                    tiling.as_ref().map_or((teams.parts, teams.by_row), |tiling| (tiling.parts, false));
                let split = self.split(kernel, fold, parts, adjacent);
                let (kernel, partials) =
                    split.as_ref().map_or((kernel, None), |(kernel, partials)| (kernel, Some(partials)));
                self.launch(kernel, limits, |writer| match &tiling {
                    Some(tiling) => writer.product(fold, finish, tiling, partials),
                    None => writer.reduce(fold, finish, &teams, partials),
                });
                partials.into_iter().for_each(|partials| self.kernel(&partials.folding(kernel)));
            }
            Form::Rows(rows) => self.rows(kernel, rows),
            Form::Scan(fold) => {
                let walk = &Walk::new(kernel, fold, limits);
                let Some((kernel, partials)) = &self.split(kernel, fold, walk.parts, walk.by_row) else {
                    return self.launch(kernel, limits, |writer| writer.scan(fold, walk, Pass::Only));
                };
                self.launch(kernel, limits, |writer| writer.scan(fold, walk, Pass::Totals(partials)));
                self.kernel(&partials.folding(kernel));
                self.launch(kernel, limits, |writer| writer.scan(fold, walk, Pass::Final(partials)));
            }
        }
    }

    /// The kernel with scratch buffers for its parts, if it has several.
    fn split(
        &mut self,
        kernel: &Kernel,
        fold: &Fold,
        parts: usize,
        adjacent: bool,
    ) -> Option<(Kernel, Partials)> {
        (parts > 1).then(|| {
            let mut extended = kernel.clone();
            let partials = Partials::add(&mut extended, fold, parts, adjacent);
            let added = &extended.buffers[kernel.buffers.len()..];
            self.launches
                .scratch_bytes
                .extend(added.iter().map(|buffer| buffer.length * buffer.storage.byte_size()));
            (extended, partials)
        })
    }

    fn launch(&mut self, kernel: &Kernel, limits: &Limits, shape: impl FnOnce(&mut Writer) -> usize) {
        let binding = |at| Binding {
            pointer: format!("p{at}"),
            misalignment: *self.misalignments.get(at).unwrap_or(&0),
        };
        let bindings: Vec<_> = (0..kernel.buffers.len()).map(binding).collect();
        let mut text = Text::default();
        let blocks = shape(&mut Writer::new(&mut text, kernel, limits, &bindings));
        let mut source = text.finish(bindings.len(), blocks, limits);
        let buffers = parameters::drop_unused(&mut source);
        self.launches.sources.push((source, buffers));
    }
}

/// The most arguments that a launch may have.
pub(crate) fn most_arguments(properties: &Properties) -> usize {
    properties.parameter_bytes / if properties.dialect == Dialect::OpenCl { 16 } else { 8 }
}

/// A module of some kernels' definitions. To compile quickly, it has only the preludes that they use.
pub(crate) fn module(properties: &Properties, kernels: &str) -> String {
    let matrix = Chip::new(properties).matrix;
    let unit = format!("#define {}\n", matrix.name);
    let layout = match properties.dialect {
        Dialect::Cuda if matrix.is_native => include_str!("prelude/matrix_mma.h"),
        _ => include_str!("prelude/matrix_rows.h"),
    };
    // Each part comes with the text that shows its use.
    let optional = [
        ("ARENA(", &unit[..]),
        ("ARENA(", include_str!("prelude/arena.h")),
        ("matrix_", include_str!("prelude/matrix.h")),
        ("matrix_", layout),
        (AWAIT, include_str!("prelude/overlap.h")),
        (sort::MARKER, &sort::prelude(properties)),
        ("warpgroup_", include_str!("prelude/warpgroup.h")),
    ];
    let used = optional.into_iter().filter(|(marker, _)| kernels.contains(marker));
    used.fold(prelude(properties.dialect), |text, (_, part)| text + part) + kernels
}

/// What every module starts with.
fn prelude(dialect: Dialect) -> String {
    let cuda = include_str!("prelude/cuda.h");
    let own = match dialect {
        Dialect::Cuda => {
            [cuda, "#define shuffle_u32(x, lane) __shfl_sync(0xffffffffu, (u32)(x), (i32)(lane))\n"]
        }
        Dialect::Hip => [cuda, "#define shuffle_u32(x, lane) __shfl((u32)(x), (i32)(lane))\n"],
        Dialect::OpenCl => [include_str!("prelude/opencl.h"), ""],
    };
    [own[0], own[1], include_str!("prelude/common.h")].concat()
}

/// A kernel's whole definition.
pub(crate) fn definition(name: &str, source: &Source, properties: &Properties) -> String {
    let Source { body, parameter_count, grid, read_only, .. } = source;
    let list = |parameter: &dyn Fn(usize) -> String| {
        (0..*parameter_count).map(parameter).collect::<Vec<_>>().join(", ")
    };
    if properties.dialect != Dialect::OpenCl {
        // Only reads are restricted, since a compiler may move a restricted write across a barrier.
        let qualifier = |at| if read_only.contains(&at) { " __restrict__" } else { "" };
        let (threads, parameters) = (grid.threads, list(&|at| format!("char*{} p{at}", qualifier(at))));
        let resident = (RESIDENT_THREADS / threads).max(1);
        let has_registers = properties.dialect == Dialect::Cuda && body.contains(MANY_LOADS);
        let threads = if has_registers { format!("{threads}, {resident}") } else { threads.to_string() };
        let wait =
            if Chip::new(properties).overlaps_launches { format!("  {AWAIT};\n") } else { String::new() };
        return format!(
            "\nextern \"C\" __global__ void __launch_bounds__({threads}) {name}({parameters}) {{\n{wait}{body}}}\n"
        );
    }
    let mut text = format!("\n__attribute__((reqd_work_group_size({}, 1, 1)))\n", grid.threads);
    if body.contains("shuffle_") || (body.contains(sort::MARKER) && properties.warp_width > 1) {
        let _ = writeln!(text, "__attribute__((intel_reqd_sub_group_size({})))", properties.warp_width);
    }
    let _ = writeln!(
        text,
        "__kernel void {name}({}) {{",
        list(&|at| format!("GLOBAL char* p{at}, u64 offset{at}"))
    );
    text.extend((0..*parameter_count).map(|at| format!("  p{at} += offset{at};\n")));
    text + body + "}\n"
}
