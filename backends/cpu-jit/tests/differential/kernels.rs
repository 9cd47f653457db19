//! Random kernels of every form.

use fastrand::Rng;
use ferrule_compiler::kernel::Scalar::{self, *};
use ferrule_compiler::kernel::{
    Access, Affine, Axis, Binary, Buffer, Builder, Combiner, Comparison, Fold, Form, Kernel, NodeId, Role,
    Storage, Store, Term, Unary,
};

use crate::expressions::{Expressions, pick};

struct Generator {
    nodes: Expressions,
    axes: Vec<Axis>,
    buffers: Vec<Buffer>,
    /// Whether most accesses are row-major, as in real programs.
    is_tidy: bool,
}

/// A kernel of about `point_limit` points at most.
pub fn random_kernel(rng: &mut Rng, point_limit: usize) -> Kernel {
    let types: [&[Scalar]; 5] = [&[F32], &[F32, I32], &[F32, I32], &[F64, I64], &[F32, I32, F64, I64]];
    let (kind, mut left) = (rng.u8(..8), point_limit);
    let mut axes = Vec::new();
    for _ in 0..pick(rng, &[0, 1, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 4]).max(usize::from(kind >= 3)) {
        let extent = match rng.u8(..8) {
            0..2 => rng.usize(1..5),
            2..4 => 1 << rng.u32(1..8),
            4..7 => rng.usize(5..80),
            _ => rng.usize(1..=left.max(1)),
        };
        let extent = extent.min(left.max(2));
        left /= extent;
        let is_combined = axes.is_empty() && kind >= 3 || (3..7).contains(&kind) && rng.u8(..3) == 0;
        axes.push(Axis { extent, role: if is_combined { Role::Combined } else { Role::Parallel } });
    }
    rng.shuffle(&mut axes);
    let nodes = Expressions::new(rng.fork(), pick(rng, &types));
    let mut generator = Generator { nodes, axes, buffers: Vec::new(), is_tidy: rng.bool() };
    let (stores, form) = match kind {
        0..3 => generator.map(),
        3..6 => generator.reduce(),
        6 => generator.scatter(),
        _ => generator.scan(),
    };
    generator.finish(stores, form)
}

/// A reduction down the columns of matrices that are too large for the cache.
pub fn column_kernel(rng: &mut Rng) -> Kernel {
    let rows = rng.usize(32..200);
    let mut axes = vec![
        Axis { extent: rows, role: Role::Combined },
        Axis { extent: rng.usize(135_000..150_000) / rows, role: Role::Parallel },
    ];
    if rng.u8(..3) == 0 {
        axes.insert(0, Axis { extent: rng.usize(2..4), role: Role::Parallel });
    }
    let types: [&[Scalar]; 3] = [&[F32], &[F32, I32], &[F32, I32, F64, I64]];
    let nodes = Expressions::new(rng.fork(), pick(rng, &types));
    let mut generator = Generator { nodes, axes, buffers: Vec::new(), is_tidy: true };
    let (stores, form) = generator.reduce();
    generator.finish(stores, form)
}

/// A scan of rows that are few and long enough for two passes.
pub fn long_scan_kernel(rng: &mut Rng) -> Kernel {
    let rows = rng.usize(1..3);
    let mut axes = vec![
        Axis { extent: rng.usize(200_000..250_000), role: Role::Combined },
        Axis { extent: rows, role: Role::Parallel },
    ];
    rng.shuffle(&mut axes);
    let nodes = Expressions::new(rng.fork(), if rng.bool() { &[F32, I32] } else { &[F64, I64, I32] });
    let mut generator = Generator { nodes, axes, buffers: Vec::new(), is_tidy: true };
    let (stores, form) = generator.scan();
    generator.finish(stores, form)
}

