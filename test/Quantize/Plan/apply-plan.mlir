// RUN: quant-opt %s --quantopt-apply-plan --split-input-file --verify-diagnostics | FileCheck %s

// The layer takes its encodings and its codes from the plan.
// CHECK-LABEL: @planned
// CHECK-DAG: %[[CODES:.*]] = arith.constant dense<{{\[}}[4, 8], [12, 16]]> : tensor<2x2xi8>
// CHECK-DAG: %[[X:.*]] = quantopt.fake_quant "fc.input" half_even %arg0 <u8, scale = 5.000000e-01>
// CHECK-DAG: %[[W:.*]] = quantopt.dequantize %[[CODES]] <i8, scale = 2.500000e-01>
// CHECK: linalg.matmul {quantopt.name = "fc"} ins(%[[X]], %[[W]] :
!t = tensor<2x2xf32>
#fc = #quantopt.layer_plan<name = "fc", input = <u8, scale = 0.5>, weights = <i8, scale = 0.25>,
                           codes = dense<[[4, 8], [12, 16]]> : tensor<2x2xi8>>
func.func @planned(%x: !t) -> !t attributes {quantopt.plan = #quantopt.plan<layers = [#fc]>} {
  %w = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : !t
  %zeros = arith.constant dense<0.0> : !t
  %0 = quantopt.calibrate "fc.input" %x : !t
  %1 = quantopt.calibrate "fc.weights" %w {channel_axes = array<i64: 1>} : !t
  %2 = linalg.matmul {quantopt.name = "fc"} ins(%0, %1 : !t, !t) outs(%zeros : !t) -> !t
  return %2 : !t
}

// -----

// A plan without encodings leaves its layer in float.
// CHECK-LABEL: @float
// CHECK: linalg.matmul {quantopt.name = "fc"} ins(%arg0, %arg0 :
!t = tensor<2x2xf32>
#plan = #quantopt.plan<layers = [#quantopt.layer_plan<name = "fc">], error = <sqnr = 25.0, min_sqnr = 20.0, samples = 64>>
func.func @float(%x: !t) -> !t attributes {quantopt.plan = #plan} {
  %zeros = arith.constant dense<0.0> : !t
  %0 = quantopt.calibrate "fc.input" %x : !t
  %1 = linalg.matmul {quantopt.name = "fc"} ins(%0, %0 : !t, !t) outs(%zeros : !t) -> !t
  return %1 : !t
}

// -----

// A layer that the plan does not name keeps its marks.
// CHECK-LABEL: @unplanned_stays
// CHECK: %[[X:.*]] = quantopt.calibrate "fc.input"
// CHECK: linalg.matmul {quantopt.name = "fc"} ins(%[[X]], %[[X]] :
!t = tensor<2x2xf32>
func.func @unplanned_stays(%x: !t) -> !t attributes {quantopt.plan = #quantopt.plan<layers = []>} {
  %zeros = arith.constant dense<0.0> : !t
  %0 = quantopt.calibrate "fc.input" %x : !t
  %1 = linalg.matmul {quantopt.name = "fc"} ins(%0, %0 : !t, !t) outs(%zeros : !t) -> !t
  return %1 : !t
}

// -----

// The plan has codes for three input channels, and the layer has two.
!t = tensor<2x2xf32>
#fc = #quantopt.layer_plan<name = "fc", weights = <i8, scale = 0.25>, codes = dense<1> : tensor<3x2xi8>>
func.func @other_model(%x: !t) -> !t attributes {quantopt.plan = #quantopt.plan<layers = [#fc]>} {
  %w = arith.constant dense<1.0> : !t
  %zeros = arith.constant dense<0.0> : !t
  %0 = quantopt.calibrate "fc.input" %x : !t
  %1 = quantopt.calibrate "fc.weights" %w {channel_axes = array<i64: 1>} : !t
  // expected-error @+1 {{the plan for layer 'fc' does not fit it; it was made for another model}}
  %2 = linalg.matmul {quantopt.name = "fc"} ins(%0, %1 : !t, !t) outs(%zeros : !t) -> !t
  return %2 : !t
}
