//! Each shape of kernel agrees with the evaluator, at sizes that span many blocks and fill none of them evenly.

mod attention;
mod narrow_floats;
mod ordering;
mod rows;
mod task_blocks;
mod tensor_cores;

use super::{check_on, module, open, run};

type Case = ferrule_stablehlo::Module;

fn check(cases: impl IntoIterator<Item = Case>) {
    let gpu = open(false);
    cases.into_iter().for_each(|case| check_on(&gpu, &case));
}

/// The sanitizers leave out the tests that use this, and know them by their names.
fn check_by_libraries(cases: impl IntoIterator<Item = Case>) {
    let gpu = open(true);
    cases.into_iter().for_each(|case| check_on(&gpu, &case));
}

fn tensor(shape: &[usize], element: &str) -> String {
    shape.iter().map(|size| format!("{size}x")).chain([element.to_owned()]).collect()
}

fn zero(element: &str) -> String {
    let value = match element {
        "i1" => "false",
        "complex<f32>" | "complex<f64>" => "(0.0, 0.0)",
        _ if element.contains('f') => "0.0",
        _ => "0",
    };
    format!("%zero = stablehlo.constant dense<{value}> : «{element}»")
}

/// A region that applies one op, or with `set` gives its second parameter.
fn region(op: &str, element: &str) -> String {
    let (line, result) = if op == "set" {
        (String::new(), "%y")
    } else {
        (format!("%z = stablehlo.{op} %x, %y : «{element}»"), "%z")
    };
    format!(
        "({{ ^bb0(%x: «{element}», %y: «{element}»): {line}\n stablehlo.return {result} : «{element}» }})"
    )
}

#[test]
#[ignore = "needs a device"]
fn maps() {
    let case = |(rows, columns, element): (usize, usize, &str)| {
        let [all, row, part] =
            [&[rows, columns][..], &[columns], &[rows, columns - 4]].map(|shape| tensor(shape, element));
        module(
            &[&all, &row],
            &[&all, &part],
            &format!(
                "%b = stablehlo.broadcast_in_dim %a1, dims = [1] : («{row}») -> «{all}»
             %r0 = stablehlo.add %a0, %b : «{all}»
             %r1 = stablehlo.slice %a0 [0:{rows}, 1:{}] : («{all}») -> «{part}»",
                columns - 3
            ),
        )
    };
    let sizes = [
        (37, 101, "f32"),
        (129, 260, "f32"),
        (129, 262, "f64"),
        (129, 260, "bf16"),
        (129, 260, "i8"),
        (129, 260, "i1"),
    ];
    check(sizes.map(case));
}

#[test]
#[ignore = "needs a device"]
fn transposes() {
    let case = |(shape, element): ([usize; 3], &str)| {
        let [from, to] = [shape, [shape[2], shape[1], shape[0]]].map(|shape| tensor(&shape, element));
        module(
            &[&from, &to],
            &[&to],
            &format!(
                "%t = stablehlo.transpose %a0, dims = [2, 1, 0] : («{from}») -> «{to}»
             %r0 = stablehlo.add %t, %a1 : «{to}»"
            ),
        )
    };
    check(
        [
            ([67, 3, 45], "f32"),
            ([33, 1, 130], "f64"),
            ([70, 2, 31], "i8"),
            ([35, 1, 40], "complex<f32>"),
            ([301, 5, 3], "f32"),
        ]
        .map(case),
    );
}

#[test]
#[ignore = "needs a device"]
fn reductions() {
    let case = |(shape, dimensions, op, element): (&[usize], &[usize], &str, &str)| {
        let kept: Vec<_> =
            (0..shape.len()).filter(|at| !dimensions.contains(at)).map(|at| shape[at]).collect();
        let (from, to, listed) = (tensor(shape, element), tensor(&kept, element), format!("{dimensions:?}"));
        module(
            &[&from],
            &[&to],
            &format!(
                "{}\n%r0 = \"stablehlo.reduce\"(%a0, %zero) {} {{dimensions = array<i64: {}>}} : («{from}», «{element}») -> «{to}»",
                zero(element),
                region(op, element),
                listed.trim_matches(['[', ']'])
            ),
        )
    };
    let cases: [(&[usize], &[usize], _, _); 10] = [
        (&[301, 19], &[1], "add", "f32"),
        (&[7, 1031], &[1], "add", "f64"),
        (&[9, 4100], &[1], "maximum", "f32"),
        (&[40_003], &[0], "xor", "ui32"),
        (&[203, 75], &[0], "add", "f32"),
        (&[1001, 37], &[0], "add", "i64"),
        (&[5003, 3], &[0], "add", "complex<f32>"),
        (&[41, 7, 53], &[0, 2], "add", "i8"),
        (&[5, 77, 43], &[1], "or", "i1"),
        (&[300, 21], &[1], "subtract", "i32"),
    ];
    check(cases.map(case));
}

