// RUN: quant-opt %s --quantopt-select-kernels=target=avx2 --quantopt-link-runtime=target=avx2 \
// RUN:   --quantopt-lower-state --quantopt-place-results --quantopt-emit-kernels \
// RUN:   --quantopt-bufferize --split-input-file | FileCheck %s

// CHECK-LABEL: func.func @model_square(
// CHECK-SAME: %[[X:.*]]: memref<8xf32>
// CHECK: %[[RESULT:.*]] = memref.alloc()
// CHECK: linalg.generic {{.*}} outs(%[[RESULT]] : memref<8xf32>)
func.func @square(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = arith.mulf %x, %x : tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

// The new entry of the cache is computed in place.
// CHECK-LABEL: func.func @model_step(
// CHECK: %[[END:.*]] = memref.subview
// CHECK: linalg.generic {{.*}} outs(%[[END]] :
// CHECK-NOT: linalg.copy
// CHECK: return
ml_program.global private mutable @past : tensor<?x8xf32>
func.func @step(%x: tensor<1x8xf32>) {
  %0 = arith.mulf %x, %x : tensor<1x8xf32>
  %all = quantopt.append %0 to @past capacity 16 : tensor<1x8xf32> to tensor<?x8xf32>
  return
}
