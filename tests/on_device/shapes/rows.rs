//! Rows that are reduced and then used, and columns that are reduced.

use super::{Case, check, module, region, tensor, zero};

/// `%name`, which is `%input` reduced along a dimension of a matrix.
fn reduced(name: &str, op: &str, input: &str, dimension: usize, shape: [usize; 2], element: &str) -> String {
    let (all, kept) = (tensor(&shape, element), tensor(&[shape[1 - dimension]], element));
    format!(
        "%{name} = \"stablehlo.reduce\"(%{input}, %zero) {} {{dimensions = array<i64: {dimension}>}} : («{all}», «{element}») -> «{kept}»",
        region(op, element)
    )
}

/// Two folds of each row in turn, with results for the points and the rows, and perhaps the columns.
fn centred(shape: [usize; 2], element: &str, sums_columns: bool) -> Case {
    let [all, rows, columns] = [&shape[..], &shape[..1], &shape[1..]].map(|shape| tensor(shape, element));
    let spread =
        |value: &str| format!("stablehlo.broadcast_in_dim %{value}, dims = [0] : («{rows}») -> «{all}»");
    let lines = [
        zero(element),
        reduced("most", "maximum", "a0", 1, shape, element),
        format!("%each = {}", spread("most")),
        format!("%shifted = stablehlo.subtract %a0, %each : «{all}»"),
        if sums_columns { reduced("r2", "add", "shifted", 0, shape, element) } else { String::new() },
        reduced("r1", "add", "shifted", 1, shape, element),
        format!("%total = {}", spread("r1")),
        format!("%r0 = stablehlo.add %shifted, %total : «{all}»"),
    ];
    module(&[&all], &[&all[..], &rows, &columns][..2 + usize::from(sums_columns)], &lines.join("\n"))
}

#[test]
#[ignore = "needs a device"]
fn rows_in_registers() {
    let cases = [([301, 5], "f32"), ([37, 200], "f16"), ([5, 1031], "f64"), ([3, 32_760], "i16")];
    check(cases.map(|(shape, element)| centred(shape, element, false)));
}

#[test]
#[ignore = "needs a device"]
fn rows_that_fill_a_block() {
    check([centred([3, 4100], "i64", false)]);
}

#[test]
#[ignore = "needs a device"]
fn rows_that_are_read_again() {
    check([centred([3, 20_001], "f32", false)]);
}

#[test]
#[ignore = "needs a device"]
fn rows_with_their_columns() {
    check([centred([259, 520], "f32", true), centred([4099, 34], "i32", true)]);
}

#[test]
#[ignore = "needs a device"]
fn bands_of_columns() {
    let case = |(shape, element): ([usize; 2], &str)| {
        let body = [zero(element), reduced("r0", "add", "a0", 0, shape, element)].join("\n");
        module(&[&tensor(&shape, element)], &[&tensor(&shape[1..], element)], &body)
    };
    check([([9001, 24], "i16"), ([130, 300], "f32"), ([21, 1100], "f64")].map(case));
}
