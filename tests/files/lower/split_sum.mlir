// On the CPU, a long sum is split into parts that threads share. The last is shorter, and has its own kernel.
//
// run: opt --stage lowered
// check: $(parts=v\d+): partials
// nextln: $parts: partials
// nextln: reduce
// sameln: of $parts
func.func @main(%x: tensor<1000003xf32>) -> tensor<f32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %y = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0]
    : (tensor<1000003xf32>, tensor<f32>) -> tensor<f32>
  return %y : tensor<f32>
}
