// RUN: quant-opt %s --quantopt-select-kernels=target=avx2 --quantopt-link-runtime=target=avx2 \
// RUN:   --quantopt-lower-state --quantopt-place-results --quantopt-emit-kernels \
// RUN:   --quantopt-bufferize --quantopt-apply-calling-convention --split-input-file \
// RUN:   | FileCheck %s

// CHECK-LABEL: func.func @model_square(
// CHECK-SAME: %[[CONTEXT:[^:]*]]: !llvm.ptr, %{{.*}}: !llvm.ptr, %{{.*}}: !llvm.ptr) -> i32
// CHECK: llvm.call @quantopt_begin_call(%[[CONTEXT]])
// CHECK-NOT: memref.alloc
// CHECK: linalg.generic
// CHECK-NOT: linalg.copy
// CHECK: llvm.call @quantopt_end_call(%[[CONTEXT]])
func.func @square(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = arith.mulf %x, %x : tensor<8xf32>
  return %0 : tensor<8xf32>
}