#[test]
#[ignore = "needs a device"]
fn positions_of_maxima() {
    let case = |(rows, length): (usize, usize)| {
        let (all, each) = (format!("{rows}x{length}x"), format!("{rows}x"));
        module(&[&format!("{all}ui32")], &[&format!("{each}ui32"), &format!("{each}i32")], &format!(
            "{}
             %first = stablehlo.constant dense<0> : «i32»
             %positions = stablehlo.iota dim = 1 : «{all}i32»
             %r0, %r1 = \"stablehlo.reduce\"(%a0, %positions, %zero, %first) ({{
             ^bb0(%a: «ui32», %i: «i32», %b: «ui32», %j: «i32»):
               %wins = stablehlo.compare GT, %a, %b : («ui32», «ui32») -> «i1»
               %equal = stablehlo.compare EQ, %a, %b : («ui32», «ui32») -> «i1»
               %earlier = stablehlo.compare LT, %i, %j : («i32», «i32») -> «i1»
               %tie = stablehlo.and %equal, %earlier : «i1»
               %either = stablehlo.or %wins, %tie : «i1»
               %value = stablehlo.select %wins, %a, %b : «i1», «ui32»
               %position = stablehlo.select %either, %i, %j : «i1», «i32»
               stablehlo.return %value, %position : «ui32», «i32»
             }}) {{dimensions = array<i64: 1>}} : («{all}ui32», «{all}i32», «ui32», «i32») -> («{each}ui32», «{each}i32»)",
            zero("ui32")
        ))
    };
    check([(37, 131), (1, 20_011)].map(case));
}

/// The evaluator takes quadratic time for a running total, so this has a reference of its own.
#[test]
#[ignore = "needs a device"]
fn running_totals() {
    let gpu = open(true);
    let sizes = [
        (301, 7, 1, "f32"),
        (19, 21, 1, "f32"),
        (3, 2003, 1, "i64"),
        (1, 40_003, 1, "f32"),
        (2, 701, 37, "f32"),
        (3, 23, 301, "f64"),
    ];
    for (outer, length, inner, element) in sizes {
        let ty = tensor(&[outer, length, inner], element);
        let case = module(&[&ty], &[&ty], &format!(
            "{}\n%r0 = \"stablehlo.reduce_window\"(%a0, %zero) {} {{window_dimensions = array<i64: 1, {length}, 1>,
               padding = dense<[[0, 0], [{}, 0], [0, 0]]> : «3x2xi64»}} : («{ty}», «{element}») -> «{ty}»",
            zero(element), region("add", element), length - 1
        ));
        let (inputs, results) = run(&gpu, &case);
        let (input, totals) = (&inputs[0], &results[0]);
        for at in 0..outer * length * inner {
            let before = if at / inner % length == 0 { 0.0 } else { totals.to_f64(at - inner) };
            assert_eq!(totals.to_f64(at), before + input.to_f64(at), "{ty} at {at}");
        }
    }
}

#[test]
#[ignore = "needs a device"]
fn scatters() {
    let case = |(op, element, count): (&str, &str, usize)| {
        let (table, updates, indices) =
            (tensor(&[53, 3], element), tensor(&[count, 3], element), tensor(&[count, 1], "ui32"));
        // Every update of one row is the same row of `%a1`, so that `set` has one right result.
        module(&[&table, &tensor(&[59, 3], element), &indices], &[&table], &format!(
            "%bound = stablehlo.constant dense<59> : «{indices}»
             %rows = stablehlo.remainder %a2, %bound : «{indices}»
             %updates = \"stablehlo.gather\"(%a1, %rows) {{dimension_numbers = #stablehlo.gather<offset_dims = [1],
               collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1, 3>}}
               : («59x3x{element}», «{indices}») -> «{updates}»
             %r0 = \"stablehlo.scatter\"(%a0, %rows, %updates) {} {{scatter_dimension_numbers = #stablehlo.scatter<
               update_window_dims = [1], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}}
               : («{table}», «{indices}», «{updates}») -> «{table}»",
            region(op, element)
        ))
    };
    let sums =
        ["f32", "f64", "i32", "i64", "i8", "bf16", "complex<f64>"].map(|element| ("add", element, 701));
    let others = [
        ("maximum", "f32"),
        ("multiply", "i64"),
        ("or", "i1"),
        ("set", "f32"),
        ("set", "i16"),
        ("set", "complex<f32>"),
        ("set", "complex<f64>"),
    ];
    check(
        sums.into_iter()
            .chain(others.map(|(op, element)| (op, element, 301)))
            .chain([("add", "f32", 5)])
            .map(case),
    );
}

