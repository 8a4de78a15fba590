// RUN: quant-opt %s --quantopt-select-kernels=target=avx2 --quantopt-link-runtime=target=avx2 \
// RUN:   --quantopt-lower-state --split-input-file | FileCheck %s

// CHECK-NOT: ml_program.global
// CHECK-LABEL: func.func @model_step(
// CHECK: llvm.call @quantopt_open_state(
// CHECK: %[[NEW:.*]] = linalg.generic
// CHECK: cf.assert
// CHECK: %[[END:.*]] = memref.subview
// CHECK: materialize_in_destination %[[NEW]] in writable %[[END]]
// CHECK: llvm.call @quantopt_set_filled(
ml_program.global private mutable @past : tensor<?x8xf32>
func.func @step(%x: tensor<1x8xf32>) {
  %0 = arith.mulf %x, %x : tensor<1x8xf32>
  %all = quantopt.append %0 to @past capacity 16 : tensor<1x8xf32> to tensor<?x8xf32>
  return
}
