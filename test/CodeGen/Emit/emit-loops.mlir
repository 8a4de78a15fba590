// RUN: quant-opt %s --quantopt-select-kernels=target=avx2 --quantopt-link-runtime=target=avx2 \
// RUN:   --quantopt-lower-state --quantopt-place-results --quantopt-emit-kernels \
// RUN:   --quantopt-bufferize --quantopt-apply-calling-convention --quantopt-assign-scratch \
// RUN:   --quantopt-emit-loops --split-input-file | FileCheck %s

// CHECK-LABEL: func.func @model_square(
// CHECK-NOT: linalg.generic
// CHECK: llvm.call @quantopt_parallel(
// CHECK: func.func private @quantopt.task
// CHECK: arith.mulf %{{.*}} : vector<8xf32>
func.func @square(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = arith.mulf %x, %x : tensor<8xf32>
  return %0 : tensor<8xf32>
}
