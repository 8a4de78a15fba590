// RUN: quant-opt %s --quantopt-select-kernels=target=avx2 --quantopt-link-runtime=target=avx2 \
// RUN:   --split-input-file | FileCheck %s
// RUN: not quant-opt %s --quantopt-select-kernels --quantopt-bufferize --split-input-file 2>&1 \
// RUN:   | FileCheck %s --check-prefix=ORDER

// ORDER: error: expected --quantopt-link-runtime to run next, but got --quantopt-bufferize

// CHECK: module attributes {{.*}}quantopt.next_pass = "quantopt-lower-state"
// CHECK: func.func @model_square(%{{.*}}: tensor<8xf32>, %{{.*}}: !llvm.ptr)
// CHECK-NOT: @quantopt_run_batch
// CHECK: llvm.func {{.*}}@model_create(
// CHECK-NOT: @quantopt_run_batch
func.func @square(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = arith.mulf %x, %x : tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

// Only a module with a cache runs in batches.
// CHECK-LABEL: func.func @model_step(
// CHECK: llvm.func {{.*}}@quantopt_run_batch(
ml_program.global private mutable @past : tensor<?x8xf32>
func.func @step(%x: tensor<1x8xf32>) {
  %0 = arith.mulf %x, %x : tensor<1x8xf32>
  %all = quantopt.append %0 to @past capacity 16 : tensor<1x8xf32> to tensor<?x8xf32>
  return
}
