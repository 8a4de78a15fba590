// Valid modules that no pass may crash on, or turn into invalid ones.

// A quantized type with no storage.
!c = tensor<4x!quant.calibrated<f32<-1.0:1.0>>>
func.func @main(%x: !c) -> !c {
  return %x : !c
}

// -----

// Branches between blocks.
!x = tensor<2x4xf32>
func.func @main(%x: !x, %c: i1) -> !x {
  %y = linalg.exp ins(%x : !x) outs(%x : !x) -> !x loc("a")
  cf.cond_br %c, ^a, ^b
^a:
  %z = linalg.exp ins(%y : !x) outs(%y : !x) -> !x
  return %z : !x
^b:
  return %x : !x
}

// -----

// A pool of a scalar.
#id = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
func.func @main(%x: i8, %k: tensor<2x2xi8>) -> tensor<2xf32> {
  %z = arith.constant dense<0> : tensor<2xi8>
  %p = linalg.generic {indexing_maps = [affine_map<(i, k) -> ()>, #id, #row], iterator_types = ["parallel", "reduction"]}
      ins(%x, %k : i8, tensor<2x2xi8>) outs(%z : tensor<2xi8>) {
  ^bb0(%a: i8, %w: i8, %o: i8):
    %t = arith.maxsi %a, %o : i8
    linalg.yield %t : i8
  } -> tensor<2xi8>
  %q = quantopt.dequantize %p <i8, scale = 1.0> : tensor<2xi8> to tensor<2xf32>
  return %q : tensor<2xf32>
}

// -----

// Sizes that fold once the op is lowered.
!s = tensor<4x4xf32>
func.func @main(%x: !s) -> (tensor<1x?x4x2x1xf32>, tensor<?xf32>) {
  %d = tensor.cast %x : !s to tensor<4x?xf32>
  %p, %o = quantopt.pack %d : tensor<4x?xf32> -> tensor<1x?x4x2x1xf32>, tensor<?xf32>
  return %p, %o : tensor<1x?x4x2x1xf32>, tensor<?xf32>
}

// -----

// The same for block scales.
!x = tensor<2x4xf32>
func.func @main(%x: !x) -> tensor<?x1xf32> {
  %d = tensor.cast %x : !x to tensor<?x4xf32>
  %c, %s = quantopt.encode %d <e4m3, axes = [0, 1], block = [1, 4], scale = f32> : tensor<?x4xf32> to tensor<?x4xi8>, tensor<?x1xf32>
  return %s : tensor<?x1xf32>
}

// -----

// An extra that is less static than its layer.
#id = affine_map<(i, j) -> (i, j)>
!x = tensor<2x4xf32>
func.func @main(%c: tensor<2x4xi8>, %k: tensor<4x4xi8>, %e: tensor<?x4xi8>) -> !x {
  %y = quantopt.matmul "m" %c, %k extras(%e : tensor<?x4xi8>) {extra_maps = [#id],
      input_params = #quantopt.encoding<u8, scale = 0.5>, weight_params = #quantopt.encoding<i8, scale = 0.25>}
      : tensor<2x4xi8>, tensor<4x4xi8> -> !x {
  ^bb0(%sum: i32, %a: i8):
    %0 = quantopt.dequantize %sum <i32, scale = 0.125> : i32 to f32
    %1 = quantopt.dequantize %a <i8, scale = 0.125> : i8 to f32
    %2 = arith.addf %0, %1 : f32
    quantopt.yield %2 : f32
  }
  return %y : !x
}

// -----

// An encoding.
!e = tensor<2x4xf32, "enc">
func.func @main(%x: !e) -> !e {
  %y = linalg.exp ins(%x : !e) outs(%x : !e) -> !e
  return %y : !e
}

// -----

// A sparse constant.
func.func @main(%x: tensor<4xf16>) -> tensor<4xf16> {
  %w = arith.constant sparse<[[0]],[1.0]> : tensor<4xf16>
  %y = arith.addf %x, %w : tensor<4xf16>
  return %y : tensor<4xf16>
}

// -----

// Vectors of halves.
func.func @main(%x: vector<4xf16>) -> vector<4xf16> {
  %y = math.exp %x : vector<4xf16>
  return %y : vector<4xf16>
}

// -----

// Weights that a fill gives.
!x = tensor<2x4xf32>
!s = tensor<4x4xf32>
func.func @main(%x: !x) -> !x {
  %v = arith.constant dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf32>
  %e = tensor.empty() : !s
  %c = arith.constant 0.25 : f32
  %w = linalg.fill ins(%c : f32) outs(%e : !s) -> !s
  %z = arith.constant dense<0.0> : !x
  %y = linalg.matmul  ins(%x, %w : !x, !s) outs(%z : !x) -> !x
  return %y : !x
}

// -----

// Codes that are less static than their layer.
!x = tensor<2x4xf32>
!s = tensor<4x4xf32>
func.func @main(%c: tensor<?x4xi8>, %k: tensor<4x4xi8>) -> !x {
  %z = arith.constant dense<0.0> : !x
  %x = quantopt.dequantize %c <u8, scale = 0.5> : tensor<?x4xi8> to tensor<?x4xf32>
  %w = quantopt.dequantize %k <i8, scale = 0.5> : tensor<4x4xi8> to !s
  %y = linalg.matmul ins(%x, %w : tensor<?x4xf32>, !s) outs(%z : !x) -> !x
  return %y : !x
}

// -----

// A histogram of nothing.
!x = tensor<2x4xf32>
func.func @main(%x: !x) -> !x {
  %0 = quantopt.calibrate "x" %x {histogram = #quantopt.histogram<min = 0.0 : f32, max = 100.0 : f32, bins = dense<0> : tensor<4xi64>>} : !x
  return %0 : !x
}

// -----

// A reduction of indices.
func.func @main(%x: tensor<64xindex>, %z: tensor<index>) -> tensor<index> {
  %0 = linalg.reduce {arith.maxsi} ins(%x : tensor<64xindex>) outs(%z : tensor<index>) dimensions=[0]
  return %0 : tensor<index>
}

// -----

// A layer that yields an odd width.
func.func @main(%x: tensor<1x5x5x8xi8>) -> tensor<i32> {
  %w = arith.constant dense<1> : tensor<3x3x8x8xi8>
  %a = quantopt.conv "a" %x, %w {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>, pad_low = array<i64: 0, 0>, pad_high = array<i64: 0, 0>, input_params = #quantopt.encoding<u8, scale = 1.0>, weight_params = #quantopt.encoding<i8, scale = 1.0>} : tensor<1x5x5x8xi8>, tensor<3x3x8x8xi8> -> tensor<1x3x3x8xi4> {
  ^bb0(%s: i32):
    %t = arith.trunci %s : i32 to i4
 quantopt.yield %t : i4
  }
  %z = arith.constant dense<0> : tensor<i32>
  %r = linalg.reduce ins(%a : tensor<1x3x3x8xi4>) outs(%z : tensor<i32>) dimensions=[0,1,2,3] (%p: i4, %q: i32) {
   %e = arith.extsi %p : i4 to i32
   %t = arith.addi %e, %q : i32
   linalg.yield %t : i32 }
  return %r : tensor<i32>
}

// -----

// A nested module.
module {
module @inner { func.func @g() { %c = arith.constant false
 cf.assert %c, "x"
 return } }
func.func @main(%x: f32) -> f32 { return %x : f32 }
}

// -----

// Functions that nothing calls.
func.func private @h(%c: i1) { cf.assert %c, "x"
 return }
func.func private @g() { %c = arith.constant false
 cf.assert %c, "x"
 return }
func.func @main(%x: f32) -> f32 { return %x : f32 }

// -----

// A loop whose tensors change places.
func.func @main(%a: tensor<4xf32>, %b: tensor<4xf32>) -> tensor<4xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c5 = arith.constant 5 : index
  %r:2 = scf.for %i = %c0 to %c5 step %c1 iter_args(%p = %a, %q = %b) -> (tensor<4xf32>, tensor<4xf32>) {
    %s = arith.addf %p, %q : tensor<4xf32>
    scf.yield %s, %p : tensor<4xf32>, tensor<4xf32>
  }
  return %r#0 : tensor<4xf32>
}

// -----

// A resource of an odd width.
func.func @main() -> tensor<2xi4> {
  %x = arith.constant dense_resource<w> : tensor<2xi4>
  return %x : tensor<2xi4>
}
{-# dialect_resources: { builtin: { w: "0x010000000102" } } #-}

// -----

// A foreign region.
func.func private @act(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "npu.dispatch"() ({ "npu.yield"(%x) : (tensor<4xf32>) -> () }) : () -> tensor<4xf32>
  return %0 : tensor<4xf32>
}
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "npu.act"(%x) {quantopt.reference = @act} : (tensor<4xf32>) -> tensor<4xf32>
  %1 = "npu.dispatch"() ({ "npu.yield"(%0) : (tensor<4xf32>) -> () }) : () -> tensor<4xf32>
  return %1 : tensor<4xf32>
}

// -----

// A parallel loop.
func.func @main(%x: tensor<4xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %0 = scf.forall (%i) in (2) shared_outs(%out = %y) -> tensor<?xf32> {
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %x into %out[%i] [4] [1] : tensor<4xf32> into tensor<?xf32>
    }
  }
  return %0 : tensor<?xf32>
}
