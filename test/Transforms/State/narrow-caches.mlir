// RUN: quant-opt %s --quantopt-narrow-caches=type=int8 | FileCheck %s
// RUN: quant-opt %s --quantopt-narrow-caches | FileCheck %s --check-prefix=F16
// RUN: quant-opt %s --quantopt-narrow-caches=type=marked | FileCheck %s --check-prefix=UNMARKED
// RUN: not quant-opt %s --quantopt-narrow-caches=type=i4 2>&1 | FileCheck %s --check-prefix=BAD

// The codes and their scales each have a cache.
// CHECK-LABEL: @step
// CHECK: %[[CODES:.*]], %[[SCALES:.*]] = quantopt.encode %arg0
// CHECK: %[[ALL_CODES:.*]] = quantopt.append %[[CODES]] to @keys capacity 16 : tensor<1x4xi8>
// CHECK: %[[ALL_SCALES:.*]] = quantopt.append %[[SCALES]] to @keys.scales capacity 16 : tensor<1x1xf32>
// CHECK: quantopt.decode %[[ALL_CODES]], %[[ALL_SCALES]]
// F16: math.absf
// F16: arith.divf
// F16: arith.truncf
// F16: quantopt.append %{{.*}} to @keys capacity 16 : tensor<1x4xf16> to tensor<?x4xf16>
// F16: quantopt.append %{{.*}} to @keys.scales capacity 16 : tensor<1xf32> to tensor<?xf32>
// F16: arith.extf
// F16: arith.mulf
// UNMARKED-NOT: f16
// BAD: expected a cache of f16 or int8, but got 'i4'
ml_program.global private mutable @keys : tensor<?x4xf32>
func.func @step(%new: tensor<1x4xf32>) -> tensor<?x4xf32> {
  %all = quantopt.append %new to @keys capacity 16 : tensor<1x4xf32> to tensor<?x4xf32>
  return %all : tensor<?x4xf32>
}

// A global that does not start empty keeps its contents.
// CHECK: ml_program.global private mutable @full(dense<1.0{{.*}}> : tensor<2x4xf32>) : tensor<?x4xf32>
ml_program.global private mutable @full(dense<1.0> : tensor<2x4xf32>) : tensor<?x4xf32>
