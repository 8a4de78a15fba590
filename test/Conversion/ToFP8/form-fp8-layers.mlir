// RUN: quant-opt %s --quantopt-form-fp8-layers --split-input-file --verify-diagnostics | FileCheck %s

// The weights and their scales are the plan's, and the input is encoded in groups.
// CHECK-LABEL: @linear
// CHECK: %[[X:.*]], %[[GROUPS:.*]] = quantopt.encode %arg0 <e4m3, axes = [0, 1], block = [1, 128], scale = f32>
// CHECK: %[[W:.*]] = arith.constant dense<56> : tensor<256x2xi8>
// CHECK: %[[BLOCKS:.*]] = arith.constant dense<4.480000e+02> : tensor<2x1xf32>
// CHECK: quantopt.matmul "fc" %[[X]], %[[W]] scales(%[[GROUPS]], %[[BLOCKS]] :
!input = tensor<3x256xf32>
!weights = tensor<256x2xf32>
!output = tensor<3x2xf32>
#plan = #quantopt.plan<layers = [#quantopt.layer_plan<name = "fc",
    input = <e4m3, axes = [0, 1], block = [1, 128], scale = f32>,
    weights = <e4m3, axes = [0, 1], block = [128, 128], scale = f32>,
    codes = dense<56> : tensor<256x2xi8>, scales = dense<448.0> : tensor<2x1xf32>>]>
func.func @linear(%x: !input) -> !output attributes {quantopt.plan = #plan} {
  %w = arith.constant dense<448.0> : !weights
  %zeros = arith.constant dense<0.0> : !output
  %0 = linalg.matmul {quantopt.name = "fc"} ins(%x, %w : !input, !weights) outs(%zeros : !output) -> !output
  return %0 : !output
}

// -----

// The scales of whole columns multiply the result.
// CHECK-LABEL: @columns
// CHECK: quantopt.encode %arg0 <e4m3, axes = [0], scale = f32>
// CHECK: %[[SUMS:.*]] = quantopt.matmul "fc"
// CHECK: linalg.generic {{.*}} ins(%[[SUMS]], %{{.*}} : tensor<3x2xf32>, tensor<1x2xf32>)
// CHECK: arith.mulf
!input = tensor<3x256xf32>
!weights = tensor<256x2xf32>
!output = tensor<3x2xf32>
#plan = #quantopt.plan<layers = [#quantopt.layer_plan<name = "fc",
    input = <e4m3, axes = [0], scale = f32>,
    weights = <e4m3, axes = [1], scale = f32>,
    codes = dense<56> : tensor<256x2xi8>, scales = dense<448.0> : tensor<1x2xf32>>]>
func.func @columns(%x: !input) -> !output attributes {quantopt.plan = #plan} {
  %w = arith.constant dense<448.0> : !weights
  %zeros = arith.constant dense<0.0> : !output
  %0 = linalg.matmul {quantopt.name = "fc"} ins(%x, %w : !input, !weights) outs(%zeros : !output) -> !output
  return %0 : !output
}

// -----

!input = tensor<3x255xf32>
!weights = tensor<255x2xf32>
!output = tensor<3x2xf32>
#plan = #quantopt.plan<layers = [#quantopt.layer_plan<name = "fc",
    input = <e4m3, axes = [0, 1], block = [1, 128], scale = f32>,
    weights = <e4m3, axes = [0, 1], block = [128, 128], scale = f32>,
    codes = dense<56> : tensor<256x2xi8>, scales = dense<448.0> : tensor<2x1xf32>>]>
func.func @other_model(%x: !input) -> !output attributes {quantopt.plan = #plan} {
  %w = arith.constant dense<448.0> : !weights
  %zeros = arith.constant dense<0.0> : !output
  // expected-error @+1 {{the plan for layer 'fc' does not fit it}}
  %0 = linalg.matmul {quantopt.name = "fc"} ins(%x, %w : !input, !weights) outs(%zeros : !output) -> !output
  return %0 : !output
}
