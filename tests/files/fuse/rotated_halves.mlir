// Where memory is the limit, a concatenation of cheap ops on slices is computed by its user, as in a rotary embedding.
//
// run: opt --stage lowered --target cuda
// check: add tensor<4096x128xbf16> = kernel 0 of v0
// nextln: give
func.func @main(%x: tensor<4096x128xbf16>) -> tensor<4096x128xbf16> {
  %a = stablehlo.slice %x [0:4096, 0:64] : (tensor<4096x128xbf16>) -> tensor<4096x64xbf16>
  %b = stablehlo.slice %x [0:4096, 64:128] : (tensor<4096x128xbf16>) -> tensor<4096x64xbf16>
  %n = stablehlo.negate %b : tensor<4096x64xbf16>
  %r = stablehlo.concatenate %n, %a, dim = 1 : (tensor<4096x64xbf16>, tensor<4096x64xbf16>) -> tensor<4096x128xbf16>
  %y = stablehlo.add %x, %r : tensor<4096x128xbf16>
  return %y : tensor<4096x128xbf16>
}
