// Each of these pipelines is one pass behind what it needs.
// RUN: quant-opt %s --quantopt-widen-floats | FileCheck %s --check-prefix=WIDE
// RUN: quant-opt %s --quantopt-evaluate-constants | FileCheck %s --check-prefix=FOLDED
// RUN: quant-opt %s --quantopt-evaluate-constants --quantopt-fold-batch-norm | FileCheck %s --check-prefix=SCALED
// RUN: quant-opt %s --quantopt-evaluate-constants --quantopt-annotate-all=function=linear | FileCheck %s --check-prefix=MARKED
// RUN: quant-opt %s --quantopt-prepare --quantopt-annotate=function=linear --quantopt-to-fp8 | FileCheck %s --check-prefix=FP8

// WIDE-LABEL: @half
// WIDE: arith.mulf {{.*}}f32
func.func @half(%x: tensor<4xf16>) -> tensor<4xf16> {
  %0 = arith.mulf %x, %x : tensor<4xf16>
  return %0 : tensor<4xf16>
}

// FOLDED-LABEL: @linear
// FOLDED-NOT: math.sqrt
// SCALED-LABEL: @linear
// SCALED: arith.mulf
// SCALED: linalg.matmul
// SCALED-NOT: arith.mulf
// MARKED-LABEL: @linear
// MARKED: quantopt.calibrate "{{.*}}.output"
// FP8-LABEL: @linear
// FP8: quantopt.matmul {{.*}}e4m3
func.func @linear(%x: tensor<2x128xf32>) -> tensor<2x128xf32> {
  %squares = arith.constant dense<4.0> : tensor<128x128xf32>
  %zeros = arith.constant dense<0.0> : tensor<2x128xf32>
  %three = arith.constant dense<3.0> : tensor<128xf32>
  %factors = linalg.broadcast ins(%three : tensor<128xf32>) outs(%zeros : tensor<2x128xf32>) dimensions = [0]
  %w = math.sqrt %squares : tensor<128x128xf32>
  %0 = linalg.matmul ins(%x, %w : tensor<2x128xf32>, tensor<128x128xf32>) outs(%zeros : tensor<2x128xf32>) -> tensor<2x128xf32>
  %1 = arith.mulf %0, %factors : tensor<2x128xf32>
  return %1 : tensor<2x128xf32>
}
