//! Stable sorts of rows, which may keep only their first elements.
//!
//! | Rows | Kernel |
//! |---|---|
//! | Short, with few elements kept | `pick.h`: a team of lanes takes out the least, again and again |
//! | Short | `merge.h`: a merge sort in shared memory |
//! | Far longer than what is kept | `select.h`: each tile keeps that many, which makes shorter rows |
//! | Any other | `radix.h`: a radix sort, in one launch if a block holds the row, and else one for each digit |
//!
//! Keys move as they are, and their order is worked out in registers.

mod row_sums;
mod template;

use ferrule_compiler::kernel::BlockOffset;
use ferrule_stablehlo::{ElementType, Family, KeyOrder, Literal, Type};

pub(crate) use self::row_sums::row_sums;
use self::template::Launch;
pub(super) use self::template::{MARKER, prelude};
use super::{ALIGNMENT, BLOCK_THREADS, BUSY_THREADS};
use crate::{Plan, Properties, Stage};

/// The keys that a thread holds in registers.
const MOST_ITEMS: usize = 16;
/// Past this many, picking elements one by one costs more than counting digits.
const MOST_PICKS: usize = 16;
/// The elements that each lane of a team should look through for a pick, and the most that it can.
const PICKED_ITEMS: [usize; 2] = [8, 32];
/// Selecting pays if it leaves no more than one in so many elements.
const SELECTIVITY: usize = 4;
const WANTED_SELECTIVITY: usize = 16;
/// The largest block of any device.
const LARGEST_BLOCK: usize = 1024;

/// Rows of keys, and what goes with them: values, or else the keys' positions or nothing.
#[derive(Clone, Copy)]
struct Arrays {
    length: usize,
    keys: BlockOffset,
    values: Option<BlockOffset>,
}

struct Sort<'a, R> {
    rows: usize,
    keep: usize,
    key: ElementType,
    order: KeyOrder,
    /// Of each value or position, or 0.
    value_bytes: usize,
    properties: &'a Properties,
    /// The most threads in a block, as a power of two.
    most_threads: usize,
    workspace_block: usize,
    plan: Plan<R>,
    moved_bytes: usize,
}

/// The plan of an [`Intrinsic::Sort`](ferrule_stablehlo::Intrinsic::Sort).
pub(crate) fn sort<R>(
    order: KeyOrder,
    operands: &[Type],
    results: &[Type],
    properties: &Properties,
) -> Plan<R> {
    let arrays = |types: &[Type], first: usize| Arrays {
        length: types[0].shape[types[0].rank() - 1],
        keys: BlockOffset { block: first, byte_offset: 0 },
        values: (types.len() > 1).then_some(BlockOffset { block: first + 1, byte_offset: 0 }),
    };
    let (from, to) = (arrays(operands, 0), arrays(results, operands.len()));
    let mut sort = Sort {
        rows: operands[0].element_count() / from.length,
        keep: to.length,
        key: operands[0].element,
        order,
        value_bytes: results.get(1).map_or(0, |values| values.element.byte_size()),
        properties,
        most_threads: LARGEST_BLOCK.min(1 << properties.block_threads.ilog2()),
        workspace_block: operands.len() + results.len(),
        plan: Plan { workspace_bytes: 0, stages: Vec::new() },
        moved_bytes: 0,
    };
    sort.sort(from, to);
    // The passes share one kernel, so the first launch reports for all.
    let own_bytes = operands.iter().chain(results).map(Type::byte_size).sum();
    if let (Stage::Source(source), _) = &mut sort.plan.stages[0] {
        source.traffic.pass(sort.moved_bytes.saturating_sub(own_bytes));
    }
    sort.plan
}

