//! Matrices that stay in registers, spread over a block's threads as the matrix instructions spread their sums.
//!
//! That suits the totals that a loop adds products to. Whatever else uses such a matrix must work element by element.

use ferrule_compiler::kernel::{Affine, BlockOffset, Form, Kernel, Node, Role, Term};

use super::product::Product;
use super::survey::{Survey, loads};
use crate::generate::Limits;
use crate::generate::analysis::axes;
use crate::generate::chip::{MATRIX_SIDE, MatrixUnit};
use crate::generate::text::{Text, emit};
use crate::generate::writer::{Binding, Lanes, Writer};

/// The longest side of a block's tile, and the most words of it in one thread.
const LONGEST_SIDE: usize = 128;
const MOST_WORDS: usize = 64;
/// The most words of all matrices in one thread.
const KEPT_WORDS: usize = 128;

/// How the teams of a block share a tile of sums.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Layout {
    unit: MatrixUnit,
    /// The teams down the tile and across it, and the squares of each.
    teams: [usize; 2],
    pub tiles: [usize; 2],
}

impl Layout {
    /// The one that needs the fewest instructions for so many rows and columns.
    pub fn new(size: [usize; 2], limits: &Limits) -> Self {
        let unit = limits.chip.matrix;
        let count = limits.threads / unit.lanes;
        let with = |across: usize| {
            let teams = [count / across, across];
            let mut tiles = [0, 1].map(|at| size[at].min(LONGEST_SIDE).div_ceil(MATRIX_SIDE * teams[at]));
            while tiles[0] * tiles[1] * unit.sums > MOST_WORDS {
                let longer = usize::from(tiles[1] > tiles[0]);
                tiles[longer] = tiles[longer].div_ceil(2);
            }
            Self { unit, teams, tiles }
        };
        let cost = |layout: &Self| {
            let ([height, width], [down, across]) = (layout.size(), layout.tiles);
            size[0].div_ceil(height) * size[1].div_ceil(width) * (down * across + down + across)
        };
        (1..=count.ilog2())
            .map(|power| with(1 << power))
            .fold(with(1), |best, next| std::cmp::min_by_key(best, next, cost))
    }

    pub fn size(self) -> [usize; 2] {
        [0, 1].map(|at| self.teams[at] * self.tiles[at] * MATRIX_SIDE)
    }

    /// Those of one thread.
    pub fn words(self) -> usize {
        self.tiles[0] * self.tiles[1] * self.unit.sums
    }

    pub fn fits_arena(self, limits: &Limits) -> bool {
        4 * self.size()[0] * self.size()[1] <= limits.chip.shared_bytes / 3
    }

    /// Copies a matrix to the start of the arena.
    pub fn spill(self, text: &mut Text, words: &Binding) -> Binding {
        let [height, width] = self.size();
        text.arena(4 * height * width);
        emit!(text, "{{");
        self.declare_corner(text);
        self.open_words(text, 0);
        emit!(text, "((u32*)arena)[row * {width}u + column] = ((u32*){})[a0];", words.pointer);
        (0..2).for_each(|_| text.close());
        Binding { pointer: "arena".into(), misalignment: 0 }
    }

    /// Declares `corner0` and `corner1`, the first row and column of the thread's team.
    pub fn declare_corner(self, text: &mut Text) {
        let ([height, width], across) = (self.tiles.map(|count| count * MATRIX_SIDE), self.teams[1]);
        let team = format!("thread / {}u", self.unit.lanes);
        emit!(text, "u32 corner0 = {team} / {across}u * {height}u, corner1 = {team} % {across}u * {width}u;");
    }

    /// Opens a loop over a thread's words, as the positions along one more axis, with the `row` and `column` of each.
    pub fn open_words(self, text: &mut Text, axis: usize) {
        let (word, across) = (format!("a{axis}"), self.tiles[1]);
        let (square, at) = (format!("{word} / MATRIX_SUMS"), format!("{word} % MATRIX_SUMS"));
        emit!(text, "#pragma unroll");
        emit!(text, "for (u32 {word} = 0; {word} < {}u; {word}++) {{", self.words());
        emit!(text, "u32 row = corner0 + {square} / {across}u * {MATRIX_SIDE}u + MATRIX_ROW({at});");
        emit!(text, "u32 column = corner1 + {square} % {across}u * {MATRIX_SIDE}u + MATRIX_COLUMN({at});");
    }
}

