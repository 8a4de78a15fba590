// RUN: quant-opt %s --quantopt-normalize-linalg --quantopt-raise-contractions \
// RUN:   --quantopt-form-attention=target=avx2 --split-input-file | FileCheck %s

// The keys are read from before their transpose.
// CHECK-LABEL: @attention
// CHECK-NOT: linalg.transpose
// CHECK: %[[Y:.*]] = quantopt.attention "" %arg0, %arg1, %arg2 sizes(
// CHECK-NOT: narrow
// CHECK-NEXT: ^bb0(%[[SUM:.*]]: f32, %{{.*}}: index, %{{.*}}: index):
// CHECK-NEXT: quantopt.yield %[[SUM]]
// CHECK: return %[[Y]]
func.func @attention(%q: tensor<8x4xf32>, %k: tensor<9x4xf32>, %v: tensor<9x4xf32>) -> tensor<8x4xf32> {
  %zeros = arith.constant dense<0.0> : tensor<8x9xf32>
  %start = arith.constant dense<0.0> : tensor<8x4xf32>
  %empty = tensor.empty() : tensor<4x9xf32>
  %kt = linalg.transpose ins(%k : tensor<9x4xf32>) outs(%empty : tensor<4x9xf32>) permutation = [1, 0]
  %s = linalg.matmul ins(%q, %kt : tensor<8x4xf32>, tensor<4x9xf32>) outs(%zeros : tensor<8x9xf32>) -> tensor<8x9xf32>
  %p = linalg.softmax dimension(1) ins(%s : tensor<8x9xf32>) outs(%zeros : tensor<8x9xf32>) -> tensor<8x9xf32>
  %y = linalg.matmul ins(%p, %v : tensor<8x9xf32>, tensor<9x4xf32>) outs(%start : tensor<8x4xf32>) -> tensor<8x4xf32>
  return %y : tensor<8x4xf32>
}

// -----

// CHECK-LABEL: @softmax_over_the_queries
// CHECK-NOT: quantopt.attention
func.func @softmax_over_the_queries(%q: tensor<8x4xf32>, %k: tensor<9x4xf32>, %v: tensor<9x4xf32>) -> tensor<8x4xf32> {
  %zeros = arith.constant dense<0.0> : tensor<8x9xf32>
  %start = arith.constant dense<0.0> : tensor<8x4xf32>
  %empty = tensor.empty() : tensor<4x9xf32>
  %kt = linalg.transpose ins(%k : tensor<9x4xf32>) outs(%empty : tensor<4x9xf32>) permutation = [1, 0]
  %s = linalg.matmul ins(%q, %kt : tensor<8x4xf32>, tensor<4x9xf32>) outs(%zeros : tensor<8x9xf32>) -> tensor<8x9xf32>
  %p = linalg.softmax dimension(0) ins(%s : tensor<8x9xf32>) outs(%zeros : tensor<8x9xf32>) -> tensor<8x9xf32>
  %y = linalg.matmul ins(%p, %v : tensor<8x9xf32>, tensor<9x4xf32>) outs(%start : tensor<8x4xf32>) -> tensor<8x4xf32>
  return %y : tensor<8x4xf32>
}

// -----

// CHECK-LABEL: @rounded_to_bytes
// CHECK: quantopt.attention {{.*}} narrow
func.func @rounded_to_bytes(%q: tensor<8x4xf32>, %k: tensor<4x9xf32>, %v: tensor<9x4xf32>) -> (tensor<8x4xi8>, tensor<8x1xf32>) {
  %zeros = arith.constant dense<0.0> : tensor<8x9xf32>
  %start = arith.constant dense<0.0> : tensor<8x4xf32>
  %s = linalg.matmul ins(%q, %k : tensor<8x4xf32>, tensor<4x9xf32>) outs(%zeros : tensor<8x9xf32>) -> tensor<8x9xf32>
  %p = linalg.softmax dimension(1) ins(%s : tensor<8x9xf32>) outs(%zeros : tensor<8x9xf32>) -> tensor<8x9xf32>
  %y = linalg.matmul {quantopt.narrow} ins(%p, %v : tensor<8x9xf32>, tensor<9x4xf32>) outs(%start : tensor<8x4xf32>) -> tensor<8x4xf32>
  %codes, %scales = quantopt.encode %y <i8 in [-127, 127], axes = [0], scale = f32>
      : tensor<8x4xf32> to tensor<8x4xi8>, tensor<8x1xf32>
  return %codes, %scales : tensor<8x4xi8>, tensor<8x1xf32>
}
