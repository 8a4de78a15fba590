// RUN: quant-opt %s --quantopt-select-kernels=target=avx2 --quantopt-link-runtime=target=avx2 \
// RUN:   --quantopt-lower-state --quantopt-place-results --split-input-file | FileCheck %s

// CHECK-LABEL: func.func @model_join(
// CHECK: %[[WHOLE:.*]] = memref.alloc() : memref<4x16xf32>
// CHECK: %[[LEFT:.*]] = memref.subview %[[WHOLE]][0, 0] [4, 8]
// CHECK: %[[A:.*]] = quantopt.matmul "a"
// CHECK: %[[RIGHT:.*]] = memref.subview %[[WHOLE]][0, 8] [4, 8]
// CHECK: %[[B:.*]] = quantopt.matmul "b"
// CHECK: materialize_in_destination %[[A]] in writable %[[LEFT]]
// CHECK: materialize_in_destination %[[B]] in writable %[[RIGHT]]
func.func @join(%x: tensor<4x8xf32>, %y: tensor<4x8xf32>) -> tensor<4x16xf32> {
  %w = arith.constant dense<3.0> : tensor<8x8xf32>
  %a = quantopt.matmul "a" %x, %w : tensor<4x8xf32>, tensor<8x8xf32> -> tensor<4x8xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  %b = quantopt.matmul "b" %y, %w : tensor<4x8xf32>, tensor<8x8xf32> -> tensor<4x8xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  %both = tensor.concat dim(1) %a, %b : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x16xf32>
  return %both : tensor<4x16xf32>
}

// -----

// The size of the layer's result is taken from its input.
// CHECK-LABEL: func.func @model_pad(
// CHECK: %[[WHOLE:.*]] = memref.alloc(%{{.*}}) : memref<?x8xf32>
// CHECK: %[[INSIDE:.*]] = memref.subview %[[WHOLE]][2, 0]
// CHECK: %[[A:.*]] = quantopt.matmul "a"
// CHECK: %[[BORDER:.*]] = memref.subview %[[WHOLE]][0, 0] [2, 8]
// CHECK: linalg.fill {{.*}} outs(%[[BORDER]]
// CHECK: materialize_in_destination %[[A]] in writable %[[INSIDE]]
func.func @pad(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  %zero = arith.constant 0.0 : f32
  %w = arith.constant dense<3.0> : tensor<8x8xf32>
  %a = quantopt.matmul "a" %x, %w : tensor<?x8xf32>, tensor<8x8xf32> -> tensor<?x8xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  %padded = tensor.pad %a low[2, 0] high[0, 0] {
  ^bb0(%i: index, %j: index):
    tensor.yield %zero : f32
  } : tensor<?x8xf32> to tensor<?x8xf32>
  return %padded : tensor<?x8xf32>
}

// -----

// The check for room in the cache moves along with the buffer.
// CHECK-LABEL: func.func @model_step(
// CHECK: cf.assert {{.*}}'past'
// CHECK: %[[END:.*]] = memref.subview
// CHECK: %[[NEW:.*]] = linalg.generic
// CHECK: materialize_in_destination %[[NEW]] in writable %[[END]]
ml_program.global private mutable @past : tensor<?x8xf32>
func.func @step(%x: tensor<1x8xf32>) {
  %0 = arith.mulf %x, %x : tensor<1x8xf32>
  %all = quantopt.append %0 to @past capacity 16 : tensor<1x8xf32> to tensor<?x8xf32>
  return
}

// -----

// CHECK-LABEL: func.func @model_other_user(
// CHECK: quantopt.matmul "a"
// CHECK: memref.alloc() : memref<4x16xf32>
func.func @other_user(%x: tensor<4x8xf32>) -> (tensor<4x16xf32>, tensor<4x8xf32>) {
  %w = arith.constant dense<3.0> : tensor<8x8xf32>
  %a = quantopt.matmul "a" %x, %w : tensor<4x8xf32>, tensor<8x8xf32> -> tensor<4x8xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  %both = tensor.concat dim(1) %a, %x : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x16xf32>
  return %both, %a : tensor<4x16xf32>, tensor<4x8xf32>
}
