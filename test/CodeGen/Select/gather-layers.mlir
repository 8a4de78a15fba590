// RUN: quant-opt %s --quantopt-gather-layers --split-input-file | FileCheck %s

// CHECK-LABEL: @siblings
// CHECK: quantopt.matmul "q"
// CHECK: quantopt.matmul "k"
// CHECK: math.tanh
func.func @siblings(%x: tensor<?x4xf32>, %q: tensor<4x2xf32>, %k: tensor<4x2xf32>)
    -> (tensor<?x2xf32>, tensor<?x2xf32>) {
  %0 = quantopt.matmul "q" %x, %q : tensor<?x4xf32>, tensor<4x2xf32> -> tensor<?x2xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  %1 = math.tanh %0 : tensor<?x2xf32>
  %2 = quantopt.matmul "k" %x, %k : tensor<?x4xf32>, tensor<4x2xf32> -> tensor<?x2xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  return %1, %2 : tensor<?x2xf32>, tensor<?x2xf32>
}

// -----

// The assertion may be what keeps the second layer within its extra.
// CHECK-LABEL: @checked
// CHECK: cf.assert
// CHECK: quantopt.matmul "k"
func.func @checked(%x: tensor<?x4xf32>, %w: tensor<4x2xf32>, %skip: tensor<?x2xf32>, %fits: i1)
    -> (tensor<?x2xf32>, tensor<?x2xf32>) {
  %0 = quantopt.matmul "q" %x, %w : tensor<?x4xf32>, tensor<4x2xf32> -> tensor<?x2xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  cf.assert %fits, "the sizes differ"
  %1 = quantopt.matmul "k" %x, %w extras(%skip : tensor<?x2xf32>) {extra_maps = [affine_map<(m, n) -> (m, n)>]}
      : tensor<?x4xf32>, tensor<4x2xf32> -> tensor<?x2xf32> {
  ^bb0(%sum: f32, %extra: f32):
    %2 = arith.addf %sum, %extra : f32
    quantopt.yield %2 : f32
  }
  return %0, %1 : tensor<?x2xf32>, tensor<?x2xf32>
}

// -----

// A static extra needs a check too, if the rows are dynamic.
// CHECK-LABEL: @static_extra
// CHECK: cf.assert
// CHECK: quantopt.matmul "k"
func.func @static_extra(%x: tensor<?x4xf32>, %w: tensor<4x2xf32>, %skip: tensor<5x2xf32>, %fits: i1)
    -> (tensor<?x2xf32>, tensor<?x2xf32>) {
  %0 = quantopt.matmul "q" %x, %w : tensor<?x4xf32>, tensor<4x2xf32> -> tensor<?x2xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  cf.assert %fits, "the sizes differ"
  %1 = quantopt.matmul "k" %x, %w extras(%skip : tensor<5x2xf32>) {extra_maps = [affine_map<(m, n) -> (m, n)>]}
      : tensor<?x4xf32>, tensor<4x2xf32> -> tensor<?x2xf32> {
  ^bb0(%sum: f32, %extra: f32):
    %2 = arith.addf %sum, %extra : f32
    quantopt.yield %2 : f32
  }
  return %0, %1 : tensor<?x2xf32>, tensor<?x2xf32>
}
