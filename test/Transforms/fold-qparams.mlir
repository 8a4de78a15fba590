// RUN: quant-opt %s --quantopt-fold-qparams=method=minmax --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @activation
// CHECK: quantopt.fake_quant "x" half_even %arg0 <u8, scale = 1.000000e+00, zero_point = 1>
func.func @activation(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = quantopt.calibrate "x" %x {histogram = #quantopt.histogram<min = -1.0 : f32, max = 254.0 : f32,
      bins = dense<[[138224, 1], [392192, 1]]> : tensor<2x2xi64>>} : tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

// The column of zeros borrows the smallest other scale.
// CHECK-LABEL: @weights
// CHECK: <i8 in [-127, 127], axes = [1], scale = [2.000000e+00, 1.000000e+00, 1.000000e+00]>
func.func @weights() -> tensor<2x3xf32> {
  %w = arith.constant dense<[[-254.0, 1.0, 0.0], [3.0, 127.0, 0.0]]> : tensor<2x3xf32>
  %0 = quantopt.calibrate "w" %w {channel_axes = array<i64: 1>} : tensor<2x3xf32>
  return %0 : tensor<2x3xf32>
}

// -----

func.func @not_calibrated(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{'x' has no histogram}}
  %0 = quantopt.calibrate "x" %x : tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

func.func @infinite_weights() -> tensor<1xf32> {
  %w = arith.constant dense<0x7F800000> : tensor<1xf32>
  // expected-error @+1 {{'w' holds NaN or infinity}}
  %0 = quantopt.calibrate "w" %w {channel_axes = array<i64: 0>} : tensor<1xf32>
  return %0 : tensor<1xf32>
}