/// A kernel with so many values alive at once that they do not fit a thread's stack.
pub fn crowded_kernel(rng: &mut Rng) -> Kernel {
    let axes = vec![Axis { extent: rng.usize(16..50), role: Role::Parallel }];
    let nodes = Expressions::new(rng.fork(), &[F32, I32]);
    let mut generator = Generator { nodes, axes, buffers: Vec::new(), is_tidy: true };
    for _ in 0..1200 {
        let access = generator.access(Storage::Plain(I32), &[0], true, false);
        generator.load(I32, access);
        generator.nodes.grow(1);
    }
    let value = generator.nodes.checksum();
    let stores = vec![Store { access: generator.access(Storage::Plain(I32), &[0], true, false), value }];
    generator.finish(stores, Form::Map)
}

/// Integer arithmetic at one point, with every step stored.
pub fn scalar_kernel(rng: &mut Rng) -> Kernel {
    let nodes = Expressions::new(rng.fork(), if rng.bool() { &[I32] } else { &[I32, I64] });
    let mut generator = Generator { nodes, axes: Vec::new(), buffers: Vec::new(), is_tidy: true };
    (0..2).for_each(|_| generator.compute(&[]));
    let (dividend, divisor) = (generator.nodes.operand(I32), rng.i64(2..1 << 31) >> rng.u32(..29));
    let quotient = generator.nodes.with(Binary::Divide, dividend, divisor.max(2));
    generator.nodes.pool.push(quotient);
    generator.nodes.grow(12);
    let values = generator.nodes.pool.clone();
    let store = |value| {
        let storage = Storage::Plain(generator.nodes.builder.ty(value));
        Store { access: generator.access(storage, &[], true, false), value }
    };
    let stores = values.into_iter().map(store).collect();
    generator.finish(stores, Form::Map)
}

/// Arithmetic on bytes and 16-bit integers, most of which fits lanes of that size.
pub fn narrow_kernel(rng: &mut Rng) -> Kernel {
    let extents = match rng.u8(..3) {
        0 => vec![rng.usize(1500..2500)],
        1 => vec![rng.usize(10..30), rng.usize(30..200)],
        _ => vec![rng.usize(500..900), rng.usize(2..6)],
    };
    let axes = extents.into_iter().map(|extent| Axis { extent, role: Role::Parallel }).collect();
    let nodes = Expressions::new(rng.fork(), &[I32]);
    let mut generator = Generator { nodes, axes, buffers: Vec::new(), is_tidy: true };
    let axes = generator.axes_where(|_| true);
    let storages =
        &[Storage::Byte, Storage::Byte, Storage::Plain(Bool), Storage::TwoBytes][..rng.usize(3..5)];
    for _ in 0..rng.u8(1..4) {
        let storage = pick(rng, storages);
        let access = generator.access(storage, &axes, false, false);
        generator.load(storage.scalar(), access);
    }
    if rng.u8(..4) == 0 {
        let (length, position) = (rng.usize(1..=256), generator.nodes.operand(I32));
        let position = generator.nodes.with(Binary::MinimumUnsigned, position, length as i64 - 1);
        let index = Affine::term(Term::Node(position));
        generator.load(I32, Access { buffer: generator.buffers.len(), index, mask: None });
        generator.buffers.push(Buffer { storage: Storage::Byte, length });
    }
    (0..rng.u8(..8)).for_each(|_| generator.nodes.grow_narrow());
    let store = |_| {
        let storage = pick(rng, storages);
        let value = generator.nodes.operand(storage.scalar());
        Store { access: generator.access(storage, &axes, true, false), value }
    };
    let stores = (0..2).map(store).collect();
    generator.finish(stores, Form::Map)
}