#[test]
#[ignore = "needs a device"]
fn sorts() {
    let case = |(rows, length, key): (usize, usize, &str)| {
        let [keys, positions] = [key, "i32"].map(|element| tensor(&[rows, length], element));
        module(&[&keys], &[&keys, &positions], &format!(
            "%positions = stablehlo.iota dim = 1 : «{positions}»
             %r0, %r1 = \"stablehlo.sort\"(%a0, %positions) ({{ ^bb0(%x: «{key}», %y: «{key}», %i: «i32», %j: «i32»):
               %less = stablehlo.compare LT, %x, %y : («{key}», «{key}») -> «i1»
               stablehlo.return %less : «i1»
             }}) {{dimension = 1 : i64, is_stable = true}} : («{keys}», «{positions}») -> («{keys}», «{positions}»)"
        ))
    };
    check([(101, 13, "f32"), (2, 2503, "i32"), (1, 4099, "ui64")].map(case));
}

#[test]
#[ignore = "needs a device"]
fn largest_elements() {
    let gpu = open(true);
    for (rows, length, keep, key) in [(101, 13, 2, "f32"), (2, 4099, 7, "ui32"), (3, 2503, 1500, "i32")] {
        let [keys, best, places] = [(length, key), (keep, key), (keep, "i32")]
            .map(|(length, element)| tensor(&[rows, length], element));
        let body = format!(
            "%r0, %r1 = stablehlo.custom_call @mhlo.topk(%a0) : («{keys}») -> («{best}», «{places}»)"
        );
        let (inputs, results) = run(&gpu, &module(&[&keys], &[&best, &places], &body));
        for row in 0..rows {
            let mut expected: Vec<_> = (0..length).collect();
            expected.sort_by_key(|at| -(inputs[0].to_f64(row * length + at) as i64));
            let found: Vec<_> = (0..keep).map(|at| results[1].bits(row * keep + at) as usize).collect();
            assert_eq!(found, expected[..keep], "row {row} of {keys}");
        }
    }
}

fn product_cases() -> impl IntoIterator<Item = Case> {
    let case = |([batch, m, n, k], transposed, element, summed): ([usize; 4], bool, &str, &str)| {
        let lhs = tensor(&if transposed { [batch, k, m] } else { [batch, m, k] }, element);
        let (rhs, result) = (tensor(&[batch, k, n], element), tensor(&[batch, m, n], summed));
        module(
            &[&lhs, &rhs],
            &[&result],
            &format!(
            "%r0 = stablehlo.dot_general %a0, %a1, batching_dims = [0] x [0], contracting_dims = [{}] x [1]
               : («{lhs}», «{rhs}») -> «{result}»",
            if transposed { 1 } else { 2 }
        ),
        )
    };
    let cases = [
        ([1, 70, 131, 19], false, "f32", "f32"),
        ([3, 33, 17, 45], true, "f64", "f64"),
        ([1, 9, 21, 601], true, "f32", "f32"),
        ([2, 67, 29, 18], false, "bf16", "f32"),
        ([1, 45, 67, 23], false, "f16", "f32"),
        ([1, 66, 35, 33], false, "i8", "i32"),
        ([1, 301, 3, 67], false, "f32", "f32"),
    ];
    cases.map(case)
}

#[test]
#[ignore = "needs a device"]
fn products() {
    check(product_cases());
}

#[test]
#[ignore = "needs a device"]
fn products_by_libraries() {
    check_by_libraries(product_cases());
}

