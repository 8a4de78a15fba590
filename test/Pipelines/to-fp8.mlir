// RUN: quant-opt %s --quantopt-prepare --quantopt-annotate --quantopt-to-fp8 | FileCheck %s

// CHECK-LABEL: @linear
// CHECK: quantopt.matmul {{.*}}e4m3
func.func @linear(%x: tensor<2x128xf32>) -> tensor<2x128xf32> {
  %w = arith.constant dense<2.0> : tensor<128x128xf32>
  %zeros = arith.constant dense<0.0> : tensor<2x128xf32>
  %0 = linalg.matmul ins(%x, %w : tensor<2x128xf32>, tensor<128x128xf32>) outs(%zeros : tensor<2x128xf32>) -> tensor<2x128xf32>
  return %0 : tensor<2x128xf32>
}
