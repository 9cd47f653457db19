// On a GPU, the sum of each row joins the kernel that divides by it. The sum of each column does not.
//
// run: opt --stage lowered --target cuda
// run: opt --stage lowered --target rocm
// check: divide tensor<64x128xf32> = kernel 0 of v0
// nextln: reduce tensor<128xf32> = kernel 1
// nextln: divide tensor<64x128xf32> = kernel 2
// nextln: give
// check: grid [64, ~128]
// check: reduce rows
func.func @main(%x: tensor<64x128xf32>, %y: tensor<64x128xf32>) -> (tensor<64x128xf32>, tensor<64x128xf32>) {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %row = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1]
    : (tensor<64x128xf32>, tensor<f32>) -> tensor<64xf32>
  %rows = stablehlo.broadcast_in_dim %row, dims = [0] : (tensor<64xf32>) -> tensor<64x128xf32>
  %of_rows = stablehlo.divide %x, %rows : tensor<64x128xf32>
  %column = stablehlo.reduce(%y init: %zero) applies stablehlo.add across dimensions = [0]
    : (tensor<64x128xf32>, tensor<f32>) -> tensor<128xf32>
  %columns = stablehlo.broadcast_in_dim %column, dims = [1] : (tensor<128xf32>) -> tensor<64x128xf32>
  %of_columns = stablehlo.divide %y, %columns : tensor<64x128xf32>
  return %of_rows, %of_columns : tensor<64x128xf32>, tensor<64x128xf32>
}
