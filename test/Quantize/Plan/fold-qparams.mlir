// RUN: quant-opt %s --quantopt-fold-qparams --split-input-file --verify-diagnostics | FileCheck %s
// RUN: quant-opt %s --quantopt-fold-qparams=method=minmax --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s --check-prefix=MINMAX
// RUN: not quant-opt %s --quantopt-fold-qparams=activations=f8 --split-input-file 2>&1 | FileCheck %s --check-prefix=TYPE
// RUN: not quant-opt %s --quantopt-fold-qparams=granularity=row --split-input-file 2>&1 | FileCheck %s --check-prefix=GRANULARITY
// RUN: not quant-opt %s --quantopt-fold-qparams=headroom=some --split-input-file 2>&1 | FileCheck %s --check-prefix=HEADROOM
// RUN: not quant-opt %s --quantopt-fold-qparams=method=best --split-input-file 2>&1 | FileCheck %s --check-prefix=METHOD
// RUN: not quant-opt %s --quantopt-fold-qparams='strict activations=u4' --split-input-file 2>&1 | FileCheck %s --check-prefix=STRICT
// RUN: not quant-opt %s --quantopt-fold-qparams=overrides=x:dynamic --split-input-file 2>&1 | FileCheck %s --check-prefix=DYNAMIC

// METHOD: error: unknown method 'best'; expected one of: l2,
// STRICT: error: scheme 'tflite' takes activations of u8, i8 or i16, but got 'u4'
// DYNAMIC: error: for 'x', 'dynamic' needs a matrix product with constant weights
// TYPE: error: unknown activations 'f8'; expected a type such as u8, i8 or i16
// GRANULARITY: error: unknown granularity 'row'; expected channel, group or tensor
// HEADROOM: error: unknown headroom 'some'; expected auto, none or targets

// The 256 codes cover the values from -1 to 254.
// CHECK-LABEL: @activation
// CHECK: quantopt.fake_quant "x" half_even %arg0 <u8, scale = 1.000000e+00, zero_point = 1>
#seen = #quantopt.histogram<min = -1.0 : f32, max = 254.0 : f32,
                            bins = dense<[[138224, 1], [392192, 1]]> : tensor<2x2xi64>>
func.func @activation(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = quantopt.calibrate "x" %x {histogram = #seen} : tensor<4xf32>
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

// An encoding in the plan takes the place of the search, unless a method is given.
// CHECK-LABEL: @planned
// CHECK: quantopt.fake_quant "x" half_even %arg0 <u8, scale = 2.500000e-01>
// MINMAX-LABEL: @planned
// MINMAX-NEXT: <u8, scale = 1.000000e+00>
#seen = #quantopt.histogram<min = 0.0 : f32, max = 255.0 : f32, bins = dense<100> : tensor<4xi64>>
#plan = #quantopt.plan<layers = [], tensors = {x = #quantopt.encoding<u8, scale = 0.25>}>
func.func @planned(%x: tensor<4xf32>) -> tensor<4xf32> attributes {quantopt.plan = #plan} {
  %0 = quantopt.calibrate "x" %x {histogram = #seen} : tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

// A range that was chosen before stays.
// CHECK-LABEL: @fake_quant_stays
// CHECK-NEXT: quantopt.fake_quant "x" half_away %arg0 <i4, scale = 3.000000e+00>
func.func @fake_quant_stays(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = quantopt.fake_quant "x" half_away %x <i4, scale = 3.0> : tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

// An activation needs a histogram.
func.func @not_calibrated(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{'x' has no histogram}}
  %0 = quantopt.calibrate "x" %x : tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

// No scale covers infinity.
func.func @infinite_weights() -> tensor<1xf32> {
  %w = arith.constant dense<0x7F800000> : tensor<1xf32>
  // expected-error @+1 {{'w' holds NaN or infinity}}
  %0 = quantopt.calibrate "w" %w {channel_axes = array<i64: 0>} : tensor<1xf32>
  return %0 : tensor<1xf32>
}

// -----

// Only constants can have a scale for each channel.
func.func @variable_weights(%w: tensor<2xf32>) -> tensor<2xf32> {
  // expected-error @+1 {{expected 'w' to be a constant with elements}}
  %0 = quantopt.calibrate "w" %w {channel_axes = array<i64: 0>} : tensor<2xf32>
  return %0 : tensor<2xf32>
}
