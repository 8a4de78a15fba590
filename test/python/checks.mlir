// The functions that test_checks.py runs, each with sizes that fit and that do not.

func.func @pad_to(%x: tensor<?xf32>) -> tensor<128xf32> {
  %c0 = arith.constant 0 : index
  %c = arith.constant 128 : index
  %z = arith.constant 0.0 : f32
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %h = arith.subi %c, %n : index
  %0 = tensor.pad %x low[0] high[%h] { ^bb0(%i: index): tensor.yield %z : f32 } : tensor<?xf32> to tensor<128xf32>
  return %0 : tensor<128xf32>
}

func.func @slice(%x: tensor<?xf32>) -> tensor<f32> {
  %c0 = arith.constant 0 : index
  %c = arith.constant 5 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %m = arith.subi %n, %c : index
  %s = tensor.extract_slice %x[5] [%m] [1] : tensor<?xf32> to tensor<?xf32>
  %z = arith.constant dense<0.0> : tensor<f32>
  %0 = linalg.reduce {arith.addf} ins(%s : tensor<?xf32>) outs(%z : tensor<f32>) dimensions=[0]
  return %0 : tensor<f32>
}

func.func @backwards(%x: tensor<?xf32>) -> tensor<4xf32> {
  %s = tensor.extract_slice %x[7] [4] [-1] : tensor<?xf32> to tensor<4xf32>
  return %s : tensor<4xf32>
}

func.func @insert(%a: tensor<?x4xf32>, %b: tensor<?x8xf32>) -> tensor<?x8xf32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %b, %c0 : tensor<?x8xf32>
  %0 = tensor.insert_slice %a into %b[0, 0] [%n, 4] [1, 1] : tensor<?x4xf32> into tensor<?x8xf32>
  return %0 : tensor<?x8xf32>
}

func.func @reverse(%a: tensor<4xf32>, %o: tensor<?xf32>) -> tensor<?xf32> {
  %0 = linalg.generic {indexing_maps=[affine_map<(i)->(3 - i)>, affine_map<(i)->(i)>], iterator_types=["parallel"]} ins(%a : tensor<4xf32>) outs(%o : tensor<?xf32>) {
  ^bb0(%x: f32, %y: f32): linalg.yield %x : f32 } -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

func.func @static_mismatch(%a: tensor<?x400xf32>, %b: tensor<?x2xf32>) -> tensor<?x400xf32> {
  %0 = linalg.add ins(%a, %b : tensor<?x400xf32>, tensor<?x2xf32>) outs(%a : tensor<?x400xf32>) -> tensor<?x400xf32>
  return %0 : tensor<?x400xf32>
}

func.func @some_windows(%x: tensor<?xf32>, %like: tensor<?xf32>) -> tensor<f32> {
  %w = arith.constant dense<[1.0, 2.0, 3.0]> : tensor<3xf32>
  %c = arith.constant 0.0 : f32
  %z = linalg.fill ins(%c : f32) outs(%like : tensor<?xf32>) -> tensor<?xf32>
  %y = linalg.conv_1d ins(%x, %w : tensor<?xf32>, tensor<3xf32>) outs(%z : tensor<?xf32>) -> tensor<?xf32>
  %s = arith.constant dense<0.0> : tensor<f32>
  %r = linalg.reduce { arith.addf } ins(%y : tensor<?xf32>) outs(%s : tensor<f32>) dimensions = [0]
  return %r : tensor<f32>
}

func.func @no_window(%x: tensor<1x?x8xf32>) -> tensor<f32> {
  %w = arith.constant dense<1.0> : tensor<3x8x8xf32>
  %0 = quantopt.conv "a" %x, %w {strides = array<i64: 1>, dilations = array<i64: 1>,
      pad_low = array<i64: 0>, pad_high = array<i64: 0>}
      : tensor<1x?x8xf32>, tensor<3x8x8xf32> -> tensor<1x?x8xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  %zero = arith.constant dense<0.0> : tensor<f32>
  %1 = linalg.reduce {arith.addf} ins(%0 : tensor<1x?x8xf32>) outs(%zero : tensor<f32>) dimensions = [0, 1, 2]
  return %1 : tensor<f32>
}

func.func @packed_bias(%x: tensor<2x8xf32>, %w: tensor<8x?xf32>, %b: tensor<?xf32>) -> tensor<2x?xf32> {
  %panels, %offsets = quantopt.pack %w bias(%b : tensor<?xf32>)
      : tensor<8x?xf32> -> tensor<1x?x8x16x1xf32>, tensor<?xf32>
  %0 = quantopt.matmul "m" %x, packed %panels bias(%offsets : tensor<?xf32>)
      : tensor<2x8xf32>, tensor<1x?x8x16x1xf32> -> tensor<2x?xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  return %0 : tensor<2x?xf32>
}

func.func @panels(%x: tensor<2x8xf32>, %w: tensor<1x?x8x16x1xf32>, %b: tensor<?xf32>) -> tensor<2x?xf32> {
  %0 = quantopt.matmul "m" %x, packed %w bias(%b : tensor<?xf32>) : tensor<2x8xf32>, tensor<1x?x8x16x1xf32> -> tensor<2x?xf32> {
  ^bb0(%s: f32):
    quantopt.yield %s : f32
  }
  return %0 : tensor<2x?xf32>
}

func.func @copy(%a: tensor<?xf32>) -> tensor<4xf32> {
  %m = memref.alloc() : memref<4xf32>
  %b = bufferization.to_buffer %a read_only : tensor<?xf32> to memref<?xf32>
  memref.copy %b, %m : memref<?xf32> to memref<4xf32>
  %t = bufferization.to_tensor %m : memref<4xf32> to tensor<4xf32>
  return %t : tensor<4xf32>
}
