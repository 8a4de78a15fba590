// RUN: quant-opt %s --quantopt-compute-in-f32 --split-input-file | FileCheck %s

// The argument is widened, and the result is rounded once.
// CHECK-LABEL: @half(%arg0: tensor<4xf16>) -> tensor<4xf16>
// CHECK: arith.extf {{.*}}f16{{>?}} to {{.*}}f32
// CHECK: %[[SQUARE:.*]] = arith.mulf {{.*}} : tensor<4xf32>
// CHECK-NEXT: arith.addf %[[SQUARE]], {{.*}} : tensor<4xf32>
// CHECK: arith.truncf {{.*}}f32{{>?}} to {{.*}}f16
func.func @half(%x: tensor<4xf16>) -> tensor<4xf16> {
  %0 = arith.mulf %x, %x : tensor<4xf16>
  %1 = arith.addf %0, %x : tensor<4xf16>
  return %1 : tensor<4xf16>
}

// -----

// Constants are widened too.
// CHECK-LABEL: @constant(%arg0: tensor<2xbf16>) -> tensor<2xbf16>
// CHECK: arith.constant dense<[1.500000e+00, 2.000000e+00]> : tensor<2xf32>
func.func @constant(%x: tensor<2xbf16>) -> tensor<2xbf16> {
  %c = arith.constant dense<[1.5, 2.0]> : tensor<2xbf16>
  %0 = arith.mulf %x, %c : tensor<2xbf16>
  return %0 : tensor<2xbf16>
}

// -----

// Nothing is narrowed.
// CHECK-LABEL: @double_stays
// CHECK-NEXT: arith.mulf %arg0, %arg0 : tensor<4xf64>
func.func @double_stays(%x: tensor<4xf64>) -> tensor<4xf64> {
  %0 = arith.mulf %x, %x : tensor<4xf64>
  return %0 : tensor<4xf64>
}

// -----

// These loads have to keep the types of their globals.
// CHECK-LABEL: @constant_global
// CHECK: ml_program.global_load_const @w : tensor<4xf16>
// CHECK-LABEL: @scalar_global
// CHECK: ml_program.global_load @s : f16
ml_program.global private @w(dense<1.0> : tensor<4xf16>) : tensor<4xf16>
ml_program.global private mutable @s(1.0 : f16) : f16
func.func @constant_global(%x: tensor<4xf16>) -> tensor<4xf16> {
  %w = ml_program.global_load_const @w : tensor<4xf16>
  %0 = arith.addf %x, %w : tensor<4xf16>
  return %0 : tensor<4xf16>
}
func.func @scalar_global(%x: f16) -> f16 {
  %s = ml_program.global_load @s : f16
  %0 = arith.addf %x, %s : f16
  return %0 : f16
}
