// RUN: quant-opt %s --quantopt-skip-histograms | FileCheck %s
// RUN: quant-opt %s --quantopt-skip-histograms=method=l2 | FileCheck %s --check-prefix=FIXED

// A range for each token needs no histogram either.
// RUN: quant-opt %s "--quantopt-skip-histograms=activations=dynamic deploy=safetensors" | FileCheck %s

// The first layer's range will follow each row. The second has its own type,
// and so a fixed range.
// RUN: quant-opt %s --quantopt-skip-histograms=overrides=second.input:i16 | FileCheck %s --check-prefix=MIXED
// MIXED: "first.input" {{.*}}quantopt.unobserved
// MIXED-NOT: quantopt.unobserved

// FIXED-NOT: quantopt.unobserved

// CHECK: quantopt.calibrate "first.input" %arg0 {quantopt.unobserved}
// CHECK: quantopt.calibrate "second.input" %{{.*}} {quantopt.unobserved}
!t = tensor<2x2xf32>
func.func @main(%x: !t) -> !t {
  %weights = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : !t
  %zeros = arith.constant dense<0.0> : !t
  %0 = quantopt.calibrate "first.input" %x : !t
  %1 = quantopt.calibrate "first.weights" %weights {channel_axes = array<i64: 1>} : !t
  %2 = linalg.matmul {quantopt.name = "first"} ins(%0, %1 : !t, !t) outs(%zeros : !t) -> !t
  %3 = quantopt.calibrate "second.input" %2 : !t
  %4 = quantopt.calibrate "second.weights" %weights {channel_axes = array<i64: 1>} : !t
  %5 = linalg.matmul {quantopt.name = "second"} ins(%3, %4 : !t, !t) outs(%zeros : !t) -> !t
  return %5 : !t
}
