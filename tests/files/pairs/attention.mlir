// A softmax between two products is one pass, which finds the maximum on its way and never stores the scores.
//
// run: opt --target cuda --stage lowered
// run: opt --target rocm --stage lowered
// not: product
// check: pairs 8 x 4096 x 4096 [scores, totals, mixtures: 1, 2, 1] running
// not: product
// not: 4096x4096
func.func @main(%q: tensor<8x4096x64xbf16>, %k: tensor<8x4096x64xbf16>, %v: tensor<8x4096x64xbf16>) -> tensor<8x4096x64xbf16> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %least = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %scores = stablehlo.dot_general %q, %k, batching_dims = [0] x [0], contracting_dims = [2] x [2]
    : (tensor<8x4096x64xbf16>, tensor<8x4096x64xbf16>) -> tensor<8x4096x4096xf32>
  %most = stablehlo.reduce(%scores init: %least) applies stablehlo.maximum across dimensions = [2]
    : (tensor<8x4096x4096xf32>, tensor<f32>) -> tensor<8x4096xf32>
  %shift = stablehlo.broadcast_in_dim %most, dims = [0, 1] : (tensor<8x4096xf32>) -> tensor<8x4096x4096xf32>
  %shifted = stablehlo.subtract %scores, %shift : tensor<8x4096x4096xf32>
  %raised = stablehlo.exponential %shifted : tensor<8x4096x4096xf32>
  %sums = stablehlo.reduce(%raised init: %zero) applies stablehlo.add across dimensions = [2]
    : (tensor<8x4096x4096xf32>, tensor<f32>) -> tensor<8x4096xf32>
  %wide = stablehlo.broadcast_in_dim %sums, dims = [0, 1] : (tensor<8x4096xf32>) -> tensor<8x4096x4096xf32>
  %shares = stablehlo.divide %raised, %wide : tensor<8x4096x4096xf32>
  %weights = stablehlo.convert %shares : (tensor<8x4096x4096xf32>) -> tensor<8x4096x4096xbf16>
  %y = stablehlo.dot_general %weights, %v, batching_dims = [0] x [0], contracting_dims = [2] x [1]
    : (tensor<8x4096x4096xbf16>, tensor<8x4096x64xbf16>) -> tensor<8x4096x64xbf16>
  return %y : tensor<8x4096x64xbf16>
}
