// RUN: quant-opt %s --quantopt-select-kernels=target=avx2 --quantopt-link-runtime=target=avx2 \
// RUN:   --quantopt-lower-state --quantopt-place-results --quantopt-emit-kernels \
// RUN:   --quantopt-bufferize --quantopt-apply-calling-convention --quantopt-assign-scratch \
// RUN:   --split-input-file | FileCheck %s

// The three results between the layers share an arena, which has room for two.
// CHECK-LABEL: func.func @model_chain(
// CHECK: %[[BYTES:.*]] = arith.constant 1024 : i64
// CHECK: llvm.call @quantopt_scratch(%{{.*}}, %{{.*}}, %[[BYTES]])
// CHECK-NOT: llvm.call @quantopt_scratch
// CHECK: return
func.func @chain(%x: tensor<16x8xf32>) -> tensor<16x8xf32> {
  %w = arith.constant dense<3.0> : tensor<8x8xf32>
  %a = quantopt.matmul "a" %x, %w : tensor<16x8xf32>, tensor<8x8xf32> -> tensor<16x8xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  %b = quantopt.matmul "b" %a, %w : tensor<16x8xf32>, tensor<8x8xf32> -> tensor<16x8xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  %c = quantopt.matmul "c" %b, %w : tensor<16x8xf32>, tensor<8x8xf32> -> tensor<16x8xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  %d = quantopt.matmul "d" %c, %w : tensor<16x8xf32>, tensor<8x8xf32> -> tensor<16x8xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  return %d : tensor<16x8xf32>
}
