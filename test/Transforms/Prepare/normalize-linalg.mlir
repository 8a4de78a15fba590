// RUN: quant-opt %s --quantopt-normalize-linalg --split-input-file | FileCheck %s

// The contraction starts from zero, and what it started from is added afterwards.
// CHECK-LABEL: @accumulates
// CHECK: %[[ZERO:.*]] = arith.constant 0.000000e+00 : f32
// CHECK: %[[ZEROS:.*]] = linalg.fill ins(%[[ZERO]]
// CHECK: %[[SUM:.*]] = linalg.matmul ins(%arg0, %arg1 : {{.*}} outs(%[[ZEROS]]
// CHECK: linalg.generic {{.*}} ins(%[[SUM]], %arg2 :
// CHECK: arith.addf
!t = tensor<2x2xf32>
func.func @accumulates(%x: !t, %w: !t, %start: !t) -> !t {
  %0 = linalg.matmul ins(%x, %w : !t, !t) outs(%start : !t) -> !t
  return %0 : !t
}

// -----

// A named op becomes a generic, which takes in the broadcast.
// CHECK-LABEL: @broadcast
// CHECK-NOT: linalg.broadcast
// CHECK: linalg.generic {{.*}} ins(%arg0, %arg1 : tensor<3x2xf32>, tensor<2xf32>)
// CHECK: arith.addf
!t = tensor<3x2xf32>
func.func @broadcast(%x: !t, %bias: tensor<2xf32>) -> !t {
  %empty = tensor.empty() : !t
  %0 = linalg.broadcast ins(%bias : tensor<2xf32>) outs(%empty : !t) dimensions = [0]
  %1 = linalg.add ins(%x, %0 : !t, !t) outs(%empty : !t) -> !t
  return %1 : !t
}

// -----

// A generic that spells out a dequantize becomes one.
// CHECK-LABEL: @spelled_out
// CHECK: quantopt.dequantize %arg0 <i8, scale = 5.000000e-01, zero_point = 3>
#all = affine_map<(i) -> (i)>
func.func @spelled_out(%codes: tensor<4xi8>) -> tensor<4xf32> {
  %zero_point = arith.constant 3 : i32
  %scale = arith.constant 0.5 : f32
  %empty = tensor.empty() : tensor<4xf32>
  %0 = linalg.generic {indexing_maps = [#all, #all], iterator_types = ["parallel"]}
      ins(%codes : tensor<4xi8>) outs(%empty : tensor<4xf32>) {
  ^bb0(%code: i8, %out: f32):
    %1 = arith.extsi %code : i8 to i32
    %2 = arith.subi %1, %zero_point : i32
    %3 = arith.sitofp %2 : i32 to f32
    %4 = arith.mulf %3, %scale : f32
    linalg.yield %4 : f32
  } -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

// A transpose keeps its name.
// CHECK-LABEL: @transpose_stays
// CHECK: linalg.transpose ins(%arg0
func.func @transpose_stays(%x: tensor<2x3xf32>) -> tensor<3x2xf32> {
  %empty = tensor.empty() : tensor<3x2xf32>
  %0 = linalg.transpose ins(%x : tensor<2x3xf32>) outs(%empty : tensor<3x2xf32>) permutation = [1, 0]
  return %0 : tensor<3x2xf32>
}

// -----

// The init becomes a cast of an empty tensor once its size folds, and must not be detached again.
// CHECK-LABEL: func.func @folded_size
// CHECK: tensor.empty() : tensor<2x8xf16>
func.func @folded_size(%x: tensor<2x4xf32>) -> tensor<?x8xf16> {
  %c0 = arith.constant 0 : index
  %cast = tensor.cast %x : tensor<2x4xf32> to tensor<?x4xf32>
  %both = tensor.concat dim(1) %cast, %cast : (tensor<?x4xf32>, tensor<?x4xf32>) -> tensor<?x8xf32>
  %rows = tensor.dim %both, %c0 : tensor<?x8xf32>
  %init = tensor.empty(%rows) : tensor<?x8xf16>
  %y = linalg.map { arith.truncf } ins(%both : tensor<?x8xf32>) outs(%init : tensor<?x8xf16>)
  return %y : tensor<?x8xf16>
}
