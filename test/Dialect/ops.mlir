// RUN: quant-opt %s | quant-opt | FileCheck %s
// RUN: quant-opt %s --mlir-print-op-generic | quant-opt | FileCheck %s
// RUN: quant-opt %s --emit-bytecode | quant-opt | FileCheck %s

// CHECK: quantopt.format = #quantopt.format<1>
module attributes {quantopt.format = #quantopt.format<1>} {

// CHECK-LABEL: @casts
func.func @casts(%x: tensor<?x2xf32>) -> tensor<?x2xf32> {
  // CHECK: quantopt.calibrate "x" %{{.*}} {histogram = #quantopt.histogram<min = 0.0{{.*}}, bins = dense<{{\[}}[0, 5], [130048, 1]]>
  %0 = quantopt.calibrate "x" %x {histogram = #quantopt.histogram<min = 0.0 : f32, max = 1.0 : f32,
      bins = dense<[[0, 5], [130048, 1]]> : tensor<2x2xi64>>} : tensor<?x2xf32>
  // CHECK: quantopt.fake_quant "x" half_even %{{.*}} <u4, scale = 0.10000000149011612, zero_point = 3>
  %1 = quantopt.fake_quant "x" half_even %0 <u4, scale = 0.10000000149011612, zero_point = 3> : tensor<?x2xf32>
  // CHECK: quantopt.quantize half_away %{{.*}} <i8 in [-127, 127], axes = [1], scale = [5.000000e-01, 2.500000e-01], zero_point = [1, -1]>
  %2 = quantopt.quantize half_away %1 <i8 in [-127, 127], axes = [1], scale = [0.5, 0.25], zero_point = [1, -1]>
      : tensor<?x2xf32> to tensor<?x2xi8>
  // CHECK: quantopt.requantize half_even %{{.*}} <i8, scale = 1.000000e+00> to <u16, scale = 2.000000e+00>
  %3 = quantopt.requantize half_even %2 <i8, scale = 1.0> to <u16, scale = 2.0> : tensor<?x2xi8> to tensor<?x2xi16>
  // CHECK: quantopt.dequantize %{{.*}} <u16, scale = 2.000000e+00> : tensor<?x2xi16> to tensor<?x2xf32>
  %4 = quantopt.dequantize %3 <u16, scale = 2.0> : tensor<?x2xi16> to tensor<?x2xf32>
  return %4 : tensor<?x2xf32>
}

// CHECK-LABEL: @blocks
func.func @blocks(%x: tensor<6x130xbf16>) -> tensor<6x130xf16> {
  // CHECK: quantopt.quantize_blocks e5m2 [1, 128] column_major %{{.*}} to tensor<6x130xi8>, tensor<2x8xf32>
  %codes, %scales = quantopt.quantize_blocks e5m2 [1, 128] column_major %x
      : tensor<6x130xbf16> to tensor<6x130xi8>, tensor<2x8xf32>
  // CHECK: quantopt.dequantize_blocks e5m2 [1, 128] column_major %{{.*}} to tensor<6x130xf16>
  %y = quantopt.dequantize_blocks e5m2 [1, 128] column_major %codes, %scales
      : tensor<6x130xi8>, tensor<2x8xf32> to tensor<6x130xf16>
  return %y : tensor<6x130xf16>
}

// CHECK-LABEL: @packed_conv
func.func @packed_conv(%x: tensor<?x8x8x6xi8>, %w: tensor<3x3x3x40xi8>, %skip: tensor<40xi32>) -> tensor<?x4x4x40xi32> {
  // CHECK: quantopt.pack {{.*}} -> tensor<2x2x3x3x2x16x2xi8>, tensor<40xi32>
  %panels, %offsets = quantopt.pack %w {input_zero_point = 3, weight_params = #quantopt.params<i8, scale = 1.0>}
      : tensor<3x3x3x40xi8> -> tensor<2x2x3x3x2x16x2xi8>, tensor<40xi32>
  // CHECK: quantopt.conv "c" %{{.*}}, packed %{{.*}} bias({{.*}}) extras({{.*}}) {{.*}} groups = 2
  %y = quantopt.conv "c" %x, packed %panels bias(%offsets : tensor<40xi32>) extras(%skip : tensor<40xi32>) {
      strides = array<i64: 2, 2>, dilations = array<i64: 1, 1>, pad_low = array<i64: 1, 1>, pad_high = array<i64: 1, 1>,
      groups = 2, extra_maps = [affine_map<(n, h, w, c) -> (c)>],
      input_params = #quantopt.params<u8, scale = 1.0, zero_point = 3>}
      : tensor<?x8x8x6xi8>, tensor<2x2x3x3x2x16x2xi8> -> tensor<?x4x4x40xi32> {
  ^bb0(%sum: i32, %other: i32):
    %0 = arith.addi %sum, %other : i32
    quantopt.yield %0 : i32
  }
  return %y : tensor<?x4x4x40xi32>
}

}