/// Moves of bytes or 16-bit elements, between layouts with short rows.
pub fn moving_kernel(rng: &mut Rng) -> Kernel {
    let extents = [rng.usize(40..60), rng.usize(30..200), rng.usize(1..6)];
    let axes = extents.map(|extent| Axis { extent, role: Role::Parallel }).into();
    let nodes = Expressions::new(rng.fork(), &[I32]);
    let mut generator = Generator { nodes, axes, buffers: Vec::new(), is_tidy: false };
    let (storage, parts) = (pick(rng, &[Storage::Byte, Storage::TwoBytes]), pick(rng, &[1, 1, 2, 3, 4]));
    let strides = [extents[1] * extents[2], extents[2], 1].map(|stride| (stride * parts) as i64);
    generator.buffers.push(Buffer { storage, length: extents[0] * strides[0] as usize });
    let store = |part| {
        let mut accesses = std::iter::repeat_with(|| generator.access(storage, &[0, 1, 2], false, false));
        let access = accesses.find(|access| access.mask.is_none()).unwrap();
        let mut index = Affine::constant(part as i64);
        (0..3).for_each(|axis| index.add_scaled(&Affine::axis(axis), strides[axis]));
        Store {
            access: Access { buffer: 0, index, mask: None },
            value: generator.nodes.builder.load(I32, access),
        }
    };
    let stores = (0..parts).map(store).collect();
    generator.finish(stores, Form::Map)
}

/// Selections among long formulas, whose conditions seldom change from one point to the next.
pub fn branching_kernel(rng: &mut Rng) -> Kernel {
    fn choice(nodes: &mut Expressions, depth: usize) -> [NodeId; 2] {
        let (before, [key, bound]) = (nodes.pool.clone(), [(); 2].map(|()| nodes.operand(I32)));
        let (key, bound) = (nodes.with(Binary::And, key, 31), nodes.with(Binary::And, bound, 1));
        let op = pick(&mut nodes.rng, &[Comparison::Equal, Comparison::NotEqual]);
        let (condition, types) = (nodes.builder.compare(op, key, bound), [nodes.any_type(), I32]);
        let arms = [(); 2].map(|()| {
            nodes.pool.clone_from(&before);
            if depth > 0 && nodes.one_in(2) {
                let inner = choice(nodes, depth - 1);
                nodes.pool.extend(inner);
            }
            let size = nodes.rng.usize(..16);
            nodes.grow(size);
            let sum = nodes.checksum();
            [nodes.operand(types[0]), sum]
        });
        nodes.pool = before;
        let mut results = [0, 1].map(|at| nodes.builder.select(condition, arms[0][at], arms[1][at]));
        nodes.rng.shuffle(&mut results);
        results
    }
    let role = pick(rng, &[Role::Parallel, Role::Parallel, Role::Combined]);
    let axes = Vec::from_iter((rng.u8(..4) != 0).then(|| Axis { extent: rng.usize(200..700), role }));
    let nodes = Expressions::new(rng.fork(), if rng.bool() { &[F32, I32] } else { &[F64, I64, I32] });
    let mut generator = Generator { nodes, axes, buffers: Vec::new(), is_tidy: true };
    let axes = generator.axes_where(|_| true);
    for ty in [I32, generator.nodes.any_type()] {
        let access = generator.access(Storage::Plain(ty), &axes, true, false);
        generator.load(ty, access);
    }
    let results = choice(&mut generator.nodes, 2);
    generator.nodes.pool = results.into();
    let value = generator.nodes.checksum();
    if role == Role::Parallel || axes.is_empty() {
        let stores = vec![Store { access: generator.access(Storage::Plain(I32), &axes, true, false), value }];
        return generator.finish(stores, Form::Map);
    }
    let combiner = combiner(&[I32], |builder, it| vec![builder.binary(Binary::Add, it[0], it[1])]);
    let initial = vec![generator.nodes.builder.integer(I32, 0)];
    let fold = Fold {
        initial,
        elements: vec![value],
        combiner,
        regroup: true,
        in_blocks: false,
        contracts: false,
        factors: None,
    };
    generator.nodes.pool.clear();
    let finish = generator.results(&fold, &[]);
    generator.finish(Vec::new(), Form::Reduce { fold, finish })
}

