//! What a thread computes for each of its pairs.

use ferrule_compiler::kernel::{Affine, Binary, Node, NodeId, Scalar};
use ferrule_compiler::pairs::{Pairs, Side, Total};

use super::products::suffix;
use super::{Pass, put};
use crate::generate::scalar::{self, from_bits, type_name};
use crate::generate::writer::{Lanes, Values};

/// Any further vectors of the walked side are computed for each pair.
const MOST_VECTORS: usize = 16;

/// The nodes that pairs use, and that are computed once for each position of one side.
pub(super) struct Hoisted {
    /// These stay in registers.
    pub own: Vec<NodeId>,
    /// These go through shared memory.
    pub walked: Vec<NodeId>,
}

impl Hoisted {
    pub fn new(pairs: &Pairs) -> Self {
        const OWN: u8 = 1;
        const WALKED: u8 = 2;
        const LOADED: u8 = 4;
        let sides = |index: &Affine| {
            let has = |side| {
                pairs.axes.iter().enumerate().any(|(axis, own)| own.1 == side && index.stride(axis) != 0)
            };
            (u8::from(has(Side::Own)) * OWN) | (u8::from(has(Side::Walked)) * WALKED)
        };
        let (body, mut sources) = (&pairs.body, Vec::<u8>::new());
        for node in &body.nodes {
            let own = match node {
                Node::Parameter(_) => OWN | WALKED,
                Node::Index(index) => sides(index),
                Node::Load(access) => sides(&access.index) | LOADED,
                _ => 0,
            };
            sources.push(node.operands().iter().fold(own, |all, operand| all | sources[operand.index()]));
        }
        let is_own = |node: NodeId| sources[node.index()] != 0 && sources[node.index()] & WALKED == 0;
        let is_walked =
            |node: NodeId| sources[node.index()] == WALKED | LOADED && body.types[node.index()].bits() <= 32;
        let mut used: Vec<_> = roots(pairs).collect();
        for node in body.needed_beyond(roots(pairs), |node| is_own(node) || is_walked(node)) {
            used.extend(body.nodes[node.index()].operands());
        }
        used.sort_unstable();
        used.dedup();
        let walked = used.iter().copied().filter(|&node| is_walked(node)).take(MOST_VECTORS).collect();
        Self { own: used.into_iter().filter(|&node| is_own(node)).collect(), walked }
    }
}

fn roots(pairs: &Pairs) -> impl Iterator<Item = NodeId> {
    let weights = pairs.mixtures.iter().flat_map(|mixture| mixture.weights.iter().copied());
    pairs
        .totals
        .iter()
        .map(|total| total.term)
        .chain(weights)
        .chain(pairs.stores.iter().map(|store| store.value))
}

/// What a total starts from.
pub(super) fn neutral(op: Binary) -> String {
    let number = match op {
        Binary::Maximum => f32::NEG_INFINITY,
        Binary::Minimum => f32::INFINITY,
        _ => 0.0,
    };
    scalar::constant(Scalar::F32, number.to_bits().into())
}

pub(super) fn combined(op: Binary, a: &str, b: &str) -> String {
    scalar::binary(op, Scalar::F32, a, b)
}

/// What multiplies sums that were made with the maximum `old`, once that is `new`.
pub(super) fn rescaling(old: &str, new: &str) -> String {
    format!(
        "exp2_estimate(({old} - ({new} == {} ? 0 : {new})) * {:?}f)",
        neutral(Binary::Maximum),
        std::f32::consts::LOG2_E
    )
}

