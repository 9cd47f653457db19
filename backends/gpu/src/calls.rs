//! Products, convolutions and sorts for which the vendor has no routine, and the copies around those that it has.

use ferrule_compiler::kernel::{
    Access, Affine, Axis, Binary, BlockOffset, Buffer, Builder, Combiner, Comparison, Fold, Form, Kernel,
    NodeId, Role, Scalar, Store, Term, decode, encode_as, round_to_tf32, storage,
};
use ferrule_compiler::{Addend, Call, Product};
use ferrule_stablehlo::{Convolution, ElementType, Intrinsic, OpKind, Type};

use crate::{Plan, Properties, Stage, generate};

/// Whether there is a plan for a call that needs no library.
pub(crate) fn is_generated(call: &Call) -> bool {
    matches!(
        call,
        Call::Product(_)
            | Call::Pairs(_)
            | Call::Op {
                kind: OpKind::Convolution(_) | OpKind::Intrinsic(Intrinsic::Sort(_) | Intrinsic::SumRows),
                ..
            }
    )
}

pub(crate) fn plan<R>(call: &Call, properties: &Properties) -> Option<Plan<R>> {
    let kernel = match call {
        Call::Product(sizes) => product(sizes),
        Call::Op { kind: OpKind::Convolution(attributes), operands, results } => {
            convolution(attributes, [&operands[0], &operands[1], &results[0]])
        }
        Call::Op { kind: OpKind::Intrinsic(Intrinsic::Sort(order)), operands, results } => {
            return Some(generate::sort(*order, operands, results, properties));
        }
        Call::Op { kind: OpKind::Intrinsic(Intrinsic::SumRows), operands, results } => {
            return Some(generate::row_sums(operands, &results[0], properties));
        }
        Call::Pairs(pairs) => return Some(generate::pairs::plan(pairs, properties)),
        Call::Argsort { .. } | Call::Op { .. } => return None,
    };
    let places = (0..kernel.buffers.len()).map(|block| BlockOffset { block, byte_offset: 0 }).collect();
    Some(Plan { workspace_bytes: 0, stages: vec![(Stage::Kernel(kernel), places)] })
}

/// The type in which a result's terms are added.
pub(crate) fn sum_element(result: ElementType) -> ElementType {
    if result.bits() == 16 { ElementType::F32 } else { result }
}

/// The elements of an array, with an extent and a stride for each dimension.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Strided {
    pub element: ElementType,
    pub dimensions: Vec<(usize, usize)>,
}

impl Strided {
    /// A product's two operands and its result, along all of its dimensions. One that an array lacks has extent 1.
    pub fn of(product: &Product) -> [Self; 3] {
        let elements = [product.operand_element, product.rhs_element, product.result_element];
        std::array::from_fn(|array| {
            let mut dimensions: Vec<_> =
                product.dimensions().map(|it| (it.extent, [it.lhs, it.rhs, it.result][array])).collect();
            dimensions[product.batch.len() + [1, 0, 2][array]] = (1, 0);
            Self { element: elements[array], dimensions }
        })
    }

    /// A product's addend, in the same way.
    pub fn addend(product: &Product) -> Option<Self> {
        let [.., mut addend] = Self::of(product);
        if product.addend? == Addend::Row {
            addend.dimensions[..=product.batch.len()].iter_mut().for_each(|(_, stride)| *stride = 0);
        }
        Some(addend)
    }

    /// The number of elements from the first to the last.
    pub fn length(&self) -> usize {
        1 + self.dimensions.iter().map(|(extent, stride)| (extent - 1) * stride).sum::<usize>()
    }

    fn index(&self, positions: &[Affine]) -> Affine {
        let mut index = Affine::default();
        positions.iter().zip(&self.dimensions).for_each(|(at, along)| index.add_scaled(at, along.1 as i64));
        index
    }
}

/// Writes each element of `to` from `from`, which is zero past its extents, plus the addend if there is one. The
/// buffers are in that order too: `from`, the addend, `to`.
pub(crate) fn copy(from: &Strided, addend: Option<&Strided>, to: &Strided) -> Kernel {
    let (mut grid, mut mask) = (Contraction::default(), None);
    let mut positions = vec![Affine::default(); to.dimensions.len()];
    let mut order: Vec<_> = (0..positions.len()).collect();
    order.sort_by_key(|&at| std::cmp::Reverse(to.dimensions[at].1));
    for at in order {
        let position = grid.axis(to.dimensions[at].0, Role::Parallel);
        positions[at] = grid.undilated(position, from.dimensions[at].0, 1, &mut mask);
    }
    let mut value = grid.load(from.element, from.length(), from.index(&positions), mask);
    if let Some(addend) = addend {
        let addend = grid.load(addend.element, addend.length(), addend.index(&positions), None);
        value = grid.builder.binary(Binary::Add, value, addend);
    }
    let value = encode_as(&mut grid.builder, from.element, to.element, value);
    let stores =
        vec![Store { access: grid.access(to.element, to.length(), to.index(&positions), None), value }];
    grid.kernel(stores, Form::Map)
}

