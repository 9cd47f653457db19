// A carry that cannot be overwritten in place goes to other memory and back, two steps at a time. The odd
// step comes first.
func.func @main(%x: tensor<1024xf32>) -> tensor<1024xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %end:2 = stablehlo.while(%i = %zero, %u = %x) : tensor<i32>, tensor<1024xf32> cond {
    %count = stablehlo.constant dense<9> : tensor<i32>
    %more = stablehlo.compare LT, %i, %count : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %mirror = stablehlo.reverse %u, dims = [0] : tensor<1024xf32>
    %next_u = stablehlo.subtract %u, %mirror : tensor<1024xf32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %next = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %next, %next_u : tensor<i32>, tensor<1024xf32>
  }
  return %end#1 : tensor<1024xf32>
}
// expect steps
@0 = parameter 0
@1 = 4096 bytes
@2 = 4160 bytes
kernel 0 on @0+0, @1+0
kernel 1 on @2+0
loop
  kernel 2 on @2+0, @2+64
while @2+64
  kernel 0 on @1+0, @2+64
  kernel 0 on @2+64, @1+0
  kernel 3 on @2+0, @2+0
return @1