impl<'a> Pass<'a> {
    /// No values yet, but for some totals.
    pub(super) fn values(&self, totals: &[String]) -> Values<'a> {
        let scores = (0..self.pairs.scores.len()).map(|number| format!("scores{number}[chunk][at]"));
        self.writer.values(Lanes::ONE, &scores.chain(totals.iter().cloned()).collect::<Vec<_>>())
    }

    /// Declares the totals of the thread's rows, and the nodes that are fixed for each.
    pub(super) fn start_rows(&mut self) {
        let (pairs, nodes, mut values) = (self.pairs, &self.hoisted.own, self.values(&[]));
        for node in nodes {
            put!(self, "{} own{}[MATRIX_ROWS];", type_name(pairs.body.types[node.index()]), node.index());
        }
        (0..pairs.totals.len()).for_each(|number| put!(self, "f32 total{number}[MATRIX_ROWS];"));
        self.open_rows();
        self.writer.compute(&mut values, nodes.iter().copied());
        nodes.iter().for_each(|&node| put!(self, "own{}[slot] = {};", node.index(), values.get(node, 0)));
        for (number, total) in pairs.totals.iter().enumerate() {
            put!(self, "total{number}[slot] = {};", neutral(total.op));
        }
        self.close(1);
    }

    /// The totals of the current row. Those whose op `is_wanted` are from all the threads that share it.
    pub(super) fn row_totals(&mut self, is_wanted: fn(Binary) -> bool) -> Vec<String> {
        let pairs = self.pairs;
        let total = |(number, total): (usize, &Total)| {
            let name = self.writer.text.define("f32", &format!("total{number}[slot]"));
            if is_wanted(total.op) && (number > 0 || !pairs.is_running) {
                self.across_row(total.op, &name);
            }
            name
        };
        pairs.totals.iter().enumerate().map(total).collect()
    }

    fn across_row(&mut self, op: Binary, variable: &str) {
        put!(self, "#define COMBINED(a, b) {}", combined(op, "a", "b"));
        put!(self, "MATRIX_ACROSS_ROW({variable}, COMBINED);");
        put!(self, "#undef COMBINED");
    }

    /// Opens a loop over the thread's pairs in a chunk, and gives what is known of each.
    fn open_pairs(&mut self) -> Values<'a> {
        let (pairs, width) = (self.pairs, self.tiling.width);
        self.open("at", self.tiling.unit.sums);
        put!(
            self,
            "u32 slot = MATRIX_SLOT(at), column = strip + chunk * 16 + MATRIX_COLUMN(at), walked = tile * {width}u + column;"
        );
        self.enter_row();
        self.decode(Side::Walked, "walked", self.tiling.strip);
        let mut values = self.values(
            &(0..pairs.totals.len()).map(|number| format!("total{number}[slot]")).collect::<Vec<_>>(),
        );
        self.hoisted.own.iter().for_each(|&node| values.set(node, format!("own{}[slot]", node.index())));
        for (number, &node) in self.hoisted.walked.iter().enumerate() {
            values.set(
                node,
                from_bits(pairs.body.types[node.index()], &self.vector(number, "stage", "column")),
            );
        }
        values
    }

    /// A pair's term, or what changes nothing if the pair lies past the end of the walk.
    fn inside(&mut self, term: &str, op: Binary) -> String {
        match self.pairs.extent(Side::Walked) {
            length if length.is_multiple_of(self.tiling.strip) => term.to_owned(),
            length => {
                self.writer.text.define("f32", &format!("walked < {length}u ? {term} : {}", neutral(op)))
            }
        }
    }

    /// Turns the strip's scores into weights, and adds its terms to the totals.
    pub(super) fn elements(&mut self) {
        let (pairs, chunks, ty) = (self.pairs, self.tiling.chunks(), suffix(self.pairs.element));
        let totals = || pairs.totals.iter().enumerate().skip(pairs.is_running.into());
        let weights = || {
            let parts = pairs.mixtures.iter().map(|mixture| mixture.weights.iter().enumerate());
            parts.enumerate().flat_map(|(number, parts)| {
                parts.map(move |(part, &node)| (format!("{number}_{part}"), node))
            })
        };
        if pairs.is_running {
            self.raise_maximum();
        }
        // Each strip's terms are added apart, so that the error of a long sum stays small.
        for (number, total) in totals() {
            put!(
                self,
                "f32 terms{number}[MATRIX_ROWS] = {{{}}};",
                vec![neutral(total.op); self.tiling.unit.rows].join(", ")
            );
        }
        weights().for_each(|(name, _)| put!(self, "matrix_left weights{name}[{chunks}];"));
        self.open("chunk", chunks);
        weights().for_each(|(name, _)| put!(self, "f32 wide{name}[MATRIX_SUMS];"));
        let mut values = self.open_pairs();
        if pairs.is_running {
            values.set(pairs.totals[0].term, "held[chunk][at]".into());
        }
        self.writer.compute(&mut values, roots(pairs));
        for (number, total) in totals() {
            let (terms, term) =
                (format!("terms{number}[slot]"), self.inside(values.get(total.term, 0), total.op));
            put!(self, "{terms} = {};", combined(total.op, &terms, &term));
        }
        for (name, node) in weights() {
            let weight = self.inside(values.get(node, 0), Binary::Add);
            put!(self, "wide{name}[at] = {weight};");
        }
        if !pairs.stores.is_empty() {
            put!(
                self,
                "if (own < {}u && walked < {}u) {{",
                pairs.extent(Side::Own),
                pairs.extent(Side::Walked)
            );
            self.writer.store_all(&mut values, &pairs.stores);
            self.close(1);
        }
        self.close(1);
        weights()
            .for_each(|(name, _)| put!(self, "weights{name}[chunk] = matrix_from_sums_{ty}(wide{name});"));
        self.close(1);
        self.open("slot", self.tiling.unit.rows);
        for (number, total) in totals() {
            let own = format!("total{number}[slot]");
            put!(self, "{own} = {};", combined(total.op, &own, &format!("terms{number}[slot]")));
        }
        self.close(1);
    }

    /// Takes the strip into the running maximum, and scales the sums to suit it.
    fn raise_maximum(&mut self) {
        let (pairs, chunks, rows) = (self.pairs, self.tiling.chunks(), self.tiling.unit.rows);
        let so_far: Vec<_> = (0..rows).map(|slot| format!("total0[{slot}]")).collect();
        put!(
            self,
            "f32 held[{chunks}][MATRIX_SUMS], scale[MATRIX_ROWS], most[MATRIX_ROWS] = {{{}}};",
            so_far.join(", ")
        );
        self.open("chunk", chunks);
        let (mut values, term) = (self.open_pairs(), pairs.totals[0].term);
        self.writer.compute(&mut values, [term]);
        let term = self.inside(values.get(term, 0), Binary::Maximum);
        put!(self, "held[chunk][at] = {term};");
        put!(self, "most[slot] = {};", combined(Binary::Maximum, "most[slot]", &term));
        self.close(2);
        self.open("slot", rows);
        self.across_row(Binary::Maximum, "most[slot]");
        put!(self, "scale[slot] = {};", rescaling("total0[slot]", "most[slot]"));
        put!(self, "total0[slot] = most[slot];");
        (1..pairs.totals.len()).for_each(|number| put!(self, "total{number}[slot] *= scale[slot];"));
        self.close(1);
        (0..pairs.mixtures.len()).for_each(|number| self.scale_sums(number, "scale"));
    }
}
