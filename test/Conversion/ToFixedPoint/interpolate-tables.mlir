// RUN: quant-opt %s --quantopt-form-integer-elementwise --quantopt-fuse-elementwise \
// RUN:   --quantopt-fold-constant-subgraphs --quantopt-interpolate-tables --split-input-file | FileCheck %s

// A code's high bits select two knots, and its low 7 bits a point between them.
// CHECK-LABEL: @smooth
// CHECK-NOT: 65536
// CHECK: arith.shrsi
// CHECK-COUNT-2: tensor.extract {{.*}} : tensor<513xi16>
// CHECK: arith.muli
!t = tensor<4xf32>
#all = affine_map<(i) -> (i)>
func.func @smooth(%codes: tensor<4xi16>) -> tensor<4xi16> {
  %x = quantopt.dequantize %codes <i16, scale = 1.0e-4> : tensor<4xi16> to !t
  %empty = tensor.empty() : !t
  %0 = linalg.generic {indexing_maps = [#all, #all], iterator_types = ["parallel"]} ins(%x : !t) outs(%empty : !t) {
  ^bb0(%in: f32, %out: f32):
    %2 = math.tanh %in : f32
    linalg.yield %2 : f32
  } -> !t
  %1 = quantopt.quantize half_even %0 <i16, scale = 4.0e-5> : !t to tensor<4xi16>
  return %1 : tensor<4xi16>
}

// -----

// CHECK-LABEL: @jumps_stay
// CHECK: tensor.extract {{.*}} : tensor<65536xi16>
!t = tensor<4xf32>
#all = affine_map<(i) -> (i)>
func.func @jumps_stay(%codes: tensor<4xi16>) -> tensor<4xi16> {
  %x = quantopt.dequantize %codes <i16, scale = 1.0e-4> : tensor<4xi16> to !t
  %empty = tensor.empty() : !t
  %0 = linalg.generic {indexing_maps = [#all, #all], iterator_types = ["parallel"]} ins(%x : !t) outs(%empty : !t) {
  ^bb0(%in: f32, %out: f32):
    %2 = math.floor %in : f32
    linalg.yield %2 : f32
  } -> !t
  %1 = quantopt.quantize half_even %0 <i16, scale = 2.0e-4> : !t to tensor<4xi16>
  return %1 : tensor<4xi16>
}
