// RUN: quant-opt %s --quantopt-select-kernels=target=avx2 --quantopt-link-runtime=target=avx2 \
// RUN:   --quantopt-lower-state --quantopt-place-results --quantopt-emit-kernels \
// RUN:   --quantopt-bufferize --quantopt-apply-calling-convention --quantopt-assign-scratch \
// RUN:   --quantopt-emit-loops --quantopt-merge-kernels --split-input-file | FileCheck %s

// CHECK-LABEL: func.func @model_square(
// CHECK: constant @[[TASK:.*]] :
// CHECK: func.func @model_again(
// CHECK: constant @[[TASK]] :
// CHECK-COUNT-1: func.func private @quantopt.task
// CHECK-NOT: func.func private @quantopt.task
func.func @square(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = arith.mulf %x, %x : tensor<8xf32>
  return %0 : tensor<8xf32>
}
func.func @again(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = arith.mulf %x, %x : tensor<8xf32>
  return %0 : tensor<8xf32>
}
