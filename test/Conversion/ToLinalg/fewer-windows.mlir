// RUN: quant-opt %s --quantopt-lower-to-linalg | FileCheck %s

// The result has fewer rows than the input, so this is no matrix product.
// CHECK: linalg.conv_2d_nhwc_hwcf
func.func @corner(%x: tensor<1x8x8x3xi8>, %w: tensor<1x1x3x16xi8>) -> tensor<1x4x4x16xi32> {
  %0 = quantopt.conv "conv" %x, %w {
      strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>,
      pad_low = array<i64: 0, 0>, pad_high = array<i64: 0, 0>,
      input_params = #quantopt.encoding<i8, scale = 0.5>, weight_params = #quantopt.encoding<i8, scale = 0.5>}
      : tensor<1x8x8x3xi8>, tensor<1x1x3x16xi8> -> tensor<1x4x4x16xi32> {
  ^bb0(%sum: i32):
    quantopt.yield %sum : i32
  }
  return %0 : tensor<1x4x4x16xi32>
}
