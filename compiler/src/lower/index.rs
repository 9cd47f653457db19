//! Index arithmetic that knows the range of each term, so that most divisions and bounds checks vanish.

use ferrule_stablehlo::{ElementType, Family};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::kernel::{Affine, Axis, Binary, Builder, Comparison, Node, NodeId, Role, Scalar, Term, Unary};

/// One index for each dimension of an array.
pub(super) type Index = SmallVec<[Affine; 4]>;

/// The least and the greatest value, over the whole grid.
pub(super) type Range = (i64, i64);

/// The factors, outermost first, into which dimensions of the grid are split, by the dimensions' numbers.
pub(super) type Splits = FxHashMap<usize, Vec<usize>>;

/// Past this range, or this many terms, a remainder of a remainder becomes a node of its own.
const LOOSEST_WIDTH: u64 = 1 << 24;
const LOOSEST_TERMS: usize = 8;

pub(super) struct Indexer {
    pub builder: Builder,
    pub axes: Vec<Axis>,
    splits: Splits,
    /// For each axis, its dimension and its position among that dimension's factors.
    origins: Vec<(usize, usize)>,
    dimension_count: usize,
    ranges: FxHashMap<NodeId, Range>,
    /// Divisions that would vanish if an axis were split: the node, the axis and the inner extent.
    wishes: Vec<(NodeId, usize, usize)>,
}

impl Indexer {
    pub fn new(splits: Splits, has_hardware_maths: bool) -> Self {
        let (builder, ranges) = (Builder::new(has_hardware_maths), FxHashMap::default());
        Self {
            builder,
            axes: Vec::new(),
            splits,
            origins: Vec::new(),
            dimension_count: 0,
            ranges,
            wishes: Vec::new(),
        }
    }

    /// Adds a dimension to the grid, and gives the position along it.
    pub fn dimension(&mut self, size: usize, role: Role) -> Affine {
        let number = self.dimension_count;
        self.dimension_count += 1;
        let whole = [size];
        let mut position = Affine::default();
        for (factor, &extent) in self.splits.get(&number).map_or(&whole[..], Vec::as_slice).iter().enumerate()
        {
            if extent > 1 {
                position = position.scaled(extent as i64, 0);
                position.add_term(Term::Axis(self.axes.len() as u32), 1);
                self.axes.push(Axis { extent, role });
                self.origins.push((number, factor));
            }
        }
        position
    }

    pub fn dimensions(&mut self, shape: &[usize], role: Role) -> Index {
        shape.iter().map(|&size| self.dimension(size, role)).collect()
    }

    /// A finer grid on which some of the divisions that `is_live` keeps are not needed.
    pub fn finer_splits(
        &self,
        is_live: impl Fn(NodeId) -> bool,
        may_split: impl Fn(Axis) -> bool,
    ) -> Option<Splits> {
        let mut wishes: Vec<_> = self
            .wishes
            .iter()
            .filter(|&&(node, axis, _)| is_live(node) && may_split(self.axes[axis]))
            .collect();
        // Inner axes first, so that a split does not move the factors that later ones refer to.
        wishes.sort_by_key(|&&(_, axis, _)| std::cmp::Reverse(axis));
        wishes.dedup_by_key(|(_, axis, _)| *axis);
        let mut splits = (!wishes.is_empty()).then(|| self.splits.clone())?;
        for &&(_, axis, inner) in &wishes {
            let ((dimension, factor), extent) = (self.origins[axis], self.axes[axis].extent);
            splits
                .entry(dimension)
                .or_insert_with(|| vec![extent])
                .splice(factor..=factor, [extent / inner, inner]);
        }
        Some(splits)
    }

    pub fn range(&self, index: &Affine) -> Range {
        index.terms.iter().fold((index.constant, index.constant), |(least, most), &(term, coefficient)| {
            let (low, high) = match term {
                Term::Axis(axis) => (0, self.axes[axis as usize].extent as i64 - 1),
                Term::Node(node) => self.ranges.get(&node).copied().unwrap_or((i64::MIN, i64::MAX)),
            };
            let ends = [low.saturating_mul(coefficient), high.saturating_mul(coefficient)];
            let widen = |bound: i64, end: i64, limit| {
                if bound == limit || end == limit { limit } else { bound.saturating_add(end) }
            };
            (widen(least, ends[0].min(ends[1]), i64::MIN), widen(most, ends[0].max(ends[1]), i64::MAX))
        })
    }

    fn bounded(&mut self, node: NodeId, range: Range) -> Affine {
        if let Some(bits) = self.builder.constant_bits(node) {
            return Affine::constant(self.builder.ty(node).signed(bits));
        }
        self.ranges.insert(node, range);
        Affine::term(Term::Node(node))
    }

