// RUN: quant-opt %s --quantopt-fix-batch=size=2 --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @batch
// CHECK-SAME: (%{{.*}}: tensor<2x4xf32>) -> tensor<2x4xi8>
// CHECK-NEXT: quantopt.quantize {{.*}} : tensor<2x4xf32> to tensor<2x4xi8>
func.func @batch(%x: tensor<?x4xf32>) -> tensor<?x4xi8> {
  %0 = quantopt.quantize half_even %x <i8, scale = 0.5> : tensor<?x4xf32> to tensor<?x4xi8>
  return %0 : tensor<?x4xi8>
}

// -----

// expected-error @+1 {{expected only the first size of 'arg0' to be dynamic, but got 'tensor<1x?xf32>'}}
func.func @length(%x: tensor<1x?xf32>) -> tensor<1x?xf32> {
  return %x : tensor<1x?xf32>
}

// -----

func.func @other_size(%x: tensor<?x4xf32>, %w: tensor<4x4xf32>, %y: tensor<3x4xf32>) -> tensor<3x4xf32> {
  // expected-error @+1 {{a batch of 2 does not fit: 'linalg.matmul' op}}
  %0 = linalg.matmul ins(%x, %w : tensor<?x4xf32>, tensor<4x4xf32>) outs(%y : tensor<3x4xf32>) -> tensor<3x4xf32>
  return %0 : tensor<3x4xf32>
}
