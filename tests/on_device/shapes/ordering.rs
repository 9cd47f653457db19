//! Sorts by radix, selection, and scatters that sort their rows.

use super::{Case, check, module, open, region, run, tensor};

/// Sorts keys of one type by a plain comparison, with values of another.
fn pairs((rows, length, key, value, direction): (usize, usize, &str, &str, &str)) -> Case {
    let [keys, values] = [key, value].map(|element| tensor(&[rows, length], element));
    let body = format!(
        "%r0, %r1 = \"stablehlo.sort\"(%a0, %a1) ({{ ^bb0(%x: «{key}», %y: «{key}», %i: «{value}», %j: «{value}»):
           %first = stablehlo.compare {direction}, %x, %y : («{key}», «{key}») -> «i1»
           stablehlo.return %first : «i1»
         }}) {{dimension = 1 : i64, is_stable = true}} : («{keys}», «{values}») -> («{keys}», «{values}»)"
    );
    module(&[&keys, &values], &[&keys, &values], &body)
}

#[test]
#[ignore = "needs a device"]
fn radix_sorts() {
    check(
        [(2, 5003, "ui32", "ui64", "LT"), (1, 6007, "bf16", "ui32", "GT"), (3, 601, "f32", "ui32", "GT")]
            .map(pairs),
    );
}

#[test]
#[ignore = "needs a device"]
fn selections_in_several_tiles() {
    let (rows, length, keep) = (2, 17_011, 40);
    let [keys, best, places] = [(length, "ui32"), (keep, "ui32"), (keep, "i32")]
        .map(|(length, element)| tensor(&[rows, length], element));
    let body =
        format!("%r0, %r1 = stablehlo.custom_call @mhlo.topk(%a0) : («{keys}») -> («{best}», «{places}»)");
    let (inputs, results) = run(&open(false), &module(&[&keys], &[&best, &places], &body));
    for row in 0..rows {
        let mut expected: Vec<_> = (0..length).collect();
        expected.sort_by_key(|at| !inputs[0].bits(row * length + at));
        let found: Vec<_> = (0..keep).map(|at| results[1].bits(row * keep + at) as usize).collect();
        assert_eq!(found, expected[..keep]);
    }
}

/// Combines `count` rows into a table of 8, at row numbers from -4 to 4.
fn scatter(count: usize, width: usize, op: &str, element: &str) -> Case {
    let [table, terms] = [8, count].map(|rows| tensor(&[rows, width], element));
    let body = format!(
        "%r0 = \"stablehlo.scatter\"(%a0, %a1, %a2) {} {{scatter_dimension_numbers = #stablehlo.scatter<
           update_window_dims = [1], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0],
           index_vector_dim = 1>}} : («{table}», «{count}x1xi32», «{terms}») -> «{table}»",
        region(op, element)
    );
    module(&[&table, &format!("{count}x1xi32"), &terms], &[&table], &body)
}

#[test]
#[ignore = "needs a device"]
fn sums_of_sorted_rows() {
    // These sums stay below 2048, so the evaluator's, which round at each term, are exact too.
    check([scatter(1031, 1024, "add", "f16")]);
}

#[test]
#[ignore = "needs a device"]
fn scatters_of_whole_words() {
    check([scatter(301, 132, "add", "i8"), scatter(301, 66, "maximum", "bf16")]);
}