    /// The value of an index, in the narrowest type that holds it and `limit`.
    pub fn value(&mut self, index: &Affine, limit: usize) -> NodeId {
        let (least, most) = self.range(index);
        let fits = least >= i32::MIN.into() && most <= i32::MAX.into() && limit <= i32::MAX as usize;
        let ty = if fits { Scalar::I32 } else { Scalar::I64 };
        match index.terms[..] {
            [(Term::Node(node), 1)] if index.constant == 0 && self.builder.ty(node) == ty => node,
            _ => self.builder.index(ty, index.clone()),
        }
    }

    /// `index / divisor`, rounded down.
    pub fn quotient(&mut self, index: &Affine, divisor: usize) -> Affine {
        let divisor = divisor as i64;
        let (mut whole, mut rest) = (Affine::default(), Affine::constant(index.constant));
        for &(term, coefficient) in &index.terms {
            if coefficient % divisor == 0 {
                whole.add_term(term, coefficient / divisor)
            } else {
                rest.add_term(term, coefficient)
            }
        }
        let (least, most) = self.range(&rest);
        whole.constant = least.div_euclid(divisor);
        rest.constant = rest.constant.wrapping_sub(whole.constant.wrapping_mul(divisor));
        let most = most.saturating_sub(whole.constant.saturating_mul(divisor));
        if most < divisor {
            return whole;
        }
        // Dividing in two steps drops the terms that are too small to carry.
        let steps = rest.terms.iter().map(|&(_, coefficient)| coefficient.abs());
        let mut steps = steps.filter(|&step| step > 1 && step < divisor && divisor % step == 0);
        let exact = steps.find(|&step| {
            let small =
                rest.terms.iter().copied().filter(|(_, coefficient)| coefficient % step != 0).collect();
            let (least, most) = self.range(&Affine { constant: rest.constant, terms: small });
            least.div_euclid(step) == most.div_euclid(step)
        });
        let part = if let Some(step) = exact {
            let coarse = self.quotient(&rest, step as usize);
            self.quotient(&coarse, (divisor / step) as usize)
        } else {
            let dividend = self.value(&rest, divisor as usize);
            let constant = self.builder.integer(self.builder.ty(dividend), divisor);
            let node = self.builder.binary(Binary::DivideUnsigned, dividend, constant);
            self.wish_to_split(node, &rest, divisor);
            self.bounded(node, (0, most / divisor))
        };
        whole.add_scaled(&part, 1);
        whole
    }

    fn wish_to_split(&mut self, node: NodeId, dividend: &Affine, divisor: i64) {
        for &(term, coefficient) in &dividend.terms {
            let Term::Axis(axis) = term else { continue };
            let (inner, extent) = ((divisor / coefficient.abs()) as usize, self.axes[axis as usize].extent);
            if divisor % coefficient == 0 && extent > inner && extent.is_multiple_of(inner) {
                self.wishes.push((node, axis as usize, inner));
            }
        }
    }

    /// Whether `0 <= index < size`.
    pub fn is_within(&mut self, index: &Affine, size: usize) -> NodeId {
        let (least, most) = self.range(index);
        let (never, always) = (most < 0 || least >= size as i64, least >= 0 && most < size as i64);
        if never || always {
            return self.builder.boolean(always);
        }
        let value = self.value(index, size);
        let size = self.builder.integer(self.builder.ty(value), size as i64);
        self.builder.compare(Comparison::LessUnsigned, value, size)
    }

    pub fn and(&mut self, a: NodeId, b: NodeId) -> NodeId {
        match [a, b].map(|node| self.builder.constant_bits(node)) {
            [Some(0), _] | [_, Some(1)] => a,
            [_, Some(0)] | [Some(1), _] => b,
            _ => self.builder.binary(Binary::And, a, b),
        }
    }

    /// The same elements' index in another shape. Only dimensions that split or merge need any arithmetic.
    pub fn reshape(&mut self, index: &[Affine], from: &[usize], to: &[usize]) -> Index {
        let mut result = Index::from_elem(Affine::default(), to.len());
        let (mut source, mut target) = (0, 0);
        while target < to.len() {
            let (first, mut flat, mut covered, mut wanted) = (target, Affine::default(), 1, to[target]);
            target += 1;
            while covered != wanted {
                if covered < wanted {
                    flat = flat.scaled(from[source] as i64, 0);
                    // Along a dimension of size 1, any other index than 0 is masked off.
                    flat.add_scaled(&index[source], i64::from(from[source] > 1));
                    covered *= from[source];
                    source += 1;
                } else {
                    wanted *= to[target];
                    target += 1;
                }
            }
            let (mut outer, mut stride) = (Affine::default(), wanted);
            let is_loose = self.width(&flat) > 2 * wanted as u64;
            for at in (first..target).filter(|&at| to[at] > 1) {
                stride /= to[at];
                let quotient = self.quotient(&flat, stride);
                result[at] = quotient.clone();
                result[at].add_scaled(&outer, -(to[at] as i64));
                if is_loose && stride * to[at] < wanted {
                    result[at] = self.tightened(std::mem::take(&mut result[at]), to[at]);
                }
                outer = quotient;
            }
        }
        result
    }