/// A kernel in the making, which is most often a sum of products.
#[derive(Default)]
struct Contraction {
    builder: Builder,
    axes: Vec<Axis>,
    buffers: Vec<Buffer>,
    /// As [`Fold::factors`].
    factors: Option<ElementType>,
}

impl Contraction {
    /// Adds an axis, unless it has one point, and gives the position along it.
    fn axis(&mut self, extent: usize, role: Role) -> Affine {
        if extent == 1 {
            return Affine::default();
        }
        self.axes.push(Axis { extent, role });
        Affine::axis(self.axes.len() - 1)
    }

    /// Adds a buffer.
    fn access(&mut self, element: ElementType, length: usize, index: Affine, mask: Option<NodeId>) -> Access {
        self.buffers.push(Buffer { storage: storage(element), length });
        Access { buffer: self.buffers.len() - 1, index, mask }
    }

    /// Adds a buffer, and gives its element, or zero where `mask` is false.
    fn load(&mut self, element: ElementType, length: usize, index: Affine, mask: Option<NodeId>) -> NodeId {
        let access = self.access(element, length, index, mask);
        let builder = &mut self.builder;
        let stored = builder.load(storage(element).scalar(), access);
        let value = decode(builder, element, stored);
        let zero = builder.constant(builder.ty(value), 0);
        mask.map_or(value, |mask| builder.select(mask, value, zero))
    }

    /// Stores the sum of the factors' products, plus any addend, in one more buffer.
    fn finish(
        mut self,
        [lhs, rhs]: [NodeId; 2],
        addend: Option<NodeId>,
        (element, length, index): (ElementType, usize, Affine),
    ) -> Kernel {
        let (access, builder) = (self.access(element, length, index, None), &mut self.builder);
        let ty = builder.ty(lhs);
        let (term, zero) = (builder.binary(Binary::Multiply, lhs, rhs), builder.constant(ty, 0));
        let is_single = self.axes.iter().all(|axis| axis.role == Role::Parallel);
        let total =
            if is_single { builder.binary(Binary::Add, zero, term) } else { builder.parameter(ty, 0) };
        let total = addend.map_or(total, |addend| builder.binary(Binary::Add, total, addend));
        let stores = vec![Store { access, value: encode_as(builder, sum_element(element), element, total) }];
        if is_single {
            return self.kernel(stores, Form::Map);
        }
        let mut sum = Builder::default();
        let (total, next) = (sum.parameter(ty, 0), sum.parameter(ty, 1));
        let results = vec![sum.binary(Binary::Add, total, next)];
        let combiner = Combiner { body: sum.finish(), results };
        let (initial, elements, in_blocks) = (vec![zero], vec![term], ty.is_float());
        let fold = Fold {
            initial,
            elements,
            combiner,
            regroup: true,
            in_blocks,
            contracts: true,
            factors: self.factors,
        };
        self.kernel(Vec::new(), Form::Reduce { fold, finish: stores })
    }

    fn kernel(self, stores: Vec<Store>, form: Form) -> Kernel {
        Kernel { buffers: self.buffers, axes: self.axes, body: self.builder.finish(), stores, form }
    }

    /// The position in an input of one in its padded and dilated form. It narrows `mask` to where there is one.
    fn undilated(
        &mut self,
        position: Affine,
        extent: usize,
        dilation: usize,
        mask: &mut Option<NodeId>,
    ) -> Affine {
        let dilated = ((extent - 1) * dilation + 1) as i64;
        let reach = |axis: usize| position.stride(axis) * (self.axes[axis].extent as i64 - 1);
        let most = position.constant + (0..self.axes.len()).map(reach).sum::<i64>();
        if dilation == 1 && position.constant >= 0 && most < dilated {
            return position;
        }
        let is_narrow = [position.constant, most, dilated, dilation as i64]
            .iter()
            .all(|&bound| i32::try_from(bound).is_ok());
        let (builder, ty) = (&mut self.builder, if is_narrow { Scalar::I32 } else { Scalar::I64 });
        let (value, end) = (builder.index(ty, position.clone()), builder.integer(ty, dilated));
        let mut exists = builder.compare(Comparison::LessUnsigned, value, end);
        let mut source = position;
        if dilation > 1 {
            let step = builder.integer(ty, dilation as i64);
            let quotient = builder.binary(Binary::DivideUnsigned, value, step);
            let rounded = builder.binary(Binary::Multiply, quotient, step);
            let is_exact = builder.compare(Comparison::Equal, rounded, value);
            exists = builder.binary(Binary::And, exists, is_exact);
            source = Affine::term(Term::Node(quotient));
        }
        *mask = Some(mask.map_or(exists, |earlier| builder.binary(Binary::And, earlier, exists)));
        source
    }
}

