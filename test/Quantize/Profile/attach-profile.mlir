// RUN: echo '#quantopt.profile<operators = linear|conv, granularity = tensor>' > %t && \
// RUN:   quant-opt %s --quantopt-attach-profile=deploy=%t | FileCheck %s
// RUN: not quant-opt %s --quantopt-attach-profile="deploy=%t bits=4" 2>&1 | FileCheck %s --check-prefix=GROUPS
// RUN: quant-opt %s --quantopt-attach-profile=deploy=onnx | FileCheck %s --check-prefix=BUILT-IN

// CHECK: module attributes {quantopt.profile = #quantopt.profile<operators = linear|conv, granularity = tensor>}
// GROUPS: error: weights in groups do not go with
// BUILT-IN-NOT: quantopt.profile
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  return %x : tensor<4xf32>
}
