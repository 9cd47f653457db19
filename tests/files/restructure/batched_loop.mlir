// The elements have nothing to do with each other, so each task runs the whole loop on a few.
//
// run: opt --stage schedule
// check: bytes for each task
// check: parallel tasks
// check: native loop
func.func @main(%x: tensor<4096xf32>) -> tensor<4096xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %end:2 = stablehlo.while(%i = %zero, %u = %x) : tensor<i32>, tensor<4096xf32> cond {
    %count = stablehlo.constant dense<10000> : tensor<i32>
    %more = stablehlo.compare LT, %i, %count : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next_u = stablehlo.sine %u : tensor<4096xf32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %next = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %next, %next_u : tensor<i32>, tensor<4096xf32>
  }
  return %end#1 : tensor<4096xf32>
}
