// RUN: quant-opt %s --quantopt-mark-tensors --split-input-file --verify-diagnostics | FileCheck %s

// The argument and the result of tanh get marks, and the second has a fixed range.
// CHECK-LABEL: @tanh
// CHECK: %[[X:.*]] = quantopt.calibrate "{{.*}}" %arg0 :
// CHECK: %[[Y:.*]] = linalg.generic {{.*}} ins(%[[X]] :
// CHECK: %[[MARK:.*]] = quantopt.calibrate "{{.*}}" %[[Y]] fixed unit
// CHECK: return %[[MARK]]
!t = tensor<4xf32>
#all = affine_map<(i) -> (i)>
func.func @tanh(%x: !t) -> !t {
  %empty = tensor.empty() : !t
  %0 = linalg.generic {indexing_maps = [#all, #all], iterator_types = ["parallel"]} ins(%x : !t) outs(%empty : !t) {
  ^bb0(%in: f32, %out: f32):
    %1 = math.tanh %in : f32
    linalg.yield %1 : f32
  } -> !t
  return %0 : !t
}

// -----

// The mark after a reshape has the name of the one before it, and so its range.
// CHECK-LABEL: @reshape
// CHECK-NEXT: %[[X:.*]] = quantopt.calibrate "[[NAME:.*]]" %arg0
// CHECK-NEXT: %[[FLAT:.*]] = tensor.collapse_shape %[[X]]
// CHECK-NEXT: quantopt.calibrate "[[NAME]]" %[[FLAT]]
func.func @reshape(%x: tensor<2x3xf32>) -> tensor<6xf32> {
  %0 = tensor.collapse_shape %x [[0, 1]] : tensor<2x3xf32> into tensor<6xf32>
  return %0 : tensor<6xf32>
}

// -----

// Integers need no range.
// CHECK-LABEL: @integers_stay
// CHECK-NEXT: return %arg0
func.func @integers_stay(%x: tensor<4xi32>) -> tensor<4xi32> {
  return %x : tensor<4xi32>
}

// -----

// There has to be something to mark.
// expected-error @+1 {{the module has no public function}}
module {}

// -----

// The first numbered name is taken.
// CHECK-LABEL: @taken
// CHECK-DAG: quantopt.calibrate "tensor_1.output"
// CHECK-DAG: quantopt.calibrate "tensor_2.output"
!t = tensor<4xf32>
#all = affine_map<(i) -> (i)>
func.func @taken(%x: !t {quantopt.name = "tensor_1"}) -> !t {
  %empty = tensor.empty() : !t
  %0 = linalg.generic {indexing_maps = [#all, #all], iterator_types = ["parallel"]} ins(%x : !t) outs(%empty : !t) {
  ^bb0(%in: f32, %out: f32):
    %1 = math.tanh %in : f32
    linalg.yield %1 : f32
  } -> !t
  return %0 : !t
}