impl<R> Sort<'_, R> {
    fn sort(&mut self, from: Arrays, to: Arrays) {
        let (length, keep, warp) = (from.length, self.keep, self.properties.warp_width);
        let threads = BLOCK_THREADS.min(self.most_threads);
        let team = length.div_ceil(PICKED_ITEMS[0]).next_power_of_two().min(warp);
        let selected_tile = self.most_threads * MOST_ITEMS.min(warp);
        if keep <= MOST_PICKS && 2 * keep <= length && length <= team * PICKED_ITEMS[1] {
            let launch =
                self.moving(threads, from, to).constants(&[("TEAM", team), ("ITEMS", length.div_ceil(team))]);
            self.push(launch, include_str!("pick.h"), self.rows.div_ceil(threads / team));
        } else if length <= threads {
            let tile = length.next_power_of_two();
            let launch = self.moving(threads, from, to).constants(&[("TILE", tile)]);
            self.push(launch, include_str!("merge.h"), self.rows.div_ceil(threads / tile));
        } else if SELECTIVITY * keep <= length.min(selected_tile) {
            let fewer = self.select(from);
            self.sort(fewer, to);
        } else {
            self.radix(from, to);
        }
    }

    fn select(&mut self, from: Arrays) -> Arrays {
        let (length, keep, most_items) = (from.length, self.keep, MOST_ITEMS.min(self.properties.warp_width));
        // A larger block takes longer, but may save a launch.
        let wanted =
            if length <= self.most_threads * most_items { length } else { WANTED_SELECTIVITY * keep };
        let threads =
            wanted.div_ceil(most_items).next_power_of_two().max(BLOCK_THREADS).min(self.most_threads);
        let items = length.div_ceil(threads).min(most_items);
        let (tile, tiles) = (items * threads, length.div_ceil(items * threads));
        let to = self.scratch_arrays(length / tile * keep + keep.min(length % tile));
        let constants = [("ITEMS", items), ("TILES", tiles), ("KEPT", to.length)];
        let launch = self.moving(threads, from, to).constants(&constants);
        self.push(launch, include_str!("select.h"), self.rows * tiles);
        to
    }

    fn radix(&mut self, from: Arrays, to: Arrays) {
        let (length, threads) = (from.length, BLOCK_THREADS.min(self.most_threads));
        let (bins, passes) = (1 << self.digit_bits(), self.key.bits() as usize / self.digit_bits());
        let warps = threads / self.properties.warp_width;
        let room = self.properties.shared_bytes - 4 * (warps * bins + warps + bins) - ALIGNMENT;
        let most_items = (room / threads / (self.key.byte_size() + self.value_bytes)).min(MOST_ITEMS);
        let mut tiles = length.div_ceil(most_items * threads);
        if tiles > 1 {
            // Smaller tiles are done sooner where the large ones would leave the device idle.
            tiles = tiles.max((BUSY_THREADS / 4 / threads / self.rows).min(length / (4 * threads)));
        }
        let items = length.div_ceil(tiles * threads);
        let tiles = length.div_ceil(items * threads);
        let board =
            (tiles > 1).then(|| self.board(from, threads, tiles, passes * self.rows * (tiles + 1) + 1));
        let launches = if tiles > 1 { passes } else { 1 };
        // The passes go back and forth, and the results serve as one of the two places if they have room.
        let spare = if launches > 1 { self.scratch_arrays(length) } else { to };
        let other = if launches > 2 && to.length < length { self.scratch_arrays(length) } else { to };
        let mut read = from;
        for left in (0..launches).rev() {
            let written = if left == 0 { to } else { [other, spare][left % 2] };
            // The first pass has a parameter for positions too, so that all are one kernel.
            let values = read.values.or((tiles > 1 && self.value_bytes > 0).then_some(read.keys));
            let launch = self.launch(threads, from).array("u32", "board", board);
            let launch = Self::with_arrays(launch, Arrays { values, ..read }, written);
            let launch = launch.constants(&[("ITEMS", items), ("TILES", tiles)]);
            self.push(launch, include_str!("radix.h"), self.rows * tiles);
            self.moved_bytes += self.byte_size(read) + self.byte_size(written);
            read = written;
        }
    }

    /// The words through which the blocks of a radix sort find their places, made ready for its first pass.
    fn board(&mut self, from: Arrays, threads: usize, tiles: usize, lines: usize) -> BlockOffset {
        let byte_size = (4 * lines) << self.digit_bits();
        let (board, vectors) = (self.scratch(byte_size), byte_size / 16);
        let clear = Launch::new(threads).declare(&format!("const u64 vectors = {vectors}ul;"));
        self.push(
            clear.array("u32", "board", Some(board)),
            include_str!("clear.h"),
            vectors.div_ceil(threads),
        );
        let items = (self.rows * from.length / (BUSY_THREADS / 8)).clamp(1, MOST_ITEMS / 2);
        let parts = (BUSY_THREADS / threads).div_ceil(self.rows).min(from.length.div_ceil(items * threads));
        let launch = self.launch(threads, from).array("u32", "board", Some(board)).array(
            "Key",
            "keys",
            Some(from.keys),
        );
        let launch = launch.constants(&[("ITEMS", items), ("TILES", tiles), ("PARTS", parts)]);
        self.push(launch, include_str!("count.h"), self.rows * parts);
        // The parts of a row all load and store its starts.
        if let Some((Stage::Source(source), _)) = self.plan.stages.last_mut() {
            source.traffic.reread(2 * byte_size / (tiles + 1), parts as f64);
        }
        // The board is cleared, written and read.
        self.moved_bytes += 3 * byte_size + self.byte_size(Arrays { values: None, ..from });
        board
    }

    /// A thread looks after each value of a digit, and each warp has a counter for it.
    fn digit_bits(&self) -> usize {
        if self.most_threads >= 256 && self.properties.warp_width >= 16 { 8 } else { 4 }
    }

    fn launch(&self, threads: usize, from: Arrays) -> Launch {
        let (bits, KeyOrder { descending, total_order }) = (self.key.bits() as usize, self.order);
        let (sign, family) = (1u64 << (bits - 1), self.key.family());
        let infinity = match family {
            Family::Float => Literal::from_f64(Type::scalar(self.key), f64::INFINITY).bits(0) as u64,
            _ => 0,
        };
        let flip =
            if descending { sign | (sign - 1) } else { 0 } ^ if family == Family::Signed { sign } else { 0 };
        let last_key = match (family, descending) {
            (Family::Float, false) => sign - 1,
            (Family::Float, true) if total_order => sign | (sign - 1),
            (Family::Float, true) => sign | infinity,
            _ => (sign | (sign - 1)) ^ flip,
        };
        let (word, value) = (bits.max(32), 8 * self.value_bytes.max(1));
        Launch::new(threads)
            .declare(&format!("typedef u{bits} Key; typedef u{word} Word; typedef u{value} Value;"))
            .declare(&format!("const Word sign = {sign:#x}ul, infinity = {infinity:#x}ul;"))
            .declare(&format!("const Word flip = {flip:#x}ul, last_key = {last_key:#x}ul;"))
            .declare(&format!("const u64 rows = {}ul;", self.rows))
            .constants(&[
                ("LENGTH", from.length),
                ("KEEP", self.keep),
                ("IS_TOTAL", total_order.into()),
                ("CARRIES", (self.value_bytes > 0).into()),
                ("HAS_VALUES", from.values.is_some().into()),
                ("DIGIT_BITS", self.digit_bits()),
                ("BINS", 1 << self.digit_bits()),
                ("PASSES", bits / self.digit_bits()),
            ])
    }

    fn with_arrays(launch: Launch, from: Arrays, to: Arrays) -> Launch {
        let launch = launch.array("Key", "keys", Some(from.keys)).array("Value", "values", from.values);
        launch.array("Key", "sorted_keys", Some(to.keys)).array("Value", "carried", to.values)
    }

    /// A launch that reads all the keys, and copies the elements that it keeps.
    fn moving(&mut self, threads: usize, from: Arrays, to: Arrays) -> Launch {
        self.moved_bytes += self.byte_size(from) + self.byte_size(to);
        Self::with_arrays(self.launch(threads, from), from, to)
    }

    fn push(&mut self, launch: Launch, template: &str, blocks: usize) {
        self.plan.stages.push(launch.finish(template, blocks));
    }

    fn byte_size(&self, arrays: Arrays) -> usize {
        self.rows * arrays.length * (self.key.byte_size() + arrays.values.map_or(0, |_| self.value_bytes))
    }

    fn scratch(&mut self, byte_size: usize) -> BlockOffset {
        let byte_offset = self.plan.workspace_bytes;
        self.plan.workspace_bytes += byte_size.next_multiple_of(4 * ALIGNMENT);
        BlockOffset { block: self.workspace_block, byte_offset }
    }

    fn scratch_arrays(&mut self, length: usize) -> Arrays {
        let (count, value_bytes) = (self.rows * length, self.value_bytes);
        let keys = self.scratch(count * self.key.byte_size());
        Arrays { length, keys, values: (value_bytes > 0).then(|| self.scratch(count * value_bytes)) }
    }
}
