// RUN: quant-opt %s --quantopt-select-kernels=target=avx2 --quantopt-emit-code=target=avx2 \
// RUN:   --split-input-file | FileCheck %s
// RUN: quant-opt %s --quantopt-select-kernels=target=avx2 --quantopt-emit-code='target=avx2 profile' \
// RUN:   --split-input-file | FileCheck %s --check-prefix=PROFILE
// RUN: quant-opt %s --quantopt-select-kernels=target=sm_80 --quantopt-emit-code=target=sm_80 \
// RUN:   --split-input-file | FileCheck %s --check-prefix=GPU
// RUN: not quant-opt %s --quantopt-emit-code=target=avx2 2>&1 | FileCheck %s --check-prefix=ORDER
// RUN: not quant-opt %s --quantopt-select-kernels=target=generic --quantopt-emit-code=target=avx2 2>&1 \
// RUN:   | FileCheck %s --check-prefix=ORDER

// ORDER: error: run --quantopt-select-kernels first

// The layer becomes a kernel of dot products, which the entry point hands to the threads.
// CHECK-LABEL: func.func @model_layer(
// CHECK: constant @[[KERNEL:.*]] :
// CHECK: cf.assert %{{.*}}, "this CPU lacks the instructions of target 'avx2'
// CHECK: llvm.call @quantopt_parallel(
// CHECK: func.func private @[[KERNEL]](
// CHECK: %[[PAIRS:.*]] = llvm.call_intrinsic "llvm.x86.avx2.pmadd.ub.sw"
// CHECK: llvm.call_intrinsic "llvm.x86.avx2.pmadd.wd"(%[[PAIRS]],
// PROFILE-LABEL: func.func @model_layer(
// PROFILE: llvm.call @quantopt_profile(
// PROFILE: llvm.call @quantopt_parallel(
// GPU-LABEL: gpu.module @quantopt_kernels
// GPU: llvm.nvvm.mma.m16n8k32.row.col.u8.s8
func.func @layer(%x: tensor<1x4xi8>) -> tensor<1x8xi32> {
  %w = arith.constant dense<3> : tensor<4x8xi8>
  %0 = quantopt.matmul "fc" %x, %w {input_params = #quantopt.encoding<u8, scale = 0.5>,
      weight_params = #quantopt.encoding<i8, scale = 0.25>}
      : tensor<1x4xi8>, tensor<4x8xi8> -> tensor<1x8xi32> {
  ^bb0(%sum: i32):
    quantopt.yield %sum : i32
  }
  return %0 : tensor<1x8xi32>
}

// -----

// Scalar arithmetic stays in the entry point.
// CHECK-LABEL: @model_scalar(
// CHECK-NOT: quantopt_parallel
// CHECK: arith.mulf %{{.*}} : f32
// CHECK-NOT: quantopt_parallel
// CHECK: return
func.func @scalar(%x: f32) -> f32 {
  %0 = arith.mulf %x, %x : f32
  return %0 : f32
}

// -----

// With a cache, a layer takes the rows of all the calls in a batch.
// CHECK-LABEL: func.func @model_step(
// CHECK-COUNT-2: llvm.call @quantopt_offer_rows(
// CHECK: llvm.call @quantopt_meet(
// CHECK-COUNT-2: llvm.call @quantopt_get_rows(
// CHECK: llvm.call @quantopt_parallel(
// CHECK: llvm.call @quantopt_part(
// CHECK-LABEL: func.func @model_step_batch(
// CHECK: llvm.call @quantopt_run_batch(
ml_program.global private mutable @sums : tensor<?x8xi32>
func.func @step(%x: tensor<?x4xi8>) {
  %w = arith.constant dense<3> : tensor<4x8xi8>
  %0 = quantopt.matmul "fc" %x, %w {input_params = #quantopt.encoding<u8, scale = 0.5>,
      weight_params = #quantopt.encoding<i8, scale = 0.25>}
      : tensor<?x4xi8>, tensor<4x8xi8> -> tensor<?x8xi32> {
  ^bb0(%sum: i32):
    quantopt.yield %sum : i32
  }
  %all = quantopt.append %0 to @sums capacity 16 : tensor<?x8xi32> to tensor<?x8xi32>
  return
}
