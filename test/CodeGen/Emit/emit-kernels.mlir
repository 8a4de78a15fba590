// RUN: quant-opt %s --quantopt-select-kernels=target=avx2 --quantopt-link-runtime=target=avx2 \
// RUN:   --quantopt-lower-state --quantopt-place-results --quantopt-emit-kernels \
// RUN:   --split-input-file | FileCheck %s

// CHECK-LABEL: func.func @model_layer(
// CHECK-NOT: quantopt.matmul
// CHECK: llvm.call @quantopt_parallel(
// CHECK: func.func private @quantopt.task
// CHECK: llvm.intr.fmuladd
func.func @layer(%x: tensor<1x8xf32>) -> tensor<1x8xf32> {
  %w = arith.constant dense<3.0> : tensor<8x8xf32>
  %a = quantopt.matmul "a" %x, %w : tensor<1x8xf32>, tensor<8x8xf32> -> tensor<1x8xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  return %a : tensor<1x8xf32>
}

// -----

// Two layers of one shape share a kernel, and each writes to its destination.
// CHECK-LABEL: func.func @model_twins(
// CHECK: %[[KERNEL:.*]] = constant @[[TASK:.*]] :
// CHECK: constant @[[TASK]] :
// CHECK-NOT: materialize_in_destination
// CHECK: return
func.func @twins(%x: tensor<4x8xf32>, %y: tensor<4x8xf32>) -> (tensor<5x8xf32>, tensor<5x8xf32>) {
  %zero = arith.constant 0.0 : f32
  %w = arith.constant dense<3.0> : tensor<8x8xf32>
  %a = quantopt.matmul "a" %x, %w : tensor<4x8xf32>, tensor<8x8xf32> -> tensor<4x8xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  %padded_a = tensor.pad %a low[1, 0] high[0, 0] {
  ^bb0(%i: index, %j: index):
    tensor.yield %zero : f32
  } : tensor<4x8xf32> to tensor<5x8xf32>
  %b = quantopt.matmul "b" %y, %w : tensor<4x8xf32>, tensor<8x8xf32> -> tensor<4x8xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  %padded_b = tensor.pad %b low[1, 0] high[0, 0] {
  ^bb0(%i: index, %j: index):
    tensor.yield %zero : f32
  } : tensor<4x8xf32> to tensor<5x8xf32>
  return %padded_a, %padded_b : tensor<5x8xf32>, tensor<5x8xf32>
}
