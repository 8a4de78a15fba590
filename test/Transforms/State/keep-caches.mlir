// RUN: quant-opt %s --quantopt-keep-caches=capacity=16 --split-input-file --verify-diagnostics | FileCheck %s

// The past is no longer an argument, nor the whole a result.
// CHECK: ml_program.global private mutable @past.key({{.*}} : tensor<0x4xf32>) : tensor<?x4xf32>
// CHECK-LABEL: @step(%arg0: tensor<1x4xf32>) -> index
// CHECK: %[[PAST:.*]] = ml_program.global_load @past.key
// CHECK: tensor.dim %[[PAST]]
// CHECK: quantopt.append %arg0 to @past.key capacity 16 : tensor<1x4xf32> to tensor<?x4xf32>
func.func @step(%past: tensor<?x4xf32> {quantopt.name = "past.key"}, %new: tensor<1x4xf32>)
    -> (index, tensor<?x4xf32>) {
  %c0 = arith.constant 0 : index
  %position = tensor.dim %past, %c0 : tensor<?x4xf32>
  %whole = tensor.concat dim(0) %past, %new : (tensor<?x4xf32>, tensor<1x4xf32>) -> tensor<?x4xf32>
  return %position, %whole : index, tensor<?x4xf32>
}

// -----

// expected-error @+1 {{cannot keep 'past' as a cache}}
func.func @prepends(%past: tensor<?xf32> {quantopt.name = "past"}, %new: tensor<1xf32>) -> tensor<?xf32> {
  %whole = tensor.concat dim(0) %new, %past : (tensor<1xf32>, tensor<?xf32>) -> tensor<?xf32>
  return %whole : tensor<?xf32>
}
