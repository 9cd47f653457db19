// A GPU's sort moves floats as they are, with their values, so nothing is converted before it or gathered after it.
//
// run: opt --target cuda
// not: stablehlo.gather
// not: stablehlo.bitcast_convert
// check: "ferrule sort"
func.func @main(%x: tensor<5000xf32>, %v: tensor<5000xi16>) -> (tensor<5000xf32>, tensor<5000xi16>) {
  %y:2 = "stablehlo.sort"(%x, %v) <{dimension = 0 : i64, is_stable = true}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>, %c: tensor<i16>, %d: tensor<i16>):
    %less = stablehlo.compare LT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }) : (tensor<5000xf32>, tensor<5000xi16>) -> (tensor<5000xf32>, tensor<5000xi16>)
  return %y#0, %y#1 : tensor<5000xf32>, tensor<5000xi16>
}