/// The type in which a matrix unit takes a call's operands. Both are of one type, unless they have 8 bits.
fn narrow_factors(operand: ElementType) -> Option<ElementType> {
    matches!(operand, ElementType::BF16 | ElementType::F16).then_some(operand)
}

fn product(product: &Product) -> Kernel {
    let (mut contraction, [lhs, rhs, result]) = (Contraction::default(), Strided::of(product));
    let roles = std::iter::repeat_n(Role::Parallel, product.batch.len() + 2).chain([Role::Combined]);
    let positions: Vec<_> =
        product.dimensions().zip(roles).map(|(along, role)| contraction.axis(along.extent, role)).collect();
    let mut load =
        |array: Strided| contraction.load(array.element, array.length(), array.index(&positions), None);
    let (factors, addend) = ([lhs, rhs].map(&mut load), Strided::addend(product).map(load));
    // The same rows in a smaller batch are rounded too.
    let uses_tf32 = product.operand_element == ElementType::F32 && !product.full_precision;
    let factors = factors.map(|x| if uses_tf32 { round_to_tf32(&mut contraction.builder, x) } else { x });
    contraction.factors = narrow_factors(product.operand_element);
    contraction.finish(factors, addend, (result.element, result.length(), result.index(&positions)))
}

fn convolution(convolution: &Convolution, types: [&Type; 3]) -> Kernel {
    const INPUT: usize = 0;
    const KERNEL: usize = 1;
    const OUTPUT: usize = 2;
    let (mut contraction, mut indices, mut mask) = (Contraction::default(), <[Affine; 3]>::default(), None);
    let strides = types.map(Type::strides);
    let mut place = |array: usize, dimension: usize, position: &Affine, factor: usize| {
        indices[array].add_scaled(position, (strides[array][dimension] * factor) as i64);
    };
    let batches = types[OUTPUT].shape[convolution.output_batch_dimension];
    let batch = contraction.axis(batches, Role::Parallel);
    place(INPUT, convolution.input_batch_dimension, &batch, 1);
    place(OUTPUT, convolution.output_batch_dimension, &batch, 1);
    for (at, window) in convolution.window.dimensions.iter().enumerate() {
        let (from, to) =
            (convolution.input_spatial_dimensions[at], convolution.output_spatial_dimensions[at]);
        let output = contraction.axis(types[OUTPUT].shape[to], Role::Parallel);
        let offset = contraction.axis(window.size, Role::Combined);
        let mut padded = output.scaled(window.stride as i64, -window.padding_low);
        padded.add_scaled(&offset, window.window_dilation as i64);
        let input = contraction.undilated(padded, types[INPUT].shape[from], window.base_dilation, &mut mask);
        let tap = if window.reversed { offset.scaled(-1, window.size as i64 - 1) } else { offset };
        place(INPUT, from, &input, 1);
        place(KERNEL, convolution.kernel_spatial_dimensions[at], &tap, 1);
        place(OUTPUT, to, &output, 1);
    }

    // At most one kind of group has more than one member.
    let groups = convolution.feature_group_count * convolution.batch_group_count;
    let features = types[OUTPUT].shape[convolution.output_feature_dimension] / groups;
    let channels = types[KERNEL].shape[convolution.kernel_input_feature_dimension];
    let (group, feature) =
        (contraction.axis(groups, Role::Parallel), contraction.axis(features, Role::Parallel));
    let channel = contraction.axis(channels, Role::Combined);
    for (array, dimension) in [
        (KERNEL, convolution.kernel_output_feature_dimension),
        (OUTPUT, convolution.output_feature_dimension),
    ] {
        place(array, dimension, &group, features);
        place(array, dimension, &feature, 1);
    }
    place(KERNEL, convolution.kernel_input_feature_dimension, &channel, 1);
    place(INPUT, convolution.input_feature_dimension, &channel, 1);
    if convolution.batch_group_count > 1 {
        place(INPUT, convolution.input_batch_dimension, &group, batches);
    } else {
        place(INPUT, convolution.input_feature_dimension, &group, channels);
    }
    let ([input, kernel, output], [first, second, index]) = (types, indices);
    let factors = [
        contraction.load(input.element, input.element_count(), first, mask),
        contraction.load(kernel.element, kernel.element_count(), second, None),
    ];
    contraction.factors = narrow_factors(input.element);
    contraction.finish(factors, None, (output.element, output.element_count(), index))
}
