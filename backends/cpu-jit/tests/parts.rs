//! Large kernels of awkward shapes have enough parts for the threads of a large machine.

use std::sync::Arc;

use ferrule_compiler::kernel::Role::{Combined, Parallel};
use ferrule_compiler::kernel::{
    Access, Affine, Axis, Binary, Buffer, Builder, Combiner, Fold, Form, Kernel, NodeId, Role, Scalar,
    Storage, Store, Term,
};
use ferrule_cpu_jit::{Assembler, Isa};
use ferrule_threads::Threads;

/// With this many, 192 threads wait for a fifth of the time at most.
const ENOUGH: usize = 768;

struct Sketch {
    axes: Vec<Axis>,
    buffers: Vec<Buffer>,
    builder: Builder,
}

impl Sketch {
    fn new(axes: &[(usize, Role)]) -> Self {
        let axes = axes.iter().map(|&(extent, role)| Axis { extent, role }).collect();
        Self { axes, buffers: Vec::new(), builder: Builder::default() }
    }

    /// A new dense array of integers with these axes, and `rows` times as long.
    fn array(&mut self, axes: &[usize], rows: usize) -> Access {
        let (mut index, mut length) = (Affine::default(), 1);
        for &axis in axes.iter().rev() {
            index.add_term(Term::Axis(axis as u32), length as i64);
            length *= self.axes[axis].extent;
        }
        self.buffers.push(Buffer { storage: Storage::Plain(Scalar::I32), length: length * rows });
        Access { buffer: self.buffers.len() - 1, index, mask: None }
    }

    fn load(&mut self, axes: &[usize]) -> NodeId {
        let access = self.array(axes, 1);
        self.builder.load(Scalar::I32, access)
    }

    fn part_count(self, stores: Vec<Store>, form: Form) -> usize {
        let kernel =
            Kernel { buffers: self.buffers, axes: self.axes, body: self.builder.finish(), stores, form };
        kernel.verify().unwrap();
        let mut assembler = Assembler::new(Isa::best());
        let id = assembler.add_kernel(&Arc::new(kernel));
        assembler.finish(&Threads::new(1)).unwrap().part_count(id)
    }
}

fn addition() -> Combiner {
    let mut builder = Builder::default();
    let [a, b] = [0, 1].map(|position| builder.parameter(Scalar::I32, position));
    let results = vec![builder.binary(Binary::Add, a, b)];
    Combiner { body: builder.finish(), results }
}

#[test]
fn a_short_outer_axis_and_a_transposition() {
    for (extents, read) in [([65, 1 << 18], &[1][..]), ([2080, 4096], &[1, 0])] {
        let mut sketch = Sketch::new(&extents.map(|extent| (extent, Parallel)));
        let store = Store { value: sketch.load(read), access: sketch.array(&[0, 1], 1) };
        assert!(sketch.part_count(vec![store], Form::Map) >= ENOUGH, "{extents:?}");
    }
}

#[test]
fn sums_of_long_rows() {
    let mut sketch = Sketch::new(&[(1000, Parallel), (1 << 16, Combined)]);
    let (initial, elements) = (vec![sketch.builder.integer(Scalar::I32, 0)], vec![sketch.load(&[0, 1])]);
    let fold = Fold {
        initial,
        elements,
        combiner: addition(),
        regroup: true,
        in_blocks: false,
        contracts: false,
        factors: None,
    };
    let finish =
        vec![Store { value: sketch.builder.parameter(Scalar::I32, 0), access: sketch.array(&[0], 1) }];
    assert!(sketch.part_count(Vec::new(), Form::Reduce { fold, finish }) >= ENOUGH);
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "the interpreter shares a scatter only along its rows")]
fn a_scatter_of_rows_that_may_collide() {
    let (rows, width) = (50_000, 256);
    let mut sketch = Sketch::new(&[(30_000, Combined), (width, Parallel)]);
    let (row, last) = (sketch.load(&[0]), sketch.builder.integer(Scalar::I32, rows as i64 - 1));
    let mut store = Store { value: sketch.load(&[0, 1]), access: sketch.array(&[1], rows) };
    let row = sketch.builder.binary(Binary::MinimumUnsigned, row, last);
    store.access.index.add_term(Term::Node(row), width as i64);
    assert!(sketch.part_count(vec![store], Form::Scatter(addition())) >= ENOUGH);
}
