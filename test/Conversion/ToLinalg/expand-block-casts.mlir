// RUN: quant-opt %s --quantopt-expand-block-casts --split-input-file | FileCheck %s

// Each code finds the scale of its block through the indexing map.
// CHECK: #[[$BLOCK:.*]] = affine_map<(d0) -> (d0 floordiv 4)>
// CHECK-LABEL: @decode
// CHECK: linalg.generic {indexing_maps = [#{{.*}}, #[[$BLOCK]], #{{.*}} ins(%arg0, %arg1 :
// CHECK-NEXT: ^bb0(%[[CODE:.*]]: i8, %[[SCALE:.*]]: f32, %{{.*}}: f32):
// CHECK-NEXT: %[[WIDE:.*]] = arith.extsi %[[CODE]]
// CHECK-NEXT: %[[VALUE:.*]] = arith.sitofp %[[WIDE]]
// CHECK-NEXT: arith.mulf %[[VALUE]], %[[SCALE]]
func.func @decode(%codes: tensor<8xi8>, %scales: tensor<2xf32>) -> tensor<8xf32> {
  %0 = quantopt.decode %codes, %scales <i8 in [-127, 127], axes = [0], block = [4], scale = f32>
      : tensor<8xi8>, tensor<2xf32> to tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

// An encode searches each block for its largest magnitude, and needs no FP8 type.
// CHECK-LABEL: @encode
// CHECK: linalg.generic {{.*}} iterator_types = ["reduction"]
// CHECK-NOT: f8E4M3
// CHECK: arith.constant 4.480000e+02
// CHECK-NOT: f8E4M3
// CHECK: return
func.func @encode(%x: tensor<8xf32>) -> (tensor<8xi8>, tensor<2xf32>) {
  %codes, %scales = quantopt.encode %x <e4m3, axes = [0], block = [4], scale = f32>
      : tensor<8xf32> to tensor<8xi8>, tensor<2xf32>
  return %codes, %scales : tensor<8xi8>, tensor<2xf32>
}

// -----

// A scale for each row is a plain reduction, which other compilers vectorize.
// CHECK: #[[$ROW:.*]] = affine_map<(d0, d1) -> (d0, 0)>
// CHECK-NOT: floordiv
// CHECK-LABEL: @rows
// CHECK: linalg.generic {{.*}}#[[$ROW]]], iterator_types = ["parallel", "reduction"]
func.func @rows(%x: tensor<3x8xf32>) -> (tensor<3x8xi8>, tensor<3x1xf32>) {
  %codes, %scales = quantopt.encode %x <e4m3, axes = [0, 1], block = [1, 8], scale = f32>
      : tensor<3x8xf32> to tensor<3x8xi8>, tensor<3x1xf32>
  return %codes, %scales : tensor<3x8xi8>, tensor<3x1xf32>
}

// -----

// Casts with listed scales belong to another pass.
// CHECK-LABEL: @dequantize_stays
// CHECK-NEXT: quantopt.dequantize
func.func @dequantize_stays(%codes: tensor<4xi8>) -> tensor<4xf32> {
  %0 = quantopt.dequantize %codes <u8, scale = 0.5> : tensor<4xi8> to tensor<4xf32>
  return %0 : tensor<4xf32>
}
