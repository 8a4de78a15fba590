// RUN: quant-opt %s | quant-opt | FileCheck %s
// RUN: quant-opt %s --mlir-print-op-generic | quant-opt | FileCheck %s
// RUN: quant-opt %s --emit-bytecode | quant-opt | FileCheck %s

// The plan is printed ahead of the module, through aliases.
// CHECK: #[[$FC:.*]] = #quantopt.layer_plan<name = "fc", input = <u8, scale = 5.000000e-01>, weights = <i8, scale = 2.500000e-01>,
// CHECK-SAME: shift = dense<1.000000e+00> : tensor<2xf32>, factor = dense<2.000000e+00> : tensor<2xf32>,
// CHECK-SAME: codes = dense_resource<codes> : tensor<2x2xi8>, bias = dense<3.000000e+00> : tensor<2xf32>, shares_input = true>
// CHECK: #[[$HEAD:.*]] = #quantopt.layer_plan<name = "head">
// CHECK: #[[$PLAN:.*]] = #quantopt.plan<layers = [#[[$FC]], #[[$HEAD]]], tensors = {x = #quantopt.encoding<u8, scale = 4.000000e+00>}, float_tables = true,
// CHECK-SAME: error = <sqnr = 2.500000e+01 : f64, min_sqnr = 2.000000e+01 : f64, samples = 64, outputs = ["y"],
// CHECK-SAME: changed_choices = 2.500000e-01 : f64, divergence = 5.000000e-01 : f64>>
#fc = #quantopt.layer_plan<name = "fc", input = <u8, scale = 0.5>, weights = <i8, scale = 0.25>,
    shift = dense<1.0> : tensor<2xf32>, factor = dense<2.0> : tensor<2xf32>,
    codes = dense_resource<codes> : tensor<2x2xi8>, bias = dense<3.0> : tensor<2xf32>, shares_input = true>
