// RUN: quant-opt %s --quantopt-convert-to-tosa --tosa-validate --allow-unregistered-dialect \
// RUN:   --split-input-file --verify-diagnostics | FileCheck %s

// The last window has to end with the padding, so one row of that goes. The clamp is a ReLU.
// CHECK: tosa.target_env = {{.*}} profiles = [pro_int], extensions = [doubleround]>
// CHECK-LABEL: @conv
// CHECK: %[[SUMS:.*]] = tosa.conv2d %arg0, {{.*}} pad = array<i64: 1, 0, 1, 0>, stride = array<i64: 2, 2>
// CHECK: %[[CODES:.*]] = tosa.rescale %[[SUMS]], {{.*}} per_channel = true, rounding_mode = DOUBLE_ROUND
// CHECK: tosa.clamp %[[CODES]] {max_val = 127 : i8, min_val = 5 : i8}
func.func @conv(%x: tensor<1x8x8x3xi8>) -> tensor<1x4x4x2xi8> {
  %w = arith.constant dense<2> : tensor<3x3x3x2xi8>
  %y = quantopt.conv "conv" %x, %w {
      strides = array<i64: 2, 2>, dilations = array<i64: 1, 1>,
      pad_low = array<i64: 1, 1>, pad_high = array<i64: 1, 1>,
      input_params = #quantopt.encoding<i8, scale = 0.5, zero_point = 3>,
      weight_params = #quantopt.encoding<i8, axes = [3], scale = [0.25, 0.5]>}
      : tensor<1x8x8x3xi8>, tensor<3x3x3x2xi8> -> tensor<1x4x4x2xi8> {
  ^bb0(%sum: i32):
    %0 = quantopt.requantize fixed_point %sum <i32, axes = [3], scale = [0.125, 0.25]>
        to <i8 in [5, 127], scale = 3.0, zero_point = 5> : i32 to i8
    quantopt.yield %0 : i8
  }
  return %y : tensor<1x4x4x2xi8>
}

// -----

// CHECK: extensions = [doubleround, int16]>
// CHECK-LABEL: @product_of_activations
// CHECK: %[[SUMS:.*]] = tosa.matmul {{.*}} -> tensor<1x2x4xi48>
// CHECK: tosa.rescale %[[SUMS]], {{.*}} scale32 = false
func.func @product_of_activations(%x: tensor<2x3xi16>, %w: tensor<3x4xi16>) -> tensor<2x4xi16> {
  %y = quantopt.matmul "scores" %x, %w {
      input_params = #quantopt.encoding<i16, scale = 0.5>, weight_params = #quantopt.encoding<i16, scale = 0.25>}
      : tensor<2x3xi16>, tensor<3x4xi16> -> tensor<2x4xi16> {
  ^bb0(%sum: i64):
    %0 = quantopt.requantize fixed_point %sum <i64, scale = 0.125> to <i16, scale = 3000.0> : i64 to i16
    quantopt.yield %0 : i16
  }
  return %y : tensor<2x4xi16>
}

// -----

// CHECK-LABEL: @signs_cancel
// CHECK-COUNT-2: input_unsigned = false, output_unsigned = false
// CHECK-NOT: input_unsigned = true
func.func @signs_cancel(%x: tensor<4xi8>) -> tensor<4xi8> {
  %0 = quantopt.requantize fixed_point %x <i8, scale = 1.0> to <u8, scale = 3.0, zero_point = 9>
      : tensor<4xi8> to tensor<4xi8>
  %1 = quantopt.requantize fixed_point %0 <u8, scale = 3.0, zero_point = 9> to <i8, scale = 2.0>
      : tensor<4xi8> to tensor<4xi8>
  return %1 : tensor<4xi8>
}

// -----

// CHECK: profiles = [pro_int, pro_fp]
// CHECK-LABEL: @foreign_op_stays
// CHECK: %[[FLOATS:.*]] = tosa.mul
// CHECK: "npu.act"(%[[FLOATS]])
func.func @foreign_op_stays(%x: tensor<4xi8>) -> tensor<4xf32> {
  %0 = quantopt.dequantize %x <i8, scale = 0.5> : tensor<4xi8> to tensor<4xf32>
  %1 = "npu.act"(%0) : (tensor<4xf32>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}

// -----

func.func @dynamic(%x: tensor<?xi8>) -> tensor<?xf32> {
  // expected-error @+1 {{cannot lower to TOSA: expected a static shape with elements, but got 'tensor<?xi8>'}}
  %0 = quantopt.dequantize %x <i8, scale = 0.5> : tensor<?xi8> to tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

func.func @no_operator(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{cannot lower to TOSA: it has no operator for 'math.atan'}}
  %0 = linalg.map {math.atan} ins(%x : tensor<4xf32>) outs(%x : tensor<4xf32>)
  return %0 : tensor<4xf32>
}

// -----

func.func @wide_integers(%x: tensor<4xi64>) -> tensor<4xi64> {
  // expected-error @+1 {{cannot lower to TOSA: 'arith.addi' computes in 64 bits}}
  %0 = linalg.add ins(%x, %x : tensor<4xi64>, tensor<4xi64>) outs(%x : tensor<4xi64>) -> tensor<4xi64>
  return %0 : tensor<4xi64>
}

// -----

func.func @zero_points_of_weights(%x: tensor<2x3xi8>, %w: tensor<3x2xi8>) -> tensor<2x2xi32> {
  // expected-error @+1 {{cannot lower to TOSA: expected one zero point for all weights}}
  %y = quantopt.matmul "fc" %x, %w {
      input_params = #quantopt.encoding<i8, scale = 0.5>,
      weight_params = #quantopt.encoding<u8, axes = [1], scale = [0.25, 0.5], zero_point = [1, 2]>}
      : tensor<2x3xi8>, tensor<3x2xi8> -> tensor<2x2xi32> {
  ^bb0(%sum: i32):
    quantopt.yield %sum : i32
  }
  return %y : tensor<2x2xi32>
}
