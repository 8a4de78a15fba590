// RUN: quant-opt %s --quantopt-write-quant-types --split-input-file | FileCheck %s

// CHECK-LABEL: @per_tensor
// CHECK: %[[TYPED:.*]] = quant.scast %{{.*}} : tensor<4xi8> to tensor<4x!quant.uniform<u8:f32, 5.000000e-01:3>>
// CHECK: %[[REAL:.*]] = quant.dcast %[[TYPED]]
// CHECK: return %[[REAL]]
func.func @per_tensor(%codes: tensor<4xi8>) -> tensor<4xf32> {
  %0 = quantopt.dequantize %codes <u8, scale = 0.5, zero_point = 3> : tensor<4xi8> to tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

// CHECK-LABEL: @per_axis
// CHECK: quant.scast {{.*}} to tensor<4x2x!quant.uniform<i8<-127:127>:f32:1, {5.000000e-01,2.500000e-01}>>
func.func @per_axis(%codes: tensor<4x2xi8>) -> tensor<4x2xf32> {
  %0 = quantopt.dequantize %codes <i8 in [-127, 127], axes = [1], scale = [0.5, 0.25]> : tensor<4x2xi8> to tensor<4x2xf32>
  return %0 : tensor<4x2xf32>
}

// -----

// Upstream folds a dcast of a qcast away, so the rounding has to stay ours.
// CHECK-LABEL: @round_trip
// CHECK-NOT: quant.qcast
// CHECK: quantopt.quantize
// CHECK-NEXT: quant.scast
// CHECK-NEXT: quant.dcast
func.func @round_trip(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = quantopt.quantize half_even %x <i8, scale = 3.0> : tensor<4xf32> to tensor<4xi8>
  %1 = quantopt.dequantize %0 <i8, scale = 3.0> : tensor<4xi8> to tensor<4xf32>
  return %1 : tensor<4xf32>
}