#plan = #quantopt.plan<layers = [#fc, #quantopt.layer_plan<name = "head">],
    tensors = {x = #quantopt.encoding<u8, scale = 4.0>}, float_tables = true,
    error = <sqnr = 25.0, min_sqnr = 20.0, samples = 64, outputs = ["y"], changed_choices = 0.25, divergence = 0.5>>

// CHECK: module attributes {quantopt.format = #quantopt.format<2>, quantopt.target = #quantopt.target<"avx2">}
module attributes {quantopt.format = #quantopt.format<2>, quantopt.target = #quantopt.target<"avx2">} {

// Only the plan refers to the resource, whose data has to come back all the same.
// CHECK-LABEL: @planned
// CHECK-SAME: quantopt.plan = #[[$PLAN]]
func.func private @planned() attributes {quantopt.plan = #plan}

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
  // CHECK: quantopt.encode %{{.*}} <e5m2, axes = [0, 1], block = [1, 128], scale = f32> column_major : {{.*}} to tensor<6x130xi8>, tensor<2x8xf32>
  %codes, %scales = quantopt.encode %x <e5m2, axes = [0, 1], block = [1, 128], scale = f32> column_major
      : tensor<6x130xbf16> to tensor<6x130xi8>, tensor<2x8xf32>
  // CHECK: quantopt.decode %{{.*}} <e5m2, axes = [0, 1], block = [1, 128], scale = f32> column_major : {{.*}} to tensor<6x130xf16>
  %y = quantopt.decode %codes, %scales <e5m2, axes = [0, 1], block = [1, 128], scale = f32> column_major
      : tensor<6x130xi8>, tensor<2x8xf32> to tensor<6x130xf16>
  return %y : tensor<6x130xf16>
}

// CHECK-LABEL: @per_token
func.func @per_token(%x: tensor<?x4xf32>, %w: tensor<4x2xi8>) -> tensor<?x2xf32> {
  // CHECK: %[[CODES:.*]], %[[SCALES:.*]] = quantopt.encode %{{.*}} <i8 in [-127, 127], axes = [0], scale = f32>
  %codes, %scales = quantopt.encode %x <i8 in [-127, 127], axes = [0], scale = f32>
      : tensor<?x4xf32> to tensor<?x4xi8>, tensor<?x1xf32>
  // CHECK: quantopt.matmul "fc" %[[CODES]], %{{.*}} scales(%[[SCALES]] : tensor<?x1xf32>)
  // CHECK-SAME: input_params = #quantopt.encoding<i8 in [-127, 127], axes = [0], scale = f32>
  %y = quantopt.matmul "fc" %codes, %w scales(%scales : tensor<?x1xf32>) {
      input_params = #quantopt.encoding<i8 in [-127, 127], axes = [0], scale = f32>,
      weight_params = #quantopt.encoding<i8, axes = [1], scale = [0.5, 0.25]>}
      : tensor<?x4xi8>, tensor<4x2xi8> -> tensor<?x2xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  return %y : tensor<?x2xf32>
}

// CHECK-LABEL: @fp8
func.func @fp8(%x: tensor<?x130xi8>, %rows: tensor<?x2xf32>, %w: tensor<130x4xi8>, %blocks: tensor<2x1xf32>) -> tensor<?x4xf32> {
  // CHECK: quantopt.matmul "fc" %arg0, %arg2 scales(%arg1, %arg3 : tensor<?x2xf32>, tensor<2x1xf32>)
  // CHECK-SAME: weight_params = #quantopt.encoding<e4m3, axes = [0, 1], block = [128, 128], scale = f32>
  %y = quantopt.matmul "fc" %x, %w scales(%rows, %blocks : tensor<?x2xf32>, tensor<2x1xf32>) {
      input_params = #quantopt.encoding<e4m3, axes = [0, 1], block = [1, 128], scale = f32>,
      weight_params = #quantopt.encoding<e4m3, axes = [0, 1], block = [128, 128], scale = f32>}
      : tensor<?x130xi8>, tensor<130x4xi8> -> tensor<?x4xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  return %y : tensor<?x4xf32>
}

// CHECK-LABEL: @fit
func.func @fit(%x: tensor<?x8xf32>, %count: index, %value: f32) {
  // CHECK: quantopt.fit %arg0 <u8, scale = 5.000000e-01> axes [0] least_fill 2.500000e-01
  %codes, %scales = quantopt.fit %x <u8, scale = 0.5> axes [0] least_fill 0.25
      : tensor<?x8xf32> to tensor<?x8xi8>, tensor<?xf32>
  // CHECK: quantopt.guess_scales 5.000000e-01 (%arg1) : tensor<?xf32>
  %guess = quantopt.guess_scales 0.5 (%count) : tensor<?xf32>
  // CHECK: quantopt.to_steps %arg2, %arg2 <u8, scale = 5.000000e-01> least_fill 2.500000e-01 : f32
  %steps = quantopt.to_steps %value, %value <u8, scale = 0.5> least_fill 0.25 : f32
  return
}

// CHECK-LABEL: @packed_conv
func.func @packed_conv(%x: tensor<?x8x8x6xi8>, %w: tensor<3x3x3x40xi8>, %skip: tensor<40xi32>) -> tensor<?x4x4x40xi32> {
  // CHECK: quantopt.pack {{.*}} -> tensor<2x2x3x3x2x16x2xi8>, tensor<40xi32>
  %panels, %offsets = quantopt.pack %w {input_zero_point = 3, weight_params = #quantopt.encoding<i8, scale = 1.0>}
      : tensor<3x3x3x40xi8> -> tensor<2x2x3x3x2x16x2xi8>, tensor<40xi32>
  // CHECK: quantopt.conv "c" %{{.*}}, packed %{{.*}} bias({{.*}}) extras({{.*}}) {{.*}} groups = 2
  // CHECK-SAME: quantopt.kernel = #quantopt.kernel<panels, operand_bits = 8, run_steps = 2, dense_bits = 7, products = 27>
  %y = quantopt.conv "c" %x, packed %panels bias(%offsets : tensor<40xi32>) extras(%skip : tensor<40xi32>) {
      strides = array<i64: 2, 2>, dilations = array<i64: 1, 1>, pad_low = array<i64: 1, 1>, pad_high = array<i64: 1, 1>,
      quantopt.kernel = #quantopt.kernel<panels, operand_bits = 8, run_steps = 2, dense_bits = 7, products = 27>,
      groups = 2, extra_maps = [affine_map<(n, h, w, c) -> (c)>],
      input_params = #quantopt.encoding<u8, scale = 1.0, zero_point = 3>}
      : tensor<?x8x8x6xi8>, tensor<2x2x3x3x2x16x2xi8> -> tensor<?x4x4x40xi32> {
  ^bb0(%sum: i32, %other: i32):
    %0 = arith.addi %sum, %other : i32
    quantopt.yield %0 : i32
  }
  return %y : tensor<?x4x4x40xi32>
}

}

// CHECK: codes: "0x0100000001020304"
{-# dialect_resources: { builtin: { codes: "0x0100000001020304" } } #-}
