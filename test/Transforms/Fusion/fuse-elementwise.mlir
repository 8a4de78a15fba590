// RUN: quant-opt %s --quantopt-fuse-elementwise --split-input-file | FileCheck %s
// RUN: quant-opt %s --quantopt-fuse-elementwise=reshapes --split-input-file | FileCheck %s --check-prefix=RESHAPES

// Two loops become one.
// CHECK-LABEL: @chain
// CHECK: %[[NEGATED:.*]] = arith.negf
// CHECK-NEXT: math.exp %[[NEGATED]]
!t = tensor<4xf32>
#all = affine_map<(i) -> (i)>
#each = {indexing_maps = [#all, #all], iterator_types = ["parallel"]}
func.func @chain(%x: !t) -> !t {
  %empty = tensor.empty() : !t
  %0 = linalg.generic #each ins(%x : !t) outs(%empty : !t) {
  ^bb0(%in: f32, %out: f32):
    %2 = arith.negf %in : f32
    linalg.yield %2 : f32
  } -> !t
  %1 = linalg.generic #each ins(%0 : !t) outs(%empty : !t) {
  ^bb0(%in: f32, %out: f32):
    %2 = math.exp %in : f32
    linalg.yield %2 : f32
  } -> !t
  return %1 : !t
}

// -----

// The producer would be computed again for each row.
// CHECK-LABEL: @broadcast_user_stays
// CHECK: math.exp
// CHECK: linalg.generic
// CHECK: arith.negf
#all = affine_map<(i) -> (i)>
func.func @broadcast_user_stays(%x: tensor<4xf32>) -> tensor<3x4xf32> {
  %row = tensor.empty() : tensor<4xf32>
  %0 = linalg.generic {indexing_maps = [#all, #all], iterator_types = ["parallel"]}
      ins(%x : tensor<4xf32>) outs(%row : tensor<4xf32>) {
  ^bb0(%in: f32, %out: f32):
    %2 = math.exp %in : f32
    linalg.yield %2 : f32
  } -> tensor<4xf32>
  %rows = tensor.empty() : tensor<3x4xf32>
  %1 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (i, j)>],
      iterator_types = ["parallel", "parallel"]} ins(%0 : tensor<4xf32>) outs(%rows : tensor<3x4xf32>) {
  ^bb0(%in: f32, %out: f32):
    %2 = arith.negf %in : f32
    linalg.yield %2 : f32
  } -> tensor<3x4xf32>
  return %1 : tensor<3x4xf32>
}

// -----

// A reshape between the two moves only when the option asks for that.
// CHECK-LABEL: @reshape_between
// CHECK: arith.negf
// CHECK: tensor.collapse_shape
// CHECK: math.exp
// RESHAPES-LABEL: @reshape_between
// RESHAPES: %[[NEGATED:.*]] = arith.negf
// RESHAPES-NEXT: math.exp %[[NEGATED]]
#matrix = affine_map<(i, j) -> (i, j)>
#vector = affine_map<(i) -> (i)>
func.func @reshape_between(%x: tensor<2x2xf32>) -> tensor<4xf32> {
  %square = tensor.empty() : tensor<2x2xf32>
  %0 = linalg.generic {indexing_maps = [#matrix, #matrix], iterator_types = ["parallel", "parallel"]}
      ins(%x : tensor<2x2xf32>) outs(%square : tensor<2x2xf32>) {
  ^bb0(%in: f32, %out: f32):
    %3 = arith.negf %in : f32
    linalg.yield %3 : f32
  } -> tensor<2x2xf32>
  %1 = tensor.collapse_shape %0 [[0, 1]] : tensor<2x2xf32> into tensor<4xf32>
  %flat = tensor.empty() : tensor<4xf32>
  %2 = linalg.generic {indexing_maps = [#vector, #vector], iterator_types = ["parallel"]}
      ins(%1 : tensor<4xf32>) outs(%flat : tensor<4xf32>) {
  ^bb0(%in: f32, %out: f32):
    %3 = math.exp %in : f32
    linalg.yield %3 : f32
  } -> tensor<4xf32>
  return %2 : tensor<4xf32>
}

// -----

// Upstream's patterns would turn this destination static and dynamic for ever.
// CHECK-LABEL: @constant_dynamic_size
// CHECK: linalg.generic {{.*}} outs(%{{.*}} : tensor<3x4xf32>)
func.func @constant_dynamic_size(%bias: tensor<4xf32>) -> tensor<?x4xf32> {
  %rows = arith.constant 3 : index
  %empty = tensor.empty(%rows) : tensor<?x4xf32>
  %0 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (i, j)>],
                       iterator_types = ["parallel", "parallel"]}
      ins(%bias : tensor<4xf32>) outs(%empty : tensor<?x4xf32>) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<?x4xf32>
  return %0 : tensor<?x4xf32>
}
