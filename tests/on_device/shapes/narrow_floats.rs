//! Arithmetic and wide accesses on floats of 16 bits.

use super::{check, module, tensor, zero};

#[test]
#[ignore = "needs a device"]
fn chains_in_wide_lanes() {
    let case = |element| {
        let [all, wide] = [element, "f32"].map(|element| tensor(&[65, 1016], element));
        module(
            &[&all, &all, &wide],
            &[&all, &wide],
            &format!(
                "%q = stablehlo.divide %a0, %a1 : «{all}»
                 %n = stablehlo.convert %a2 : («{wide}») -> «{all}»
                 %m = stablehlo.multiply %q, %n : «{all}»
                 %s = stablehlo.subtract %m, %a1 : «{all}»
                 %f = stablehlo.is_finite %s : («{all}») -> «65x1016xi1»
                 %r0 = stablehlo.select %f, %s, %a0 : «65x1016xi1», «{all}»
                 %r1 = stablehlo.convert %r0 : («{all}») -> «{wide}»"
            ),
        )
    };
    check(["bf16", "f16"].map(case));
}

#[test]
#[ignore = "needs a device"]
fn padding_between_and_inside_vectors() {
    let case = |(low, high, element): (usize, usize, &str)| {
        let [from, to] = [512, 512 + low + high].map(|columns| tensor(&[129, columns], element));
        module(
            &[&from, &to],
            &[&to],
            &format!(
                "{}
                 %p = stablehlo.pad %a0, %zero, low = [0, {low}], high = [0, {high}], interior = [0, 0]
                    : («{from}», «{element}») -> «{to}»
                 %r0 = stablehlo.add %p, %a1 : «{to}»",
                zero(element)
            ),
        )
    };
    check([(8, 16, "bf16"), (4, 4, "bf16"), (3, 5, "i8")].map(case));
}

#[test]
#[ignore = "needs a device"]
fn a_map_in_several_turns() {
    let all = "525001xbf16";
    check([module(&[all], &[all], &format!("%r0 = stablehlo.add %a0, %a0 : «{all}»"))]);
}

#[test]
#[ignore = "needs a device"]
fn transposes_in_wide_lanes() {
    let case = |(rows, columns, element): (usize, usize, &str)| {
        let [from, to] = [[rows, columns], [columns, rows]].map(|shape| tensor(&shape, element));
        let body = format!("%r0 = stablehlo.transpose %a0, dims = [1, 0] : («{from}») -> «{to}»");
        module(&[&from], &[&to], &body)
    };
    check([(744, 712, "bf16"), (260, 264, "f32"), (130, 520, "i8")].map(case));
}
