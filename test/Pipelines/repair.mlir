// RUN: %python -c "import numpy; numpy.save('%t.npy', numpy.random.default_rng(0).standard_normal((200, 2), 'f'))"
// RUN: quant-opt %s --quantopt-annotate --quantopt-calibrate='data=%t.npy keep-samples' -o %t.mlir

// The second result is a small difference of large sums, so its layer has to
// stay in float. The first keeps its codes.
// RUN: quant-opt %t.mlir --quantopt-repair | FileCheck %s --check-prefixes=CHECK,ALL
// CHECK: #quantopt.plan<{{.*}} samples = 200
// CHECK: module attributes
// CHECK-NOT: quantopt.samples
// CHECK-NOT: quantopt.calibrate
// CHECK: %[[WEIGHTS:.*]] = quantopt.dequantize %cst
// CHECK: linalg.matmul {quantopt.name = "sturdy"{{.*}} ins(%{{.*}}, %[[WEIGHTS]] :
// ALL: linalg.matmul {quantopt.name = "fragile"} ins(%arg0, %cst{{[_0-9]*}} :

// It is quantized if its result does not count, or if nothing may be repaired.
// RUN: quant-opt %t.mlir --quantopt-repair=outputs=scores | FileCheck %s --check-prefixes=CHECK,KEPT
// RUN: quant-opt %t.mlir --quantopt-repair=repair=false | FileCheck %s --check-prefixes=CHECK,KEPT
// KEPT: %[[OTHERS:.*]] = quantopt.dequantize %cst
// KEPT: linalg.matmul {quantopt.name = "fragile"{{.*}} ins(%{{.*}}, %[[OTHERS]] :

// RUN: not quant-opt %t.mlir --quantopt-repair=outputs=logits 2>&1 | FileCheck %s --check-prefix=NAME
// NAME: 'outputs' has 'logits', but the results are: scores, gap

// A module without marks is left alone.
// RUN: quant-opt %s -o %t.plain
// RUN: quant-opt %s --quantopt-repair | diff - %t.plain

!pairs = tensor<?x2xf32>
func.func @main(%x: !pairs) -> (!pairs {quantopt.name = "scores"}, tensor<?xf32> {quantopt.name = "gap"}) {
  %apart = arith.constant dense<[[1.0, -0.3], [0.4, 0.9]]> : tensor<2x2xf32>
  %close = arith.constant dense<[[1.0, 1.0], [0.3, 0.30001]]> : tensor<2x2xf32>
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %rows = tensor.dim %x, %c0 : !pairs
  %empty = tensor.empty(%rows) : !pairs
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !pairs) -> !pairs
  %scores = linalg.matmul ins(%x, %apart : !pairs, tensor<2x2xf32>) outs(%zeros : !pairs) -> !pairs loc("sturdy")
  %sums = linalg.matmul ins(%x, %close : !pairs, tensor<2x2xf32>) outs(%zeros : !pairs) -> !pairs loc("fragile")
  %left = tensor.extract_slice %sums[0, 0] [%rows, 1] [1, 1] : !pairs to tensor<?xf32>
  %right = tensor.extract_slice %sums[0, 1] [%rows, 1] [1, 1] : !pairs to tensor<?xf32>
  %gap = arith.subf %right, %left : tensor<?xf32>
  return %scores, %gap : !pairs, tensor<?xf32>
}
