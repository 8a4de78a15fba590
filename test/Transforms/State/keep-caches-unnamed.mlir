// RUN: quant-opt %s --quantopt-keep-caches='capacity=16 prefix=arg1' | FileCheck %s

// The last argument becomes `arg1` once the cache is gone, and is no cache for that.
// CHECK-LABEL: @step(%arg0: tensor<1xf32>, %arg1: f32)
func.func @step(%new: tensor<1xf32>, %past: tensor<?xf32>, %other: f32) -> (f32, tensor<?xf32>) {
  %whole = tensor.concat dim(0) %past, %new : (tensor<?xf32>, tensor<1xf32>) -> tensor<?xf32>
  return %other, %whole : f32, tensor<?xf32>
}