/// The layout of each slot that can stay in fragments.
pub(super) fn layouts(survey: &Survey, limits: &Limits) -> Vec<Option<Layout>> {
    let products: Vec<_> = survey.runs.iter().map(|(kernel, _)| Product::new(kernel, limits)).collect();
    let filled = |(&(kernel, _), product): (&(&Kernel, _), &Option<Product>)| {
        let product = product.as_ref()?;
        Some(Layout::new(product.size(kernel), limits)).filter(|&layout| product.fills(kernel, layout))
    };
    let mut of_runs: Vec<_> = survey.runs.iter().zip(&products).map(filled).collect();
    let mut users = vec![Vec::new(); survey.slots.len()];
    for (run, (_, places)) in survey.runs.iter().enumerate() {
        places.iter().enumerate().for_each(|(buffer, &place)| users[survey.slot(place)].push((run, buffer)));
    }
    let mut room = KEPT_WORDS;
    let layout = |(slot, users): (&super::survey::Slot, Vec<(usize, usize)>)| {
        let layout = users.iter().find_map(|&(run, _)| of_runs[run].filter(|_| products[run].is_some()))?;
        let count = layout.size()[0] * layout.size()[1];
        let agrees = |&(run, buffer): &(usize, usize)| {
            let (kernel, places): (&Kernel, &[BlockOffset]) = survey.runs[run];
            let order = match &products[run] {
                Some(product) if of_runs[run] == Some(layout) => product.result_axes(),
                None if kernel.form == Form::Map && of_runs[run].is_none_or(|it| it == layout) => {
                    axes(kernel, Role::Parallel)
                }
                _ => return false,
            };
            kernel.extent(Role::Parallel) == count
                && places[buffer].byte_offset == slot.bytes.start
                && is_in_order(kernel, buffer, &order)
        };
        let fits = slot.is_private && slot.element_bytes == Some(4) && slot.bytes.len() == 4 * count;
        room = room.checked_sub(layout.words()).filter(|_| fits && users.iter().all(agrees))?;
        users.iter().for_each(|&(run, _)| of_runs[run] = Some(layout));
        Some(layout)
    };
    survey.slots.iter().zip(users).map(layout).collect()
}

/// Whether each use of a buffer is of the point's own element, in the row-major order of some axes, and no factor's.
fn is_in_order(kernel: &Kernel, buffer: usize, order: &[usize]) -> bool {
    let (mut own, mut stride) = (Affine::default(), 1);
    for &axis in order.iter().rev() {
        own.add_term(Term::Axis(axis as u32), stride);
        stride *= kernel.axes[axis].extent as i64;
    }
    let accesses = loads(kernel).chain(kernel.all_stores().map(|store| &store.access));
    accesses.filter(|access| access.buffer == buffer).all(|access| access.index == own)
}

/// The kernel with some buffers as a thread's words, whose positions are those of [`Layout::open_words`].
pub(super) fn in_words(kernel: &Kernel, is_fragment: impl Fn(usize) -> bool) -> Kernel {
    let (mut kernel, word) = (kernel.clone(), Affine::axis(kernel.axes.len()));
    let finish = if let Form::Reduce { finish, .. } = &mut kernel.form { &mut finish[..] } else { &mut [] };
    let stores = kernel.stores.iter_mut().chain(finish).map(|store| &mut store.access);
    let loads = kernel
        .body
        .nodes
        .iter_mut()
        .filter_map(|node| if let Node::Load(it) = node { Some(&mut **it) } else { None });
    stores
        .chain(loads)
        .filter(|access| is_fragment(access.buffer))
        .for_each(|access| access.index = word.clone());
    kernel
}

impl Writer<'_> {
    /// A map whose points are spread over the threads as a tile's sums are.
    pub(super) fn map_fragments(&mut self, layout: Layout) {
        let kernel = self.kernel;
        emit!(self.text, "{{");
        layout.declare_corner(self.text);
        layout.open_words(self.text, kernel.axes.len());
        self.position("point", &format!("row * {}u + column", layout.size()[1]));
        self.decode("point", &axes(kernel, Role::Parallel), Lanes::ONE);
        self.store_all(&mut self.values(Lanes::ONE, &[]), &kernel.stores);
        self.close_points();
    }
}
