//! Kernels that are written in C, and take their sizes as constants.

use std::fmt::Write;

use ferrule_compiler::kernel::BlockOffset;

use crate::generate::MOST_THREADS;
use crate::{Dialect, Grid, Properties, Source, Stage};

/// Every such kernel has this text.
pub(in crate::generate) const MARKER: &str = "WARPS = THREADS / WARP_WIDTH";

/// What a module with such a kernel needs.
pub(in crate::generate) fn prelude(properties: &Properties) -> String {
    let (width, dialect) =
        (properties.warp_width, if properties.dialect == Dialect::Hip { "#define IS_HIP\n" } else { "" });
    // Intel's compiler for CPUs takes seconds over unrolled shuffles, and keeps no array in registers across one.
    let pragma = if properties.compiles_singly { "unroll 1" } else { "unroll" };
    format!(
        "#define WARP_WIDTH {width}\n#define SORT_UNROLL _Pragma(\"{pragma}\")\n{dialect}{}",
        include_str!("../prelude/sort.h")
    )
}

/// One launch of a template. It sees `block`, `thread`, `lane` and `warp`, and the constants `THREADS` and `WARPS`.
pub(super) struct Launch {
    threads: usize,
    declarations: String,
    places: Vec<BlockOffset>,
}

impl Launch {
    pub fn new(threads: usize) -> Self {
        let declarations = format!("  enum {{ THREADS = {threads}, {MARKER} }};\n");
        Self { threads, declarations, places: Vec::new() }
    }

    pub fn declare(mut self, declaration: &str) -> Self {
        _ = writeln!(self.declarations, "  {declaration}");
        self
    }

    /// Each is below 2^31.
    pub fn constants(self, constants: &[(&str, usize)]) -> Self {
        let list: Vec<_> = constants.iter().map(|(name, value)| format!("{name} = {value}")).collect();
        self.declare(&format!("enum {{ {} }};", list.join(", ")))
    }

    /// Adds a parameter. An array with no place is named only in code that never runs.
    pub fn array(mut self, ty: &str, name: &str, place: Option<BlockOffset>) -> Self {
        let pointer = place.map_or("0".into(), |_| format!("p{}", self.places.len()));
        self.places.extend(place);
        self.declare(&format!("GLOBAL {ty}* {name} = (GLOBAL {ty}*){pointer};"))
    }

    pub fn finish<R>(self, template: &str, count: usize) -> (Stage<R>, Vec<BlockOffset>) {
        let Self { threads, declarations: mut body, places } = self;
        let blocks = count.min(MOST_THREADS / threads);
        let template = template.replace("#include \"sum.h\"", include_str!("sum.h"));
        let lines = template.lines().filter(|line| !line.trim().is_empty() && !line.trim().starts_with("//"));
        // OpenCL has shared arrays only in a kernel's outermost scope.
        let (arrays, statements): (Vec<_>, Vec<_>) = lines.partition(|line| line.starts_with("SHARED "));
        let (opening, closing) = match count > blocks {
            true => (
                format!("for (u64 block = BLOCK; block < {count}ul; block += {blocks}u) {{"),
                "SHARED_BARRIER; }",
            ),
            false => ("{ u64 block = BLOCK;".into(), "}"),
        };
        let start =
            ["u32 thread = THREAD, lane = thread % WARP_WIDTH, warp = thread / WARP_WIDTH;", &opening];
        for line in arrays.into_iter().chain(start).chain(statements).chain([closing]) {
            _ = writeln!(body, "  {line}");
        }
        let grid = Grid { blocks: blocks as u32, threads: threads as u32, shared_bytes: 0 };
        let source = Source {
            body,
            parameter_count: places.len(),
            grid,
            read_only: Vec::new(),
            traffic: Default::default(),
        };
        (Stage::Source(source), places)
    }
}
