// RUN: quant-opt %s --quantopt-sink-transposes --split-input-file | FileCheck %s

// The first transpose passes the cast, and cancels with the second.
// CHECK-LABEL: @cancel
// CHECK-NEXT: %[[Y:.*]] = quantopt.dequantize %arg0 <i8, axes = [0],
// CHECK-NEXT: return %[[Y]]
func.func @cancel(%codes: tensor<2x3xi8>) -> tensor<2x3xf32> {
  %tall = tensor.empty() : tensor<3x2xi8>
  %0 = linalg.transpose ins(%codes : tensor<2x3xi8>) outs(%tall : tensor<3x2xi8>) permutation = [1, 0]
  %1 = quantopt.dequantize %0 <i8, axes = [1], scale = [0.5, 0.25]> : tensor<3x2xi8> to tensor<3x2xf32>
  %wide = tensor.empty() : tensor<2x3xf32>
  %2 = linalg.transpose ins(%1 : tensor<3x2xf32>) outs(%wide : tensor<2x3xf32>) permutation = [1, 0]
  return %2 : tensor<2x3xf32>
}

// -----

// A reshape that merges the permuted axes depends on their order.
// CHECK-LABEL: @before_a_reshape_stays
// CHECK: %[[TALL:.*]] = linalg.transpose ins(%arg0
// CHECK-NEXT: tensor.collapse_shape %[[TALL]]
func.func @before_a_reshape_stays(%x: tensor<2x3xf32>) -> tensor<6xf32> {
  %tall = tensor.empty() : tensor<3x2xf32>
  %0 = linalg.transpose ins(%x : tensor<2x3xf32>) outs(%tall : tensor<3x2xf32>) permutation = [1, 0]
  %1 = tensor.collapse_shape %0 [[0, 1]] : tensor<3x2xf32> into tensor<6xf32>
  return %1 : tensor<6xf32>
}

// -----

// The map of the first input has taken in a transpose already.
// CHECK-LABEL: @second_transposed_input
// CHECK: %[[SUM:.*]] = linalg.generic
// CHECK-SAME: outs(%{{.*}} : tensor<2x3xf32>)
// CHECK: linalg.transpose ins(%[[SUM]]
func.func @second_transposed_input(%x: tensor<2x3xf32>, %y: tensor<2x3xf32>) -> tensor<3x2xf32> {
  %tall = tensor.empty() : tensor<3x2xf32>
  %0 = linalg.transpose ins(%y : tensor<2x3xf32>) outs(%tall : tensor<3x2xf32>) permutation = [1, 0]
  %1 = linalg.generic {
      indexing_maps = [affine_map<(i, j) -> (j, i)>, affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%x, %0 : tensor<2x3xf32>, tensor<3x2xf32>) outs(%tall : tensor<3x2xf32>) {
  ^bb0(%a: f32, %b: f32, %out: f32):
    %sum = arith.addf %a, %b : f32
    linalg.yield %sum : f32
  } -> tensor<3x2xf32>
  return %1 : tensor<3x2xf32>
}
