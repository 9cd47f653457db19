// Each branch runs to its end before the next begins, so one large array is alive and not three.
//
// run: opt --stage schedule
// check: = 4194304 bytes
func.func @main(%x: tensor<1024x64xf32>, %w0: tensor<64x1024xf32>, %w1: tensor<64x1024xf32>, %w2: tensor<64x1024xf32>) -> (tensor<1024x64xf32>, tensor<1024x64xf32>, tensor<1024x64xf32>) {
  %h0 = stablehlo.dot_general %x, %w0, contracting_dims = [1] x [0] : (tensor<1024x64xf32>, tensor<64x1024xf32>) -> tensor<1024x1024xf32>
  %h1 = stablehlo.dot_general %x, %w1, contracting_dims = [1] x [0] : (tensor<1024x64xf32>, tensor<64x1024xf32>) -> tensor<1024x1024xf32>
  %h2 = stablehlo.dot_general %x, %w2, contracting_dims = [1] x [0] : (tensor<1024x64xf32>, tensor<64x1024xf32>) -> tensor<1024x1024xf32>
  %y0 = stablehlo.dot_general %h0, %w0, contracting_dims = [1] x [1] : (tensor<1024x1024xf32>, tensor<64x1024xf32>) -> tensor<1024x64xf32>
  %y1 = stablehlo.dot_general %h1, %w1, contracting_dims = [1] x [1] : (tensor<1024x1024xf32>, tensor<64x1024xf32>) -> tensor<1024x64xf32>
  %y2 = stablehlo.dot_general %h2, %w2, contracting_dims = [1] x [1] : (tensor<1024x1024xf32>, tensor<64x1024xf32>) -> tensor<1024x64xf32>
  return %y0, %y1, %y2 : tensor<1024x64xf32>, tensor<1024x64xf32>, tensor<1024x64xf32>
}
