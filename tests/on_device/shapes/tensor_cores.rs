//! Products on tensor cores, with prologues and epilogues, and products with vectors.

use super::{Case, check, check_by_libraries, module, tensor};

/// `[rows, columns, depth]`, whether each operand has its terms first, the weights' type, and the product's.
type Product = ([usize; 3], [bool; 2], &'static str, &'static str);

/// Two products of one input, of which one has its weights scaled and the other a residual.
fn layer(([rows, columns, depth], terms_first, stored, element): Product) -> Case {
    let shape = |length, side: usize| if terms_first[side] { [depth, length] } else { [length, depth] };
    let [weights, wide] = [stored, element].map(|element| tensor(&shape(columns, 1), element));
    let (input, scales) = (tensor(&shape(rows, 0), element), tensor(&[columns], element));
    let (result, [left, right]) =
        (tensor(&[rows, columns], "f32"), terms_first.map(|first| usize::from(!first)));
    let product = |operand| {
        format!(
            "stablehlo.dot_general %a0, {operand}, contracting_dims = [{left}] x [{right}] : («{input}», «{wide}») -> «{result}»"
        )
    };
    let body = format!(
        "%first = stablehlo.convert %a1 : («{weights}») -> «{wide}»
         %second = stablehlo.convert %a2 : («{weights}») -> «{wide}»
         %scales = stablehlo.broadcast_in_dim %a3, dims = [{}] : («{scales}») -> «{wide}»
         %scaled = stablehlo.multiply %second, %scales : «{wide}»
         %plain = {}
         %r0 = stablehlo.add %plain, %a4 : «{result}»
         %r1 = {}",
        1 - right,
        product("%first"),
        product("%scaled")
    );
    module(&[&input, &weights, &weights, &scales, &result], &[&result, &result], &body)
}

#[test]
#[ignore = "needs a device"]
fn products_with_a_vector() {
    let cases = [
        ([1, 264, 301], [false, true], "bf16", "bf16"),
        ([1, 131, 520], [false, false], "f32", "f32"),
        ([1, 144, 499], [false, true], "i8", "f16"),
        ([1, 8, 9001], [false, true], "f32", "f32"),
    ];
    check(cases.map(layer));
}

#[test]
#[ignore = "needs a device"]
fn products_with_quantised_weights() {
    let cases = [
        ([5, 144, 264], [false, true], "i8", "bf16"),
        ([24, 71, 496], [true, false], "i8", "f16"),
        ([3, 131, 259], [false, true], "f8E4M3FN", "bf16"),
    ];
    check(cases.map(layer));
}

#[test]
#[ignore = "needs a device"]
fn products_on_tensor_cores() {
    let cases = [
        ([40, 56, 72], [true, true], "bf16", "bf16"),
        ([35, 41, 104], [false, false], "f16", "f16"),
        ([8, 8, 4104], [false, true], "bf16", "bf16"),
    ];
    check(cases.map(layer));
}

#[test]
#[ignore = "needs a device"]
fn products_of_few_rows_by_libraries() {
    check_by_libraries(
        [([2, 520, 512], [false, true], "bf16", "bf16"), ([12, 144, 264], [true, true], "i8", "f32")]
            .map(layer),
    );
}

/// A tile grows only once there are blocks for all processors.
#[test]
#[ignore = "needs a device"]
fn products_in_wide_tiles() {
    let cases = [
        ([33, 7696, 16], [false, true], "i8", "bf16"),
        ([3, 7696, 32], [false, false], "f16", "f16"),
        ([1, 7696, 128], [false, true], "i8", "bf16"),
    ];
    check(cases.map(layer));
}
