// RUN: quant-opt %s --quantopt-select-kernels=target=avx2 --quantopt-emit-code=target=avx2 | FileCheck %s

// All that these ops read is made inside their kernel.
// CHECK-LABEL: @model_f(
// CHECK-COUNT-1: llvm.call @quantopt_parallel
#all = affine_map<(m, c) -> (m, c)>
!h = tensor<512x512xf32>
!t = tensor<512x1024xf32>
func.func @f() -> !t {
  %z = arith.constant 0.0 : f32
  %o = arith.constant 1.0 : f32
  %e = tensor.empty() : !h
  %a = linalg.fill ins(%z : f32) outs(%e : !h) -> !h
  %b = linalg.fill ins(%o : f32) outs(%e : !h) -> !h
  %c = tensor.concat dim(1) %a, %b : (!h, !h) -> !t
  %empty = tensor.empty() : !t
  %y = linalg.generic {indexing_maps = [#all, #all], iterator_types = ["parallel", "parallel"]} ins(%c : !t) outs(%empty : !t) {
  ^bb0(%v: f32, %out: f32):
    %0 = math.sqrt %v : f32
    linalg.yield %0 : f32
  } -> !t
  return %y : !t
}
