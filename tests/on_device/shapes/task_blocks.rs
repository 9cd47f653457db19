//! Independent steps of a loop, with a block or a lone thread for each.

use super::{Case, check, module, tensor, zero};

/// A loop that gives each of `count` rows of `%a0` to `step` as `%row`, with its number in `%task`, and collects `%made`.
fn mapped(count: usize, shape: &[usize], element: &str, step: &str) -> Case {
    let [whole, one] = [count, 1].map(|rows| tensor(&[&[rows], shape].concat(), element));
    let (row, sizes) = (tensor(shape, element), [&[1], shape].concat());
    let (rest, starts) = (", %none".repeat(shape.len()), ", «i32»".repeat(sizes.len()));
    let body = format!(
        "{}
         %none = stablehlo.constant dense<0> : «i32»
         %one = stablehlo.constant dense<1> : «i32»
         %count = stablehlo.constant dense<{count}> : «i32»
         %empty = stablehlo.broadcast_in_dim %zero, dims = [] : («{element}») -> «{whole}»
         %end, %r0 = stablehlo.while(%task = %none, %rows = %empty) : «i32», «{whole}»
         cond {{
           %more = stablehlo.compare LT, %task, %count : («i32», «i32») -> «i1»
           stablehlo.return %more : «i1»
         }} do {{
           %taken = stablehlo.dynamic_slice %a0, %task{rest}, sizes = {sizes:?} : («{whole}»{starts}) -> «{one}»
           %row = stablehlo.reshape %taken : («{one}») -> «{row}»
           {step}
           %given = stablehlo.reshape %made : («{row}») -> «{one}»
           %filled = stablehlo.dynamic_update_slice %rows, %given, %task{rest} : («{whole}», «{one}»{starts}) -> «{whole}»
           %next = stablehlo.add %task, %one : «i32»
           stablehlo.return %next, %filled : «i32», «{whole}»
         }}",
        zero(element)
    );
    module(&[&whole], &[&whole], &body)
}

/// Makes `%last` from `%first` by `%steps` steps, each of which makes `%changed` from `%state`.
fn repeated(ty: &str, step: &str) -> String {
    format!(
        "%turns, %last = stablehlo.while(%turn = %none, %state = %first) : «i32», «{ty}»
         cond {{
           %goes_on = stablehlo.compare LT, %turn, %steps : («i32», «i32») -> «i1»
           stablehlo.return %goes_on : «i1»
         }} do {{
           {step}
           %later = stablehlo.add %turn, %one : «i32»
           stablehlo.return %later, %changed : «i32», «{ty}»
         }}"
    )
}

#[test]
#[ignore = "needs a device"]
fn tasks_with_loops_of_their_own_length() {
    let case = |(count, length): (usize, usize)| {
        let row = tensor(&[length], "i32");
        let step = format!(
            "%total = stablehlo.reduce(%state init: %zero) applies stablehlo.add across dimensions = [0] : («{row}», «i32») -> «i32»
             %spread = stablehlo.broadcast_in_dim %total, dims = [] : («i32») -> «{row}»
             %turned = stablehlo.reverse %state, dims = [0] : «{row}»
             %changed = stablehlo.subtract %turned, %spread : «{row}»"
        );
        let task = format!(
            "%three = stablehlo.constant dense<3> : «i32»
             %steps = stablehlo.and %task, %three : «i32»
             %first = stablehlo.negate %row : «{row}»
             {}
             %made = stablehlo.add %last, %row : «{row}»",
            repeated(&row, &step)
        );
        mapped(count, &[length], "i32", &task)
    };
    check([(301, 5), (67, 301)].map(case));
}

#[test]
#[ignore = "needs a device"]
fn tasks_that_add_up_products() {
    let case = |(side, element): (usize, &str)| {
        let [square, sums] = [element, "f32"].map(|element| tensor(&[side, side], element));
        let step = format!(
            "%shift = stablehlo.convert %turn : («i32») -> «{element}»
             %shifts = stablehlo.broadcast_in_dim %shift, dims = [] : («{element}») -> «{square}»
             %moved = stablehlo.add %row, %shifts : «{square}»
             %product = stablehlo.dot_general %moved, %row, contracting_dims = [1] x [0] : («{square}», «{square}») -> «{sums}»
             %changed = stablehlo.add %state, %product : «{sums}»"
        );
        let task = format!(
            "%steps = stablehlo.constant dense<2> : «i32»
             %first = stablehlo.convert %row : («{square}») -> «{sums}»
             {}
             %made = stablehlo.convert %last : («{sums}») -> «{square}»",
            repeated(&sums, &step)
        );
        mapped(5, &[side, side], element, &task)
    };
    check([(32, "bf16"), (43, "f16"), (43, "f32")].map(case));
}