/// A combiner whose results `combine` makes from the accumulated values and the new ones.
fn combiner(types: &[Scalar], combine: impl FnOnce(&mut Builder, &[NodeId]) -> Vec<NodeId>) -> Combiner {
    let mut builder = Builder::default();
    let parameters: Vec<_> =
        types.iter().chain(types).zip(0..).map(|(&ty, at)| builder.parameter(ty, at)).collect();
    let results = combine(&mut builder, &parameters);
    Combiner { body: builder.finish(), results }
}

impl Generator {
    fn finish(self, stores: Vec<Store>, form: Form) -> Kernel {
        Kernel { buffers: self.buffers, axes: self.axes, body: self.nodes.builder.finish(), stores, form }
    }

    fn axes_where(&self, keep: impl Fn(Role) -> bool) -> Vec<usize> {
        (0..self.axes.len()).filter(|&axis| keep(self.axes[axis].role)).collect()
    }

    fn storage(&mut self, ty: Scalar) -> Storage {
        match self.nodes.rng.u8(..6) {
            0 if ty == I32 => Storage::Byte,
            1 if ty == I32 => Storage::TwoBytes,
            _ => Storage::Plain(ty),
        }
    }

    fn is_untidy(&mut self, odds: usize) -> bool {
        self.nodes.one_in(if self.is_tidy { 6 * odds } else { odds })
    }

    fn restrict(&mut self, access: &mut Access, condition: NodeId) {
        let builder = &mut self.nodes.builder;
        access.mask =
            Some(access.mask.map_or(condition, |mask| builder.binary(Binary::And, mask, condition)));
    }

    /// An access to a new buffer that is no longer than it must be. A store's is different at every point.
    fn access(&mut self, storage: Storage, axes: &[usize], is_store: bool, is_indirect: bool) -> Access {
        let mut access = Access { buffer: self.buffers.len(), index: Affine::default(), mask: None };
        let mut digits: Vec<_> = axes.iter().copied().map(Some).collect();
        let is_table = is_indirect && self.nodes.one_in(2);
        digits.retain(|_| is_store || !(is_table || self.nodes.one_in(5)));
        if self.is_untidy(2) || self.nodes.one_in(8) {
            self.nodes.rng.shuffle(&mut digits);
        }
        if is_indirect {
            digits.insert(self.nodes.rng.usize(..=digits.len()), None);
        }
        let mut length = 1;
        for digit in digits.into_iter().rev() {
            let (position, count) = match digit {
                Some(axis) => self.axis_digit(&mut access, axis),
                None => self.node_digit(&mut access),
            };
            let stride = match self.is_untidy(3) {
                true if !is_store && self.nodes.one_in(3) => self.nodes.rng.i64(1..4),
                true if length < 5000 => length * self.nodes.rng.i64(1..4) + self.nodes.rng.i64(0..3),
                _ => length,
            };
            let position = if self.is_untidy(6) { position.scaled(-1, count - 1) } else { position };
            access.index.add_scaled(&position, stride);
            length += (count - 1) * stride;
        }
        if self.is_untidy(6) {
            let condition = self.nodes.operand(Bool);
            self.restrict(&mut access, condition);
        }
        self.buffers.push(Buffer { storage, length: length as usize });
        access
    }

    /// A position along an axis, maybe padded, and the number of values that it takes.
    fn axis_digit(&mut self, access: &mut Access, axis: usize) -> (Affine, i64) {
        let extent = self.axes[axis].extent as i64;
        if !self.nodes.one_in(10) {
            return (Affine::axis(axis), extent);
        }
        let most = if self.nodes.one_in(2) { extent.min(3) } else { extent };
        let low = self.nodes.rng.i64(0..most);
        let count = extent - low - self.nodes.rng.i64(0..most.min(extent - low));
        let position = Affine::axis(axis).scaled(1, -low);
        let index = self.nodes.builder.index(I32, position.clone());
        let limit = self.nodes.builder.integer(I32, count);
        let inside = self.nodes.builder.compare(Comparison::LessUnsigned, index, limit);
        self.restrict(access, inside);
        (position, count)
    }

