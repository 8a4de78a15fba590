// RUN: quant-opt %s --quantopt-expand-appends | FileCheck %s

// CHECK-LABEL: @step
// CHECK: %[[PAST:.*]] = ml_program.global_load @keys
// CHECK: %[[WHOLE:.*]] = tensor.concat dim(0) %[[PAST]], %arg0
// CHECK: cf.assert %{{.*}}, "the cache 'keys' is full: it holds at most 16
// CHECK: ml_program.global_store @keys = %[[WHOLE]]
// CHECK: return %[[WHOLE]]
ml_program.global private mutable @keys : tensor<?x4xf32>
func.func @step(%new: tensor<1x4xf32>) -> tensor<?x4xf32> {
  %all = quantopt.append %new to @keys capacity 16 : tensor<1x4xf32> to tensor<?x4xf32>
  return %all : tensor<?x4xf32>
}
