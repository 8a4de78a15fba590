// RUN: quant-opt %s --quantopt-upgrade --mlir-print-local-scope --split-input-file --verify-diagnostics | FileCheck %s

// Format 1 also has to be read in its generic form, and as bytecode, where the cases are nested modules.
// RUN: quant-opt %s --mlir-print-op-generic --split-input-file \
// RUN:   | quant-opt --quantopt-upgrade --mlir-print-local-scope --split-input-file | FileCheck %s
// RUN: quant-opt %s --emit-bytecode \
// RUN:   | quant-opt --pass-pipeline='builtin.module(builtin.module(quantopt-upgrade))' --mlir-print-local-scope \
// RUN:   | FileCheck %s

// The block casts of format 1 become encode and decode.
// CHECK: module attributes {quantopt.format = #quantopt.format<2>}
// CHECK-LABEL: @block_casts
// CHECK-NEXT: %[[CODES:.*]], %[[SCALES:.*]] = quantopt.encode %arg0 <e4m3, axes = [0, 1], block = [1, 128], scale = f32> :
// CHECK-NEXT: quantopt.decode %[[CODES]], %[[SCALES]] <e4m3, axes = [0, 1], block = [1, 128], scale = f32> :
module attributes {quantopt.format = #quantopt.format<1>} {
  func.func @block_casts(%x: tensor<2x256xf32>) -> tensor<2x256xf32> {
    %codes, %scales = quantopt.quantize_blocks e4m3 [1, 128] %x
        : tensor<2x256xf32> to tensor<2x256xi8>, tensor<2x2xf32>
    %0 = quantopt.dequantize_blocks e4m3 [1, 128] %codes, %scales
        : tensor<2x256xi8>, tensor<2x2xf32> to tensor<2x256xf32>
    return %0 : tensor<2x256xf32>
  }
}

// -----

// The generic form holds the format as a number, of which 2 is int8.
// CHECK-LABEL: @generic_form
// CHECK-NEXT: quantopt.encode %arg0 <i8 in [-127, 127], axes = [0, 1], block = [1, 4], scale = f32> column_major
module {
  func.func @generic_form(%x: tensor<4x8xf32>) -> tensor<4x8xi8> {
    %0:2 = "quantopt.quantize_blocks"(%x) <{block = array<i64: 1, 4>, column_major, format = 2 : i32}>
        : (tensor<4x8xf32>) -> (tensor<4x8xi8>, tensor<2x4xf32>)
    return %0#0 : tensor<4x8xi8>
  }
}

// -----

// An FP8 layer gets the encodings that used to be implied.
// CHECK-LABEL: @fp8_layer
// CHECK: input_params = #quantopt.encoding<e4m3, axes = [0, 1], block = [1, 128], scale = f32>
// CHECK-SAME: weight_params = #quantopt.encoding<e4m3, axes = [0, 1], block = [128, 128], scale = f32>
module {
  func.func @fp8_layer(%x: tensor<1x128xi8>, %w: tensor<128x2xi8>, %s: tensor<1x1xf32>) -> tensor<1x2xf32> {
    %0 = quantopt.matmul "fc" %x, %w scales(%s, %s : tensor<1x1xf32>, tensor<1x1xf32>)
        : tensor<1x128xi8>, tensor<128x2xi8> -> tensor<1x2xf32> {
    ^bb0(%sum: f32):
      quantopt.yield %sum : f32
    }
    return %0 : tensor<1x2xf32>
  }
}

// -----

// The notes on a layer and the measurements on the module become a plan.
// CHECK-NOT: quantopt.sqnr
// CHECK-LABEL: @notes
// CHECK-SAME: #quantopt.layer_plan<name = "fc", input = <u8, scale = 5.000000e-01>, weights = <i8, scale = 2.500000e-01>,
// CHECK-SAME: codes = dense<3> : tensor<2x2xi8>, bias = dense<5.000000e-01> : tensor<2xf32>>
// CHECK-SAME: error = <sqnr = 2.500000e+01 : f64, min_sqnr = 2.000000e+01 : f64, samples = 64>
// CHECK: input_params = #quantopt.encoding<u8, scale = 5.000000e-01>
// CHECK-NOT: quantopt.repairs
// CHECK: return
module attributes {quantopt.sqnr = 25.0, quantopt.min_sqnr = 20.0, quantopt.num_samples = 64} {
  func.func @notes(%x: tensor<1x2xi8>) -> tensor<1x2xi32> {
    %w = arith.constant dense<3> : tensor<2x2xi8>
    %0 = quantopt.matmul "fc" %x, %w {input_params = #quantopt.params<u8, scale = 0.5>,
        weight_params = #quantopt.params<i8, scale = 0.25>,
        quantopt.repairs = {bias = dense<0.5> : tensor<2xf32>}}
        : tensor<1x2xi8>, tensor<2x2xi8> -> tensor<1x2xi32> {
    ^bb0(%sum: i32):
      quantopt.yield %sum : i32
    }
    return %0 : tensor<1x2xi32>
  }
}

// -----

// The parts of a kernel, and the name of the target, become one attribute each.
// CHECK: module attributes {quantopt.target = #quantopt.target<"avx2">}
// CHECK-LABEL: @kernel
// CHECK: quantopt.kernel = #quantopt.kernel<panels, operand_bits = 8, run_steps = 2, products = 4>}
module attributes {quantopt.selected = "avx2"} {
  func.func @kernel(%x: tensor<1x4xi8>, %w: tensor<1x1x1x8x4xi8>, %b: tensor<8xi32>) -> tensor<1x8xi32> {
    %0 = quantopt.matmul "fc" %x, packed %w bias(%b : tensor<8xi32>) {
        input_params = #quantopt.params<u8, scale = 0.5>, quantopt.run_steps = 2, quantopt.depth = 4}
        : tensor<1x4xi8>, tensor<1x1x1x8x4xi8> -> tensor<1x8xi32> {
    ^bb0(%sum: i32):
      quantopt.yield %sum : i32
    }
    return %0 : tensor<1x8xi32>
  }
}

// -----

// Notes that make no valid plan are dropped.
// CHECK-LABEL: @bad_notes
// CHECK-NOT: quantopt.plan
// CHECK-NOT: quantopt.repairs
// CHECK: return
module {
  func.func @bad_notes(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
    // expected-warning @+1 {{ignoring its notes: expected a vector of f32}}
    %0 = linalg.matmul {quantopt.name = "fc", quantopt.repairs = {bias = dense<1> : tensor<2xi32>}}
        ins(%x, %x : tensor<2x2xf32>, tensor<2x2xf32>) outs(%x : tensor<2x2xf32>) -> tensor<2x2xf32>
    return %0 : tensor<2x2xf32>
  }
}

// -----

// A module without a version is not given one.
// CHECK: module {
// CHECK-LABEL: @current
// CHECK-NEXT: quantopt.fake_quant half_even %arg0 <u8, scale = 5.000000e-01>
module {
  func.func @current(%x: f32) -> f32 {
    %0 = quantopt.fake_quant half_even %x <u8, scale = 0.5> : f32
    return %0 : f32
  }
}