    /// A position from the data, clamped or masked, and the number of values that it takes.
    fn node_digit(&mut self, access: &mut Access) -> (Affine, i64) {
        let ty = if self.nodes.types.contains(&I64) && self.nodes.one_in(2) { I64 } else { I32 };
        let (mut node, count) =
            (self.nodes.operand(ty), pick(&mut self.nodes.rng, &[1, 2, 3, 5, 7, 8, 11, 16, 25, 40, 70]));
        if self.nodes.one_in(2) {
            node = self.nodes.with(Binary::MinimumUnsigned, node, count - 1);
        } else {
            let limit = self.nodes.builder.integer(ty, count);
            let inside = self.nodes.builder.compare(Comparison::LessUnsigned, node, limit);
            self.restrict(access, inside);
        }
        (Affine::term(Term::Node(node)), count)
    }

    fn load(&mut self, ty: Scalar, access: Access) {
        let (mask, mut node) = (access.mask, self.nodes.builder.load(ty, access));
        if let Some(mask) = mask {
            let padding = self.nodes.operand(ty);
            node = self.nodes.builder.select(mask, node, padding);
        }
        self.nodes.pool.push(node);
    }

    /// Adds loads, positions and arithmetic that depend on these axes.
    fn compute(&mut self, axes: &[usize]) {
        let size = pick(&mut self.nodes.rng, &[0, 0, 1, 1, 2, 4, 12]);
        for _ in 0..pick(&mut self.nodes.rng, &[1, 1, 1, 2, 2, 2, 3, 4, 16]) {
            let (ty, is_indirect) = (self.nodes.any_type(), self.is_untidy(4) || self.nodes.one_in(12));
            let storage = if ty == I32 && self.nodes.one_in(3) { Storage::Nibble } else { self.storage(ty) };
            let mut access = self.access(storage, axes, false, is_indirect);
            if self.nodes.one_in(8) {
                self.buffers[access.buffer].length *= 2;
                access.index = access.index.scaled(2, self.nodes.rng.i64(0..2));
            }
            self.load(ty, access);
            if !axes.is_empty() && self.nodes.one_in(5) {
                let rng = &mut self.nodes.rng;
                let mut index = Affine::constant(rng.i64(-20..20));
                (0..rng.u8(1..3))
                    .for_each(|_| index.add_term(Term::Axis(pick(rng, axes) as u32), rng.i64(-3..4)));
                let ty = if self.nodes.types.contains(&I64) && rng.bool() { I64 } else { I32 };
                self.nodes.pool.push(self.nodes.builder.index(ty, index));
            }
            self.nodes.grow(size);
        }
    }

    fn stores(&mut self, axes: &[usize]) -> Vec<Store> {
        let mut values: Vec<_> =
            self.nodes.pool.iter().rev().take(self.nodes.rng.usize(1..4)).copied().collect();
        if self.nodes.one_in(3) {
            values.push(self.nodes.checksum());
        }
        let mut stores = Vec::new();
        for value in values {
            let ty = self.nodes.builder.ty(value);
            let (storage, is_indirect) = (self.storage(ty), self.is_untidy(8));
            let access = self.access(storage, axes, true, is_indirect);
            // Sometimes an element has parts, like a complex number.
            let parts = pick(&mut self.nodes.rng, &[1, 1, 1, 1, 1, 1, 2, 2, 3, 5]);
            self.buffers[access.buffer].length *= parts as usize;
            for part in 0..parts {
                let value = if part == 0 { value } else { self.nodes.operand(ty) };
                stores.push(Store {
                    access: Access { index: access.index.scaled(parts, part), ..access.clone() },
                    value,
                });
            }
        }
        stores
    }

