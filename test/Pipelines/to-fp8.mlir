// RUN: quant-opt %s --quantopt-quantize=scheme=fp8 | quant-opt | FileCheck %s
// RUN: quant-opt %s --quantopt-prepare --quantopt-annotate --quantopt-to-fp8 | FileCheck %s

// CHECK-LABEL: @main
// CHECK-DAG: %[[WEIGHTS:.*]] = arith.constant dense<126> : tensor<130x2xi8>
// CHECK-DAG: %[[BLOCKS:.*]] = arith.constant dense<1.000000e+00> : tensor<2x1xf32>
// CHECK: %[[CODES:.*]], %[[GROUPS:.*]] = quantopt.encode %arg0 <e4m3, axes = [0, 1], block = [1, 128], scale = f32>
// CHECK: quantopt.matmul "fc" %[[CODES]], %[[WEIGHTS]] scales(%[[GROUPS]], %[[BLOCKS]] :
func.func @main(%x: tensor<3x130xf32>) -> tensor<3x2xf32> {
  %weights = arith.constant dense<448.0> : tensor<130x2xf32>
  %zeros = arith.constant dense<0.0> : tensor<3x2xf32>
  %0 = linalg.matmul {quantopt.name = "fc"} ins(%x, %weights : tensor<3x130xf32>, tensor<130x2xf32>)
      outs(%zeros : tensor<3x2xf32>) -> tensor<3x2xf32>
  return %0 : tensor<3x2xf32>
}
