// RUN: quant-opt %s --quantopt-mark-caches=type=int8 | FileCheck %s
// RUN: quant-opt %s --quantopt-mark-caches=type=int8 --quantopt-narrow-caches=type=marked \
// RUN:   | FileCheck %s --check-prefix=NARROW --implicit-check-not=cache_type

// State of a fixed shape is no cache.
// CHECK: @keys : tensor<?x4xf32> {quantopt.cache_type = "int8"}
// CHECK-NOT: cache_type
// NARROW: @keys({{.*}}) : tensor<?x4xi8>
ml_program.global private mutable @keys : tensor<?x4xf32>
ml_program.global private mutable @sum : tensor<4xf32>