    fn map(&mut self) -> (Vec<Store>, Form) {
        let axes = self.axes_where(|_| true);
        let ty = self.nodes.any_type();
        let updated = self.nodes.one_in(4).then(|| self.access(Storage::Plain(ty), &axes, true, false));
        updated.iter().for_each(|access| self.load(ty, access.clone()));
        self.compute(&axes);
        let mut stores = self.stores(&axes);
        stores.extend(updated.map(|access| Store { access, value: self.nodes.operand(ty) }));
        (stores, Form::Map)
    }

    fn any_combiner(&mut self, types: &[Scalar]) -> Combiner {
        combiner(types, |builder, parameters| {
            let mut nodes = Expressions::new(self.nodes.rng.fork(), self.nodes.types);
            (nodes.builder, nodes.pool) = (std::mem::take(builder), parameters.to_vec());
            nodes.grow(self.nodes.rng.usize(1..5));
            let results = types.iter().map(|&ty| nodes.operand(ty)).collect();
            *builder = nodes.builder;
            results
        })
    }

    /// A fold, and the nodes that use no combined axis.
    fn fold(&mut self, is_scan: bool) -> (Fold, Vec<NodeId>) {
        if self.nodes.one_in(3) {
            self.compute(&self.axes_where(|role| role == Role::Parallel));
        }
        let (outer, ty, second) = (self.nodes.pool.clone(), self.nodes.any_type(), self.nodes.any_type());
        let starts = [self.nodes.operand(ty), self.nodes.operand(second)];
        self.compute(&self.axes_where(|_| true));
        let last = self.nodes.pool[self.nodes.pool.len() - 1];
        let element = self.nodes.convert(last, ty);
        let simple = |op| combiner(&[ty], |builder, it| vec![builder.binary(op, it[0], it[1])]);
        let zero = self.nodes.builder.constant(ty, 0);
        let (initial, elements, combiner) = match (ty, self.nodes.rng.u8(..6)) {
            (_, 0) => {
                let arity = self.nodes.rng.usize(1..3);
                let elements = [element, self.nodes.operand(second)][..arity].to_vec();
                let combiner = self.any_combiner(&[ty, second][..arity]);
                return (
                    Fold {
                        initial: starts[..arity].to_vec(),
                        elements,
                        combiner,
                        regroup: false,
                        in_blocks: false,
                        contracts: false,
                        factors: None,
                    },
                    outer,
                );
            }
            (Bool, _) => (
                vec![starts[0]],
                vec![element],
                simple(pick(&mut self.nodes.rng, &[Binary::And, Binary::Or])),
            ),
            (_, 1 | 2) => (
                vec![starts[0]],
                vec![element],
                simple(pick(&mut self.nodes.rng, &[Binary::Maximum, Binary::Minimum])),
            ),
            (_, 3) if is_scan => self.composition(),
            (_, 3) => self.position_of_least(ty),
            (I32 | I64, _) => (vec![zero], vec![element], simple(Binary::Add)),
            (F32 | F64, _) => {
                let (a, b) = (self.small_number(ty), self.small_number(ty));
                let element =
                    if self.nodes.one_in(2) { a } else { self.nodes.builder.binary(Binary::Multiply, a, b) };
                (vec![zero], vec![element], simple(Binary::Add))
            }
        };
        // The sums are exact, so blocks change none.
        (
            Fold {
                initial,
                elements,
                combiner,
                regroup: true,
                in_blocks: true,
                contracts: true,
                factors: None,
            },
            outer,
        )
    }

    /// A float so small and whole that sums of it are exact.
    fn small_number(&mut self, ty: Scalar) -> NodeId {
        let integer = self.nodes.operand(I32);
        let small = self.nodes.with(Binary::And, integer, 7);
        self.nodes.builder.cast(Unary::Convert, ty, small)
    }

