// RUN: quant-opt %s --quantopt-import --split-input-file --verify-diagnostics | FileCheck %s

// Upstream's casts become QuantOpt's, and the port keeps the sign of its codes.
// CHECK-LABEL: @casts
// CHECK-SAME: -> (tensor<4xi8> {quantopt.params = #quantopt.encoding<u8, scale = 5.000000e-01, zero_point = 3>, quantopt.unsigned}, tensor<4xf32>)
// CHECK-NEXT: %[[CODES:.*]] = quantopt.quantize half_even %arg0 <u8, scale = 5.000000e-01, zero_point = 3>
// CHECK-NEXT: %[[Y:.*]] = quantopt.dequantize %[[CODES]] <u8, scale = 5.000000e-01, zero_point = 3>
// CHECK-NEXT: return %[[CODES]], %[[Y]]
!codes = tensor<4x!quant.uniform<u8:f32, 0.5:3>>
func.func @casts(%x: tensor<4xf32>) -> (!codes, tensor<4xf32>) {
  %0 = quant.qcast %x : tensor<4xf32> to !codes
  %1 = quant.dcast %0 : !codes to tensor<4xf32>
  return %0, %1 : !codes, tensor<4xf32>
}

// -----

// A storage cast disappears, and scales keep their axis.
// CHECK-LABEL: @per_axis
// CHECK-NEXT: quantopt.dequantize %arg0 <i8, axes = [1], scale = [5.000000e-01, 2.500000e-01]
!codes = tensor<3x2x!quant.uniform<i8:f32:1, {0.5, 0.25}>>
func.func @per_axis(%x: tensor<3x2xi8>) -> tensor<3x2xf32> {
  %0 = quant.scast %x : tensor<3x2xi8> to !codes
  %1 = quant.dcast %0 : !codes to tensor<3x2xf32>
  return %1 : tensor<3x2xf32>
}

// -----

// A sparse constant becomes dense.
// CHECK-LABEL: @sparse
// CHECK-NEXT: arith.constant dense<[0, 7, 0]>
func.func @sparse() -> tensor<3xi32> {
  %0 = arith.constant sparse<[[1]], [7]> : tensor<3xi32>
  return %0 : tensor<3xi32>
}

// -----

// A contraction takes the name in its location, and other ops stay as they are.
// CHECK-LABEL: @names
// CHECK-NEXT: linalg.matmul {quantopt.name = "fc"}
// CHECK-NEXT: linalg.add ins(
!t = tensor<2x2xf32>
func.func @names(%x: !t) -> !t {
  %0 = linalg.matmul ins(%x, %x : !t, !t) outs(%x : !t) -> !t loc("fc")
  %1 = linalg.add ins(%0, %x : !t, !t) outs(%x : !t) -> !t loc("skip")
  return %1 : !t
}

// -----

// Weights that were elided cannot be quantized.
func.func @elided() -> tensor<4xf32> {
  // expected-error @+1 {{resource '__elided__' does not hold the data of 'tensor<4xf32>'}}
  %0 = arith.constant dense_resource<__elided__> : tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

// The layout of a resource is known only for whole bytes and for booleans.
func.func @narrow_resource() -> tensor<4xi4> {
  // expected-error @+1 {{cannot read a resource of 'i4'}}
  %0 = arith.constant dense_resource<nibbles> : tensor<4xi4>
  return %0 : tensor<4xi4>
}

// -----

// The size in bytes must not overflow.
func.func @too_large() {
  // expected-error @+1 {{expected at most 16 axes and 2^40 elements}}
  %0 = tensor.empty() : tensor<2000000x2000000xf32>
  return
}

// -----

// Tensors have to be dense.
// expected-error @+1 {{expected a tensor without an encoding}}
func.func @tensor_encoding(%x: tensor<4xf32, "tiled">) {
  return
}

// -----

// Upstream's codes have to fill their storage.
func.func @four_bits(%x: f32) {
  // expected-error @+1 {{expected ranked per-tensor or per-axis codes of 8, 16 or 32 bits}}
  %0 = quant.qcast %x : f32 to !quant.uniform<i4:f32, 0.5>
  return
}
