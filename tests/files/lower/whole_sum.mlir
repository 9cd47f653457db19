// A GPU's generator splits sums itself.
//
// run: opt --stage lowered --target cuda
// not: partials
// check: reduce
func.func @main(%x: tensor<1048576xf32>) -> tensor<f32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %y = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0]
    : (tensor<1048576xf32>, tensor<f32>) -> tensor<f32>
  return %y : tensor<f32>
}
