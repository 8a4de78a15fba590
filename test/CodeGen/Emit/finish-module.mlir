// RUN: quant-opt %s --quantopt-select-kernels=target=avx2 --quantopt-link-runtime=target=avx2 \
// RUN:   --quantopt-lower-state --quantopt-place-results --quantopt-emit-kernels \
// RUN:   --quantopt-bufferize --quantopt-apply-calling-convention --quantopt-assign-scratch \
// RUN:   --quantopt-emit-loops --quantopt-merge-kernels --quantopt-finish-module \
// RUN:   --split-input-file | FileCheck %s
// RUN: quant-opt %s --quantopt-select-kernels=target=sm_80 --quantopt-link-runtime=target=sm_80 \
// RUN:   --quantopt-lower-state --quantopt-place-results --quantopt-emit-kernels \
// RUN:   --quantopt-bufferize --quantopt-apply-calling-convention --quantopt-assign-scratch \
// RUN:   --quantopt-emit-loops --quantopt-merge-kernels --quantopt-finish-module \
// RUN:   --split-input-file | FileCheck %s --check-prefix=GPU

// CHECK-NOT: quantopt.next_pass
// CHECK-LABEL: func.func @model_step_batch(
// CHECK: llvm.call @quantopt_run_batch(
// GPU-NOT: @model_step_batch
// GPU: gpu.module @quantopt_kernels
// GPU: func.func @quantopt_kernel
ml_program.global private mutable @past : tensor<?x8xf32>
func.func @step(%x: tensor<1x8xf32>) {
  %0 = arith.mulf %x, %x : tensor<1x8xf32>
  %all = quantopt.append %0 to @past capacity 16 : tensor<1x8xf32> to tensor<?x8xf32>
  return
}
