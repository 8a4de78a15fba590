// RUN: quant-opt %s --quantopt-write-quant-types --canonicalize --split-input-file | FileCheck %s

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

// Upstream folds a dcast of a qcast away, unless something stands between them.
// CHECK-LABEL: @round_trip
// CHECK: quant.qcast
// CHECK: linalg.copy
// CHECK: quant.dcast
func.func @round_trip(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = quantopt.quantize half_even %x <i8, scale = 3.0> : tensor<4xf32> to tensor<4xi8>
  %1 = quantopt.dequantize %0 <i8, scale = 3.0> : tensor<4xi8> to tensor<4xf32>
  return %1 : tensor<4xf32>
}

// -----

// CHECK-LABEL: @ports
// CHECK-SAME: %[[X:.*]]: tensor<4x!quant.uniform<i8:f32, 5.000000e-01:3>>
// CHECK-SAME: -> (tensor<4x!quant.uniform<u8:f32, 2.000000e+00>>
// CHECK-NEXT: %[[REAL:.*]] = quant.dcast %[[X]]
// CHECK-NEXT: %[[Y:.*]] = quant.qcast %[[REAL]]
// CHECK-NEXT: return %[[Y]]
#from = #quantopt.encoding<i8, scale = 0.5, zero_point = 3>
#to = #quantopt.encoding<u8, scale = 2.0>
func.func @ports(%x: tensor<4xi8> {quantopt.params = #from}) -> (tensor<4xi8> {quantopt.params = #to}) {
  %0 = quantopt.requantize half_even %x <i8, scale = 0.5, zero_point = 3> to <u8, scale = 2.0> : tensor<4xi8> to tensor<4xi8>
  return %0 : tensor<4xi8>
}
