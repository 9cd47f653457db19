// A transpose and a slice of stacked weights are strides and an offset, with no copy.
func.func @main(%x: tensor<16x8xf32>, %stack: tensor<4x16x32xf32>, %layer: tensor<i32>) -> tensor<8x32xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %rows = stablehlo.transpose %x, dims = [1, 0] : (tensor<16x8xf32>) -> tensor<8x16xf32>
  %slice = stablehlo.dynamic_slice %stack, %layer, %zero, %zero, sizes = [1, 16, 32] : (tensor<4x16x32xf32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<1x16x32xf32>
  %weights = stablehlo.reshape %slice : (tensor<1x16x32xf32>) -> tensor<16x32xf32>
  %y = stablehlo.dot_general %rows, %weights, contracting_dims = [1] x [0] : (tensor<8x16xf32>, tensor<16x32xf32>) -> tensor<8x32xf32>
  return %y : tensor<8x32xf32>
}
// expect steps
@0 = parameter 0
@1 = parameter 1
@2 = parameter 2
@3 = 1024 bytes
product of f32 [8:1/0/32, 32:0/1/1, 16:8/32/0] on @0+0, @1+0, @2+0, @3+0
return @3
