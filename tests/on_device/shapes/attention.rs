//! Attention, forward, backward and against a cache.
//!
//! Scores are whole numbers, and lie so far apart that each exponential is 0 or 1. So all sums are exact.

use super::{Case, check, module, tensor};

/// The types of the matrices of each side, of the scores in `f32` and in the matrices' type, and of a value for each row.
struct Types {
    rows: String,
    columns: String,
    scores: String,
    weights: String,
    totals: String,
    shape: [usize; 3],
}

impl Types {
    fn new([batch, rows, columns, depth]: [usize; 4], element: &str) -> Self {
        let shape = [batch, rows, columns];
        Self {
            rows: tensor(&[batch, rows, depth], element),
            columns: tensor(&[batch, columns, depth], element),
            scores: tensor(&shape, "f32"),
            weights: tensor(&shape, element),
            totals: tensor(&[batch, rows], "f32"),
            shape,
        }
    }

    /// Defines `%e` from `%a0` and `%a1`. It is 1 where a visible score is the greatest of its row. A row sees the
    /// columns that lie up to so many before and after it.
    fn winners(&self, [before, after]: [usize; 2]) -> String {
        let Self { rows, columns, scores, totals, .. } = self;
        let [positions, mask] = ["i32", "i1"].map(|element| tensor(&self.shape, element));
        let product = product("%a0, %a1", [2, 2], [rows, columns, scores]);
        format!(
            "%s = {product}
             %far = stablehlo.constant dense<256.0> : «{scores}»
             %x = stablehlo.multiply %s, %far : «{scores}»
             %i = stablehlo.iota dim = 1 : «{positions}»
             %j = stablehlo.iota dim = 2 : «{positions}»
             %after = stablehlo.constant dense<{after}> : «{positions}»
             %before = stablehlo.constant dense<{before}> : «{positions}»
             %last = stablehlo.add %i, %after : «{positions}»
             %first = stablehlo.subtract %i, %before : «{positions}»
             %early = stablehlo.compare LE, %j, %last : («{positions}», «{positions}») -> «{mask}»
             %late = stablehlo.compare GE, %j, %first : («{positions}», «{positions}») -> «{mask}»
             %visible = stablehlo.and %early, %late : «{mask}»
             %hidden = stablehlo.constant dense<-1.0e30> : «{scores}»
             %y = stablehlo.select %visible, %x, %hidden : «{mask}», «{scores}»
             %least = stablehlo.constant dense<0xFF800000> : «f32»
             %zero = stablehlo.constant dense<0.0> : «f32»
             %m = stablehlo.reduce(%y init: %least) applies stablehlo.maximum across dimensions = [2] : («{scores}», «f32») -> «{totals}»
             %most = stablehlo.broadcast_in_dim %m, dims = [0, 1] : («{totals}») -> «{scores}»
             %d = stablehlo.subtract %y, %most : «{scores}»
             %e = stablehlo.exponential %d : «{scores}»"
        )
    }

    fn row_sum(&self, terms: &str) -> String {
        let Self { scores, totals, .. } = self;
        format!(
            "stablehlo.reduce({terms} init: %zero) applies stablehlo.add across dimensions = [2] : («{scores}», «f32») -> «{totals}»"
        )
    }
}

fn product(operands: &str, [left, right]: [usize; 2], [lhs, rhs, result]: [&String; 3]) -> String {
    format!(
        "stablehlo.dot_general {operands}, batching_dims = [0] x [0], contracting_dims = [{left}] x [{right}] : («{lhs}», «{rhs}») -> «{result}»"
    )
}

fn forward(sizes: [usize; 4], element: &str, reach: [usize; 2]) -> Case {
    let types = Types::new(sizes, element);
    let Types { rows, columns, scores, weights, totals, .. } = &types;
    let text = format!(
        "{}
         %p = stablehlo.convert %e : («{scores}») -> «{weights}»
         %r0 = {}
         %r1 = {}",
        types.winners(reach),
        product("%p, %a2", [2, 1], [weights, columns, rows]),
        types.row_sum("%e"),
    );
    module(&[rows, columns, columns], &[rows, totals], &text)
}

/// The passes of a gradient: a second score, a sum of both along the rows, and products along either side.
fn backward(sizes: [usize; 4], element: &str, reach: [usize; 2]) -> Case {
    let types = Types::new(sizes, element);
    let Types { rows, columns, scores, weights, totals, .. } = &types;
    let text = format!(
        "{}
         %t = {}
         %u = stablehlo.multiply %e, %t : «{scores}»
         %v = {}
         %w = stablehlo.broadcast_in_dim %v, dims = [0, 1] : («{totals}») -> «{scores}»
         %z = stablehlo.multiply %e, %w : «{scores}»
         %g = stablehlo.add %u, %z : «{scores}»
         %slope = stablehlo.convert %g : («{scores}») -> «{weights}»
         %p = stablehlo.convert %e : («{scores}») -> «{weights}»
         %r0 = {}
         %r1 = {}
         %r2 = {}",
        types.winners(reach),
        product("%a3, %a2", [2, 2], [rows, columns, scores]),
        types.row_sum("%u"),
        product("%slope, %a1", [2, 1], [weights, columns, rows]),
        product("%slope, %a0", [1, 1], [weights, rows, columns]),
        product("%p, %a3", [1, 1], [weights, rows, columns]),
    );
    module(&[rows, columns, columns, rows], &[rows, columns, columns], &text)
}

#[test]
#[ignore = "needs a device"]
fn forward_passes() {
    // The last rows of the first case see nothing, and so attend to all columns.
    check([forward([2, 290, 260, 8], "bf16", [20, 0]), forward([2, 40, 70, 104], "f16", [99, 9])]);
}

#[test]
#[ignore = "needs a device"]
fn backward_passes() {
    check([backward([2, 70, 40, 96], "bf16", [99, 0]), backward([2, 256, 260, 8], "f16", [300, 0])]);
}

#[test]
#[ignore = "needs a device"]
fn a_walk_in_parts() {
    check([forward([4, 1, 1100, 128], "bf16", [0, 700])]);
}
