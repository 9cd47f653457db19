// The scores of attention exist only as tiles of whole rows, between the two products of one nest.
//
// run: opt --target avx2 --stage tiled
// run: opt --target rocm --stage tiled
// check: nest [8, 32768, 32768] in tiles of [1, $(rows=\d+), 32768]
// check: stablehlo.dot_general
// check: stablehlo.exponential
// check: stablehlo.reduce
// check: stablehlo.dot_general
// check: write tensor<8x32768x64xf32>[1 i for 1, $rows j for $rows, 0 for 64]
// not: nest
func.func @main(%q: tensor<8x32768x64xf32>, %k: tensor<8x32768x64xf32>, %v: tensor<8x32768x64xf32>) -> tensor<8x32768x64xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %scores = stablehlo.dot_general %q, %k, batching_dims = [0] x [0], contracting_dims = [2] x [2]
    : (tensor<8x32768x64xf32>, tensor<8x32768x64xf32>) -> tensor<8x32768x32768xf32>
  %raised = stablehlo.exponential %scores : tensor<8x32768x32768xf32>
  %sums = stablehlo.reduce(%raised init: %zero) applies stablehlo.add across dimensions = [2]
    : (tensor<8x32768x32768xf32>, tensor<f32>) -> tensor<8x32768xf32>
  %wide = stablehlo.broadcast_in_dim %sums, dims = [0, 1] : (tensor<8x32768xf32>) -> tensor<8x32768x32768xf32>
  %weights = stablehlo.divide %raised, %wide : tensor<8x32768x32768xf32>
  %y = stablehlo.dot_general %weights, %v, batching_dims = [0] x [0], contracting_dims = [2] x [1]
    : (tensor<8x32768x32768xf32>, tensor<8x32768x64xf32>) -> tensor<8x32768x64xf32>
  return %y : tensor<8x32768x64xf32>
}