fn convolution_cases() -> impl IntoIterator<Item = Case> {
    let case = |([input, kernel, output], layout, window, [features, batches]): (
        [&str; 3],
        &str,
        &str,
        [usize; 2],
    )| {
        module(&[input, kernel], &[output], &format!(
            "%r0 = stablehlo.convolution(%a0, %a1) dim_numbers = {layout}, window = {{{window}}}
               {{feature_group_count = {features} : i64, batch_group_count = {batches} : i64}} : («{input}», «{kernel}») -> «{output}»"
        ))
    };
    let (last, first) =
        ("[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]", "[b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1]");
    let cases = [
        (["2x9x11x3xf32", "3x3x3x19xf32", "2x9x11x19xf32"], last, "pad = [[1, 1], [1, 1]]", [1, 1]),
        (
            ["3x6x13x12xf32", "18x3x3x2xf32", "3x18x6x10xf32"],
            first,
            "stride = [2, 1], rhs_dilate = [1, 2]",
            [2, 1],
        ),
        (
            ["2x7x6x5xf64", "2x3x5x9xf64", "2x12x17x9xf64"],
            last,
            "pad = [[1, -1], [2, 1]], lhs_dilate = [2, 3], reverse = [true, false]",
            [1, 1],
        ),
        (["2x17x15x13xf32", "3x3x1x13xf32", "2x15x13x13xf32"], last, "stride = [1, 1]", [13, 1]),
        (["4x9x9x5xf32", "3x3x5x16xf32", "2x7x7x16xf32"], last, "stride = [1, 1]", [1, 2]),
        (["2x9x11x5xi32", "3x3x5x11xi32", "2x9x11x11xi32"], last, "pad = [[1, 1], [1, 1]]", [1, 1]),
    ];
    cases.map(case)
}

#[test]
#[ignore = "needs a device"]
fn convolutions() {
    check(convolution_cases());
}

#[test]
#[ignore = "needs a device"]
fn convolutions_by_libraries() {
    check_by_libraries(convolution_cases());
}

/// The small loop is one kernel. The large one is driven by the host, and replays graphs where there are any.
#[test]
#[ignore = "needs a device"]
fn loops() {
    let case = |side: usize| {
        let (square, row) = (tensor(&[side, side], "i32"), tensor(&[side], "i32"));
        module(&[&square], &["i32", &square], &format!(
            "{}
             %one = stablehlo.constant dense<1> : «i32»
             %steps = stablehlo.constant dense<4> : «i32»
             %r0, %r1 = stablehlo.while(%step = %zero, %state = %a0) : «i32», «{square}»
             cond {{
               %more = stablehlo.compare LT, %step, %steps : («i32», «i32») -> «i1»
               stablehlo.return %more : «i1»
             }} do {{
               %rows = stablehlo.reduce(%state init: %zero) applies stablehlo.add across dimensions = [1] : («{square}», «i32») -> «{row}»
               %columns = stablehlo.reduce(%state init: %zero) applies stablehlo.maximum across dimensions = [0] : («{square}», «i32») -> «{row}»
               %odd = stablehlo.and %step, %one : «i32»
               %chosen = \"stablehlo.case\"(%odd) ({{ stablehlo.return %rows : «{row}» }}, {{
                 %both = stablehlo.add %rows, %columns : «{row}»
                 stablehlo.return %both : «{row}»
               }}) : («i32») -> «{row}»
               %spread = stablehlo.broadcast_in_dim %chosen, dims = [1] : («{row}») -> «{square}»
               %turned = stablehlo.transpose %state, dims = [1, 0] : («{square}») -> «{square}»
               %changed = stablehlo.subtract %turned, %spread : «{square}»
               %next = stablehlo.add %step, %one : «i32»
               stablehlo.return %next, %changed : «i32», «{square}»
             }}",
            zero("i32")
        ))
    };
    check([3, 45, 95].map(case));
}

#[test]
#[ignore = "needs a device"]
fn more_buffers_than_a_launch_has_parameters() {
    let count = 530;
    let sums = (1..count).map(|at| {
        format!("%a{at}s = stablehlo.add %a{}{}, %a{at} : «301xi32»\n", at - 1, if at > 1 { "s" } else { "" })
    });
    let body = format!("{}%r0 = stablehlo.negate %a{}s : «301xi32»", sums.collect::<String>(), count - 1);
    check([module(&vec!["301xi32"; count], &["301xi32"], &body)]);
}