    /// The composition of the functions `x × a + b`, whose order matters.
    fn composition(&mut self) -> (Vec<NodeId>, Vec<NodeId>, Combiner) {
        let [a, b] = [self.nodes.operand(I32), self.nodes.operand(I32)];
        let compose = combiner(&[I32, I32], |builder, it| {
            let [factor, scaled] = [0, 1].map(|at| builder.binary(Binary::Multiply, it[at], it[2]));
            vec![factor, builder.binary(Binary::Add, scaled, it[3])]
        });
        let identity = [1, 0].map(|value| self.nodes.builder.integer(I32, value));
        (identity.to_vec(), vec![self.nodes.with(Binary::Or, a, 1), b], compose)
    }

    fn position_of_least(&mut self, ty: Scalar) -> (Vec<NodeId>, Vec<NodeId>, Combiner) {
        let value = self.small_number(ty);
        let axis = self.axes_where(|role| role == Role::Combined)[0];
        let elements = vec![value, self.nodes.builder.index(I32, Affine::axis(axis))];
        let choose = combiner(&[ty, I32], |builder, it| {
            let [less, earlier] = [0, 1].map(|at| builder.compare(Comparison::Less, it[at], it[at + 2]));
            let equal = builder.compare(Comparison::Equal, it[0], it[2]);
            let tie = builder.binary(Binary::And, equal, earlier);
            let stays = builder.binary(Binary::Or, less, tie);
            vec![builder.select(less, it[0], it[2]), builder.select(stays, it[1], it[3])]
        });
        let initial = vec![
            self.nodes.builder.constant(ty, if ty.is_float() { ty.round(9.0) } else { 9 }),
            self.nodes.builder.integer(I32, 0),
        ];
        (initial, elements, choose)
    }

    /// Stores that use a fold's results.
    fn results(&mut self, fold: &Fold, axes: &[usize]) -> Vec<Store> {
        let mut stores = Vec::new();
        for (position, &element) in fold.elements.iter().enumerate() {
            let ty = self.nodes.builder.ty(element);
            let value = self.nodes.builder.parameter(ty, position);
            stores.push(Store { access: self.access(Storage::Plain(ty), axes, true, false), value });
            self.nodes.pool.push(value);
        }
        if self.nodes.one_in(3) {
            self.compute(axes);
            stores.extend(self.stores(axes));
        }
        stores
    }

    fn reduce(&mut self) -> (Vec<Store>, Form) {
        let (fold, outer) = self.fold(false);
        let stores = if self.nodes.one_in(4) { self.stores(&self.axes_where(|_| true)) } else { Vec::new() };
        self.nodes.pool = outer;
        let finish = self.results(&fold, &self.axes_where(|role| role == Role::Parallel));
        (stores, Form::Reduce { fold, finish })
    }

    fn scan(&mut self) -> (Vec<Store>, Form) {
        let (fold, _) = self.fold(true);
        (self.results(&fold, &self.axes_where(|_| true)), Form::Scan(fold))
    }

    fn scatter(&mut self) -> (Vec<Store>, Form) {
        let are_rows_whole = !self.nodes.one_in(4);
        self.compute(&self.axes_where(|role| role == Role::Combined || !are_rows_whole));
        let types: Vec<_> =
            (0..pick(&mut self.nodes.rng, &[1, 1, 2])).map(|_| self.nodes.any_type()).collect();
        let access = self.access(Storage::Byte, &self.axes_where(|role| role == Role::Parallel), true, true);
        let length = self.buffers[access.buffer].length;
        self.compute(&self.axes_where(|_| true));
        let store = |&ty: &Scalar| {
            let storage = self.storage(ty);
            self.buffers.push(Buffer { storage, length });
            Store {
                access: Access { buffer: self.buffers.len() - 1, ..access.clone() },
                value: self.nodes.operand(ty),
            }
        };
        let stores = types.iter().map(store).collect();
        let is_sum = types[0] != Bool && types.len() == 1 && self.nodes.one_in(2);
        let add = |builder: &mut Builder, it: &[NodeId]| vec![builder.binary(Binary::Add, it[0], it[1])];
        (stores, Form::Scatter(if is_sum { combiner(&types, add) } else { self.any_combiner(&types) }))
    }
}
