// RUN: quant-opt %s --mlir-print-local-scope --quantopt-plan-fp8 --split-input-file | FileCheck %s
// RUN: quant-opt %s --mlir-print-local-scope --quantopt-plan-fp8=for-export --split-input-file | FileCheck %s --check-prefix=EXPORT

// The plan has the codes, and a scale for each block. A folder for vLLM needs whole blocks, and
// otherwise takes a scale for each column.
// CHECK-LABEL: @linear
// CHECK-SAME: name = "fc", input = <e4m3, axes = [0, 1], block = [1, 128], scale = f32>
// CHECK-SAME: codes = dense<126> : tensor<256x2xi8>, scales = dense<1.000000e+00> : tensor<2x1xf32>>
// EXPORT-LABEL: @linear
// EXPORT-SAME: input = <e4m3, axes = [0], scale = f32>, weights = <e4m3, axes = [1], scale = f32>
// EXPORT-SAME: scales = dense<1.000000e+00> : tensor<1x2xf32>>
!input = tensor<3x256xf32>
!weights = tensor<256x2xf32>
!output = tensor<3x2xf32>
func.func @linear(%x: !input) -> !output {
  %w = arith.constant dense<448.0> : !weights
  %zeros = arith.constant dense<0.0> : !output
  %0 = quantopt.calibrate "fc.input" %x : !input
  %1 = quantopt.calibrate "fc.weights" %w {channel_axes = array<i64: 1>} : !weights
  %2 = linalg.matmul {quantopt.name = "fc"} ins(%0, %1 : !input, !weights) outs(%zeros : !output) -> !output
  return %2 : !output
}

// -----

// What all columns have in common is taken out, except for export.
// CHECK-LABEL: @common
// CHECK-SAME: codes = dense<0> : tensor<2x128xi8>, {{.*}} row_means = dense<3.000000e+00> : tensor<2xf32>
// EXPORT-LABEL: @common
// EXPORT-NOT: row_means
!input = tensor<3x2xf32>
!weights = tensor<2x128xf32>
!output = tensor<3x128xf32>
func.func @common(%x: !input) -> !output {
  %w = arith.constant dense<3.0> : !weights
  %zeros = arith.constant dense<0.0> : !output
  %0 = quantopt.calibrate "fc.weights" %w {channel_axes = array<i64: 1>} : !weights
  %1 = linalg.matmul {quantopt.name = "fc"} ins(%x, %0 : !input, !weights) outs(%zeros : !output) -> !output
  return %1 : !output
}

// -----

// A product of two activations stays in float.
// CHECK-LABEL: @activations_stay
// CHECK-NOT: quantopt.plan
!t = tensor<2x2xf32>
func.func @activations_stay(%x: !t) -> !t {
  %zeros = arith.constant dense<0.0> : !t
  %0 = quantopt.calibrate "scores.input" %x : !t
  %1 = linalg.matmul {quantopt.name = "scores"} ins(%0, %0 : !t, !t) outs(%zeros : !t) -> !t
  return %1 : !t
}
