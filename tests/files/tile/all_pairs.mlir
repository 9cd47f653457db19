// A huge product that is only reduced is computed a tile at a time.
//
// run: opt --target avx512
// run: opt --target rocm
// not: tensor<40000x40000xf32>
// check: stablehlo.while
// not: tensor<40000x40000xf32>
func.func @main(%x: tensor<40000x64xf32>, %t: tensor<64x40000xf32>) -> tensor<40000xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %pairs = stablehlo.dot_general %x, %t, contracting_dims = [1] x [0] : (tensor<40000x64xf32>, tensor<64x40000xf32>) -> tensor<40000x40000xf32>
  %y = stablehlo.reduce(%pairs init: %zero) applies stablehlo.maximum across dimensions = [1]
    : (tensor<40000x40000xf32>, tensor<f32>) -> tensor<40000xf32>
  return %y : tensor<40000xf32>
}
