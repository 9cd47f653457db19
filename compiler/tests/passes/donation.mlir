// The first donated array is overwritten where it lies. The second is read backwards, so it needs a copy.
func.func @main(%x: tensor<100xf32> {tf.aliasing_output = 0 : i32}, %y: tensor<50xf32> {tf.aliasing_output = 1 : i32}) -> (tensor<100xf32>, tensor<50xf32>) {
  %a = stablehlo.negate %x : tensor<100xf32>
  %b = stablehlo.reverse %y, dims = [0] : tensor<50xf32>
  return %a, %b : tensor<100xf32>, tensor<50xf32>
}
// expect kernels
@0 = donated parameter 0
@1 = donated parameter 1
@2 = 256 bytes
kernel 0 on @0+0, @0+0
kernel 1 on @1+0, @2+0
kernel 2 on @1+0, @2+0
return @0, @1

kernel 0: grid [100], buffers [Plain(F32) x 100, Plain(F32) x 100]
  %0: F32 = b0[i0]
  %1: F32 = Negate %0
  store b1[i0] <- %1

kernel 1: grid [50], buffers [Plain(F32) x 50, Plain(F32) x 50]
  %0: F32 = b0[-1*i0 + 49]
  store b1[i0] <- %0

kernel 2: grid [50], buffers [Plain(F32) x 50, Plain(F32) x 50]
  %0: F32 = b1[i0]
  store b0[i0] <- %0
