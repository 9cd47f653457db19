// A sort by keys becomes an argsort.
//
// run: opt --target avx512
// not: stablehlo.sort
// check: "ferrule argsort"
func.func @main(%x: tensor<5000xi32>) -> tensor<5000xi32> {
  %y = "stablehlo.sort"(%x) <{dimension = 0 : i64, is_stable = true}> ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %less = stablehlo.compare LT, %a, %b : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }) : (tensor<5000xi32>) -> tensor<5000xi32>
  return %y : tensor<5000xi32>
}