    fn width(&self, index: &Affine) -> u64 {
        let (least, most) = self.range(index);
        most.abs_diff(least)
    }

    /// A remainder is kept as a difference, so that it cancels when the index is flattened again. But its
    /// terms then hide its range, and through many reshapes both would grow without bound.
    fn tightened(&mut self, remainder: Affine, divisor: usize) -> Affine {
        if self.width(&remainder) <= LOOSEST_WIDTH && remainder.terms.len() <= LOOSEST_TERMS {
            return remainder;
        }
        let node = self
            .builder
            .index(if divisor <= i32::MAX as usize { Scalar::I32 } else { Scalar::I64 }, remainder);
        self.bounded(node, (0, divisor as i64 - 1))
    }

    /// An integer node as an index with no unknown terms, if it is one and has not wrapped.
    pub fn exact(&self, node: NodeId, element: ElementType) -> Option<Affine> {
        let ty = self.builder.ty(node);
        let index = match self.builder.node(node) {
            Node::Constant(bits) => Affine::constant(ty.signed(*bits)),
            Node::Index(index) => (**index).clone(),
            _ => return None,
        };
        let limit = if ty == Scalar::I32 { i32::MAX.into() } else { 1 << 60 };
        let (least, most) = self.range(&index);
        (element.is_integer()
            && least >= if element.family() == Family::Signed { -limit } else { 0 }
            && most <= limit)
            .then_some(index)
    }

    /// A start index in a type that holds `last`, and `last` in that type.
    fn with_bound(&mut self, start: NodeId, element: ElementType, last: usize) -> (NodeId, NodeId) {
        let mut start = start;
        if last > i32::MAX as usize && self.builder.ty(start) == Scalar::I32 {
            let widen = if element.family() == Family::Signed { Unary::Convert } else { Unary::ZeroExtend };
            start = self.builder.cast(widen, Scalar::I64, start);
        }
        (start, self.builder.integer(self.builder.ty(start), last as i64))
    }

    /// A start index, clamped to `0..=last`.
    pub fn clamped(&mut self, start: NodeId, element: ElementType, last: usize) -> Affine {
        if last == 0 {
            return Affine::default();
        }
        if let Some(index) = self.exact(start, element).filter(|index| {
            let (least, most) = self.range(index);
            least >= 0 && most <= last as i64
        }) {
            return index;
        }
        let (mut start, bound) = self.with_bound(start, element, last);
        if element.family() == Family::Signed {
            let zero = self.builder.integer(self.builder.ty(start), 0);
            start = self.builder.binary(Binary::Maximum, start, zero);
        }
        let clamped = self.builder.binary(Binary::MinimumUnsigned, start, bound);
        self.bounded(clamped, (0, last as i64))
    }

    /// A start index, and whether it lies in `0..=last`.
    pub fn checked(&mut self, start: NodeId, element: ElementType, last: usize) -> (Affine, NodeId) {
        if let Some(index) = self.exact(start, element) {
            let is_inside = self.is_within(&index, last + 1);
            return (index, is_inside);
        }
        let (start, bound) = self.with_bound(start, element, last);
        (Affine::term(Term::Node(start)), self.builder.compare(Comparison::LessEqualUnsigned, start, bound))
    }
}

/// The row-major position of an index.
pub(super) fn flatten(index: &[Affine], shape: &[usize]) -> Affine {
    let (mut flat, mut stride) = (Affine::default(), 1);
    for (position, &size) in index.iter().zip(shape).rev().filter(|(_, size)| **size > 1) {
        flat.add_scaled(position, stride);
        stride *= size as i64;
    }
    flat
}

/// The index at a row-major position.
pub(super) fn constant_index(mut position: usize, shape: &[usize]) -> Index {
    let mut index = Index::from_elem(Affine::default(), shape.len());
    for (along, &size) in index.iter_mut().zip(shape).rev() {
        (along.constant, position) = ((position % size) as i64, position / size);
    }
    index
}
