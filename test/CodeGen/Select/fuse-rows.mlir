// RUN: quant-opt %s --quantopt-fuse-rows=target=avx2 --split-input-file | FileCheck %s
// RUN: quant-opt %s --quantopt-fuse-rows=target=sm_90 --split-input-file | FileCheck %s

// A token is rotated and quantized in one kernel.
// CHECK-LABEL: @encode
// CHECK-NEXT: quantopt.rows "" %arg0 : (tensor<?x64xf32>) -> (tensor<?x64xi8>, tensor<?x1xf32>)
// CHECK: quantopt.rotate
// CHECK-NEXT: quantopt.encode
// CHECK-NEXT: quantopt.yield
func.func @encode(%x: tensor<?x64xf32>) -> (tensor<?x64xi8>, tensor<?x1xf32>) {
  %0 = quantopt.rotate %x block 64 : tensor<?x64xf32>
  %1, %2 = quantopt.encode %0 <i8 in [-127, 127], axes = [0], scale = f32>
      : tensor<?x64xf32> to tensor<?x64xi8>, tensor<?x1xf32>
  return %1, %2 : tensor<?x64xi8>, tensor<?x1xf32>
}

// -----

#all = affine_map<(m, c) -> (m, c)>
#row = affine_map<(m, c) -> (m)>
#column = affine_map<(m, c) -> (c)>
!t = tensor<16x16xf32>
!v = tensor<16xf32>

// The sums are needed afterwards, and so are a result too.
// CHECK-LABEL: @along_rows
// CHECK-NEXT: %[[R:.*]]:2 = quantopt.rows
// CHECK: "reduction"
// CHECK: arith.divf
// CHECK: return %[[R]]#0, %[[R]]#1
func.func @along_rows(%x: !t, %zeros: !v) -> (!t, !v) {
  %sums = linalg.generic {indexing_maps = [#all, #row], iterator_types = ["parallel", "reduction"]}
      ins(%x : !t) outs(%zeros : !v) {
  ^bb0(%a: f32, %sum: f32):
    %0 = arith.addf %a, %sum : f32
    linalg.yield %0 : f32
  } -> !v
  %empty = tensor.empty() : !t
  %y = linalg.generic {indexing_maps = [#all, #row, #all], iterator_types = ["parallel", "parallel"]}
      ins(%x, %sums : !t, !v) outs(%empty : !t) {
  ^bb0(%a: f32, %sum: f32, %out: f32):
    %0 = arith.divf %a, %sum : f32
    linalg.yield %0 : f32
  } -> !t
  return %y, %sums : !t, !v
}

// Here each row needs the sums of all rows.
// CHECK-LABEL: @across_rows
// CHECK-NOT: quantopt.rows
func.func @across_rows(%x: !t, %zeros: !v) -> !t {
  %sums = linalg.generic {indexing_maps = [#all, #row], iterator_types = ["parallel", "reduction"]}
      ins(%x : !t) outs(%zeros : !v) {
  ^bb0(%a: f32, %sum: f32):
    %0 = arith.addf %a, %sum : f32
    linalg.yield %0 : f32
  } -> !v
  %empty = tensor.empty() : !t
  %y = linalg.generic {indexing_maps = [#all, #column, #all], iterator_types = ["parallel", "parallel"]}
      ins(%x, %sums : !t, !v) outs(%empty : !t) {
  ^bb0(%a: f32, %sum: f32, %out: f32):
    %0 = arith.divf %a, %sum : f32
    linalg.yield %0 : f32
  } -> !t
  return %y : !t
}

// The halves are swapped as they are read.
// CHECK-LABEL: @halves
// CHECK-NEXT: quantopt.rows "" %arg0 :
// CHECK: tensor.concat
func.func @halves(%x: !t) -> !t {
  %low = tensor.extract_slice %x[0, 0] [16, 8] [1, 1] : !t to tensor<16x8xf32>
  %high = tensor.extract_slice %x[0, 8] [16, 8] [1, 1] : !t to tensor<16x8xf32>
  %swapped = tensor.concat dim(1) %high, %low : (tensor<16x8xf32>, tensor<16x8xf32>) -> !t
  %empty = tensor.empty() : !t
  %y = linalg.generic {indexing_maps = [#all, #all, #all], iterator_types = ["parallel", "parallel"]}
      ins(%x, %swapped : !t, !t) outs(%empty : !t) {
  ^bb0(%a: f32, %b: f32, %out: f32):
    %0 = arith.subf %a, %b : f32
    linalg.yield %0 : f32
  } -> !t
  return %y : !t
}
