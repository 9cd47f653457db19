// A pad, a slice, a broadcast, the sum over them and what follows it are one kernel.
func.func @main(%x: tensor<32x100xf32>, %w: tensor<100xf32>) -> tensor<32xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %padded = stablehlo.pad %x, %zero, low = [0, 1], high = [0, 0], interior = [0, 0] : (tensor<32x100xf32>, tensor<f32>) -> tensor<32x101xf32>
  %shifted = stablehlo.slice %padded [0:32, 0:100] : (tensor<32x101xf32>) -> tensor<32x100xf32>
  %weights = stablehlo.broadcast_in_dim %w, dims = [1] : (tensor<100xf32>) -> tensor<32x100xf32>
  %terms = stablehlo.multiply %shifted, %weights : tensor<32x100xf32>
  %sums = stablehlo.reduce(%terms init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<32x100xf32>, tensor<f32>) -> tensor<32xf32>
  %result = stablehlo.negate %sums : tensor<32xf32>
  return %result : tensor<32xf32>
}
// expect kernels
@0 = parameter 0
@1 = parameter 1
@2 = 128 bytes
kernel 0 on @0+0, @1+0, @2+0
return @2

kernel 0: grid [32, ~100], buffers [Plain(F32) x 3200, Plain(F32) x 100, Plain(F32) x 32]
  %0: I32 = i1 + -1
  %1: I32 = 100
  %2: Bool = LessUnsigned %0, %1
  %3: F32 = 0.0
  %4: F32 = b0[100*i0 + i1 + -1] if %2
  %5: F32 = Select %2, %4, %3
  %6: F32 = b1[i1]
  %7: F32 = Multiply %5, %6
  %8: F32 = parameter 0
  %9: F32 = Negate %8
  reduce %7 from %3
    %0: F32 = parameter 0
    %1: F32 = parameter 1
    %2: F32 = Add %0, %1
    yield %2
  finish b2[i0] <- %9
