// RUN: quant-opt %s --quantopt-speculate-scales=target=avx2 --split-input-file | FileCheck %s
// RUN: quant-opt %s --quantopt-speculate-scales=target=sm_80 --split-input-file | FileCheck %s --check-prefix=GPU
// GPU-NOT: quantopt.to_steps

// Both sides of zero have codes, so nothing is clamped.
// CHECK-LABEL: @images
// CHECK: %[[SCALES:.*]] = quantopt.guess_scales 5.0{{.*}} (%{{.*}}) : tensor<?xf32>
// CHECK: linalg.generic {{.*}} ins(%arg0, %[[SCALES]] :
// CHECK: %[[STEPS:.*]] = quantopt.to_steps
// CHECK-NOT: arith.select
// CHECK: math.roundeven %[[STEPS]]
func.func @images(%x: tensor<?x8x8xf32>) -> tensor<?x8x8xi8> {
  %codes, %scales = quantopt.fit %x <u8, scale = 0.5, zero_point = 3> axes [0] least_fill 0.25
      : tensor<?x8x8xf32> to tensor<?x8x8xi8>, tensor<?xf32>
  return %codes : tensor<?x8x8xi8>
}

// -----

// The ReLU has done the clamping at zero, but lets -0 through.
// CHECK-LABEL: @after_relu
// CHECK: arith.cmpf olt
// CHECK: %[[STEPS:.*]] = quantopt.to_steps {{.*}} least_fill {{[^ ]+}} : f32
// CHECK-NOT: arith.select
// CHECK: math.roundeven %[[STEPS]]
#map = affine_map<(i) -> (i)>
func.func @after_relu(%x: tensor<64xf32>) -> tensor<64xi8> {
  %zero = arith.constant 0.0 : f32
  %relu = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel"]}
      ins(%x : tensor<64xf32>) outs(%x : tensor<64xf32>) {
  ^bb0(%in: f32, %out: f32):
    %0 = arith.maximumf %in, %zero : f32
    linalg.yield %0 : f32
  } -> tensor<64xf32>
  %codes, %scales = quantopt.fit %relu <u8, scale = 0.5> axes [] least_fill 0.25
      : tensor<64xf32> to tensor<64xi8>, tensor<f32>
  return %codes : tensor<64xi8>
}

// -----

// A sum with a constant other than -0 is never -0.
// CHECK-LABEL: @after_bias_and_relu
// CHECK: quantopt.to_steps {{.*}} {is_magnitude}
#map = affine_map<(i) -> (i)>
func.func @after_bias_and_relu(%x: tensor<64xf32>) -> tensor<64xi8> {
  %zero = arith.constant 0.0 : f32
  %bias = arith.constant -0.5 : f32
  %relu = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel"]}
      ins(%x : tensor<64xf32>) outs(%x : tensor<64xf32>) {
  ^bb0(%in: f32, %out: f32):
    %0 = arith.addf %in, %bias : f32
    %1 = arith.maximumf %0, %zero : f32
    linalg.yield %1 : f32
  } -> tensor<64xf32>
  %codes, %scales = quantopt.fit %relu <u8, scale = 0.5> axes [] least_fill 0.25
      : tensor<64xf32> to tensor<64xi8>, tensor<f32>
  return %codes : tensor<64xi8>
}

// -----

// No sample would keep the guess.
// CHECK-LABEL: @always_refitted
// CHECK-NEXT: quantopt.fit
func.func @always_refitted(%x: tensor<2x64xf32>) -> tensor<2x64xi8> {
  %codes, %scales = quantopt.fit %x <u8, scale = 0.5> axes [0] least_fill 1.0
      : tensor<2x64xf32> to tensor<2x64xi8>, tensor<2xf32>
  return %codes : tensor<2x64xi8>
}

// -----

// The negation might run before the kernel has settled the scales.
// CHECK-LABEL: @scales_read_alone
// CHECK-NEXT: quantopt.fit
func.func @scales_read_alone(%x: tensor<2x64xf32>) -> (tensor<2x64xi8>, tensor<2xf32>) {
  %codes, %scales = quantopt.fit %x <u8, scale = 0.5> axes [0] least_fill 0.25
      : tensor<2x64xf32> to tensor<2x64xi8>, tensor<2xf32>
  %negated = arith.negf %scales : tensor<2xf32>
  return %codes, %negated : tensor<2x64xi8>, tensor<2xf32>
}
