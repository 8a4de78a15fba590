// RUN: quant-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{format version 3}}
func.func private @format() attributes {value = #quantopt.format<3>}

// -----

// expected-error @+1 {{expected a code type}}
func.func private @code_type() attributes {value = #quantopt.encoding<f8, scale = 1.0>}

// -----

// expected-error @+1 {{finite, positive scale}}
func.func private @encoding_c1() attributes {value = #quantopt.encoding<u8, scale = 1.0e-50>}

// -----

// expected-error @+1 {{expected a range within u8}}
func.func private @encoding_c2() attributes {value = #quantopt.encoding<u8 in [0, 256], scale = 1.0>}

// -----

// expected-error @+1 {{zero point 300 is not valid for i8}}
func.func private @encoding_c3() attributes {value = #quantopt.encoding<i8, scale = 1.0, zero_point = 300>}

// -----

// expected-error @+1 {{expected 1 or 3 zero points}}
func.func private @encoding_c4() attributes {value = #quantopt.encoding<i8, axes = [0], scale = [1.0, 1.0, 1.0], zero_point = [0, 1]>}

// -----

// expected-error @+1 {{expected distinct axes}}
func.func private @encoding_c5_axes() attributes {value = #quantopt.encoding<i8, axes = [0, 0], scale = 1.0>}

// -----

// expected-error @+1 {{expected one scale}}
func.func private @encoding_c5_scales() attributes {value = #quantopt.encoding<i8, scale = [1.0, 2.0]>}

// -----

// expected-error @+1 {{as with 'scale = f32', for floats}}
func.func private @encoding_c6_fp8() attributes {value = #quantopt.encoding<e4m3, scale = 1.0>}

// -----

// expected-error @+1 {{and for blocks larger than 1}}
func.func private @encoding_c6_block() attributes {value = #quantopt.encoding<i8, axes = [0], block = [2], scale = [1.0, 2.0]>}

// -----

// expected-error @+1 {{a positive block size for each of the 1 axes, but got [0]}}
func.func private @encoding_c7_size() attributes {value = #quantopt.encoding<e4m3, axes = [0], block = [0], scale = f32>}

// -----

// expected-error @+1 {{a positive block size for each of the 2 axes, but got [4]}}
func.func private @encoding_c7_count() attributes {value = #quantopt.encoding<e4m3, axes = [0, 1], block = [4], scale = f32>}

// -----

// expected-error @+1 {{or one of: f32, bf16}}
func.func private @encoding_c8_type() attributes {value = #quantopt.encoding<e4m3, axes = [0], scale = f16>}

// -----

// expected-error @+1 {{with ascending axes}}
func.func private @encoding_c8_order() attributes {value = #quantopt.encoding<e4m3, axes = [1, 0], scale = f32>}

// -----

// expected-error @+1 {{a whole or symmetric range}}
func.func private @encoding_c8_symmetry() attributes {value = #quantopt.encoding<i8 in [-3, 9], axes = [0], scale = f32>}

// -----

// expected-error @+1 {{of at most 8 bits}}
func.func private @encoding_c8_width() attributes {value = #quantopt.encoding<i16 in [-9, 9], axes = [0], scale = f32>}

// -----

// expected-error @+1 {{min <= max}}
func.func private @histogram_c1() attributes {value = #quantopt.histogram<min = 1.0 : f32, max = 0.0 : f32, bins = dense<> : tensor<0x2xi64>>}

// -----

// expected-error @+1 {{tensor<Nx2xi64>}}
func.func private @histogram_c2() attributes {value = #quantopt.histogram<min = 0.0 : f32, max = 0.0 : f32, bins = dense<1> : tensor<2xi32>>}

// -----

// expected-error @+1 {{lies outside}}
func.func private @histogram_c3() attributes {value = #quantopt.histogram<min = 0.0 : f32, max = 0.5 : f32, bins = dense<[[130048, 1]]> : tensor<1x2xi64>>}

// -----

// expected-error @+1 {{no negative count}}
func.func private @histogram_c4() attributes {value = #quantopt.histogram<min = 0.0 : f32, max = 1.0 : f32, bins = dense<-1> : tensor<2xi64>>}

// -----

// expected-error @+1 {{expected a vector of f32, but got 'tensor<2xi32>'}}
func.func private @layer_plan_c1_type() attributes {value = #quantopt.layer_plan<name = "fc", bias = dense<1> : tensor<2xi32>>}

// -----

// expected-error @+1 {{a shift and a factor of one length, but got 2 and 3}}
func.func private @layer_plan_c1_length() attributes {value = #quantopt.layer_plan<name = "fc", shift = dense<1.0> : tensor<2xf32>, factor = dense<1.0> : tensor<3xf32>>}

// -----

// expected-error @+1 {{expected the codes to have an encoding}}
func.func private @layer_plan_c2_missing() attributes {value = #quantopt.layer_plan<name = "fc", codes = dense<1> : tensor<2x2xi8>>}

// -----

// expected-error @+1 {{scales along their last axis}}
func.func private @layer_plan_c2_axis() attributes {value = #quantopt.layer_plan<name = "fc", weights = <i8, axes = [0], scale = [1.0, 2.0]>, codes = dense<1> : tensor<2x2xi8>>}

// -----

// expected-error @+1 {{expected 3 scales for axes [1], but got 2}}
func.func private @layer_plan_c2_count() attributes {value = #quantopt.layer_plan<name = "fc", weights = <i8, axes = [1], scale = [1.0, 2.0]>, codes = dense<1> : tensor<2x3xi8>>}

// -----

// expected-error @+1 {{expected outputs that are strings}}
func.func private @measurement_c1() attributes {value = #quantopt.measurement<sqnr = 1.0, min_sqnr = 1.0, samples = 1, outputs = [0]>}

// -----

// expected-error @+1 {{expected plans for layers}}
func.func private @plan_c1_kind() attributes {value = #quantopt.plan<layers = ["fc"]>}

// -----

// expected-error @+1 {{with distinct names}}
func.func private @plan_c1_names() attributes {value = #quantopt.plan<layers = [#quantopt.layer_plan<name = "fc">, #quantopt.layer_plan<name = "fc">]>}

// -----

// expected-error @+1 {{expected an encoding with listed scales for "x"}}
func.func private @plan_c2() attributes {value = #quantopt.plan<layers = [], tensors = {x = #quantopt.encoding<e4m3, scale = f32>}>}

// -----

// expected-error @+1 {{expected operands of 8, 16, 32 or 64 bits}}
func.func private @kernel_c1_operands() attributes {value = #quantopt.kernel<panels, operand_bits = 4>}

// -----

// expected-error @+1 {{at most 8 dense bits}}
func.func private @kernel_c1_dense() attributes {value = #quantopt.kernel<panels, operand_bits = 8, dense_bits = 9>}

// -----

// expected-error @+1 {{expected run_steps of at most 2}}
func.func private @kernel_c2_steps() attributes {value = #quantopt.kernel<panels, operand_bits = 8, run_steps = 3>}

// -----

// expected-error @+1 {{only for panels of bytes}}
func.func private @kernel_c2_words() attributes {value = #quantopt.kernel<panels, operand_bits = 16, run_steps = 1>}

// -----

// expected-error @+1 {{expected only panels or groups of bytes to be paired}}
func.func private @kernel_c2_paired() attributes {value = #quantopt.kernel<panels, operand_bits = 16, paired = true>}

// -----

func.func @kernel_c3_not_packed(%x: tensor<2x2xf32>) {
  // expected-error @+1 {{on a packed layer that can take it}}
  %0 = quantopt.matmul "l" %x, %x {quantopt.kernel = #quantopt.kernel<panels, operand_bits = 32>}
      : tensor<2x2xf32>, tensor<2x2xf32> -> tensor<2x2xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  return
}

// -----

func.func @kernel_c3_depthwise(%x: tensor<2x2xf32>, %w: tensor<1x1x2x2x1xf32>, %b: tensor<2xf32>) {
  // expected-error @+1 {{on a packed layer that can take it}}
  %0 = quantopt.matmul "l" %x, packed %w bias(%b : tensor<2xf32>) {quantopt.kernel = #quantopt.kernel<depthwise, operand_bits = 32>}
      : tensor<2x2xf32>, tensor<1x1x2x2x1xf32> -> tensor<2x2xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  return
}

// -----

func.func @kernel_c3_winograd(%x: tensor<1x4x2xf32>, %w: tensor<1x1x3x2x2x1xf32>, %b: tensor<2xf32>) {
  // expected-error @+1 {{on a packed layer that can take it}}
  %0 = quantopt.conv "l" %x, packed %w bias(%b : tensor<2xf32>) {strides = array<i64: 1>, dilations = array<i64: 1>,
      pad_low = array<i64: 0>, pad_high = array<i64: 0>, quantopt.kernel = #quantopt.kernel<winograd, operand_bits = 32>}
      : tensor<1x4x2xf32>, tensor<1x1x3x2x2x1xf32> -> tensor<1x2x2xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  return
}

// -----

// expected-error @+1 {{unknown attribute 'grid'}}
func.func private @unknown_mnemonic() attributes {value = #quantopt.grid<1>}

// -----

func.func @calibrate_c1(%x: tensor<4xf32>) {
  // expected-error @+1 {{distinct, static axes}}
  %0 = quantopt.calibrate "x" %x {channel_axes = array<i64: 1>} : tensor<4xf32>
  return
}

// -----

func.func @quantize_c1(%x: tensor<4xf32>) {
  // expected-error @+1 {{expected the shape of}}
  %0 = quantopt.quantize half_even %x <u8, scale = 1.0> : tensor<4xf32> to tensor<5xi8>
  return
}

// -----

func.func @quantize_c2(%x: tensor<4xf32>) {
  // expected-error @+1 {{expected u8 codes to be stored as}}
  %0 = quantopt.quantize half_even %x <u8, scale = 1.0> : tensor<4xf32> to tensor<4xi16>
  return
}

// -----

func.func @quantize_c3_axis(%x: tensor<4xf32>) {
  // expected-error @+1 {{axis 1 is not a static axis}}
  %0 = quantopt.quantize half_even %x <u8, axes = [1], scale = 1.0> : tensor<4xf32> to tensor<4xi8>
  return
}

// -----

func.func @quantize_c3_count(%x: tensor<4xf32>) {
  // expected-error @+1 {{expected 4 scales for axes [0], but got 2}}
  %0 = quantopt.quantize half_even %x <u8, axes = [0], scale = [1.0, 2.0]> : tensor<4xf32> to tensor<4xi8>
  return
}

// -----

func.func @quantize_c3_listed(%x: tensor<4xf32>) {
  // expected-error @+1 {{expected an encoding that lists its scales}}
  %0 = quantopt.quantize half_even %x <i8 in [-127, 127], axes = [0], scale = f32> : tensor<4xf32> to tensor<4xi8>
  return
}

// -----

func.func @quantize_c4(%x: tensor<4xf32>) {
  // expected-error @+1 {{at most 16 bits}}
  %0 = quantopt.quantize half_even %x <i32, scale = 1.0> : tensor<4xf32> to tensor<4xi32>
  return
}

// -----

func.func @requantize_c5(%x: tensor<2x2xi8>) {
  // expected-error @+1 {{expected matching axes}}
  %0 = quantopt.requantize half_even %x <i8, axes = [0], scale = [1.0, 2.0]> to <i8, axes = [1], scale = [1.0, 2.0]>
      : tensor<2x2xi8> to tensor<2x2xi8>
  return
}

// -----

func.func @requantize_c6(%x: i8) {
  // expected-error @+1 {{ratio is a finite f32}}
  %0 = quantopt.requantize half_even %x <i8, scale = 1.0e30> to <i8, scale = 1.0e-30> : i8 to i8
  return
}

// -----

func.func @encode_c1(%x: tensor<4xf32>) {
  // expected-error @+1 {{all of {floats, codes} have same shape}}
  %0:2 = quantopt.encode %x <e4m3, axes = [0], block = [4], scale = f32> : tensor<4xf32> to tensor<3xi8>, tensor<1xf32>
  return
}

// -----

func.func @encode_c2_listed(%x: tensor<4xf32>) {
  // expected-error @+1 {{expected an encoding with 'scale = f32'}}
  %0:2 = quantopt.encode %x <i8, scale = 1.0> : tensor<4xf32> to tensor<4xi8>, tensor<1xf32>
  return
}

// -----

func.func @encode_c2_dynamic(%x: tensor<4x?xf32>) {
  // expected-error @+1 {{that leave out only static ones, but got [0]}}
  %0:2 = quantopt.encode %x <e4m3, axes = [0], block = [4], scale = f32> : tensor<4x?xf32> to tensor<4x?xi8>, tensor<1x1xf32>
  return
}

// -----

func.func @encode_c2_size(%x: tensor<4xf32>) {
  // expected-error @+1 {{at most 2^40 elements in a block}}
  %0:2 = quantopt.encode %x <e4m3, axes = [0], block = [2000000000000], scale = f32>
      : tensor<4xf32> to tensor<4xi8>, tensor<1xf32>
  return
}

// -----

func.func @encode_c3(%x: tensor<4xf32>) {
  // expected-error @+1 {{expected a matrix for column_major scales}}
  %0:2 = quantopt.encode %x <e4m3, axes = [0], block = [4], scale = f32> column_major : tensor<4xf32> to tensor<4xi8>, tensor<1xf32>
  return
}

// -----

func.func @encode_c4(%codes: tensor<5xi8>, %scales: tensor<1xf32>) {
  // expected-error @+1 {{expected scales of type 'tensor<2xf32>', but got 'tensor<1xf32>'}}
  %0 = quantopt.decode %codes, %scales <e4m3, axes = [0], block = [4], scale = f32> : tensor<5xi8>, tensor<1xf32> to tensor<5xf32>
  return
}

// -----

func.func @matmul_c1_rank(%x: tensor<2x2xf32>, %w: tensor<2xf32>) {
  // expected-error @+1 {{expected an input [B..., M..., K]}}
  %0 = quantopt.matmul "l" %x, %w
      : tensor<2x2xf32>, tensor<2xf32> -> tensor<2x2xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  return
}

// -----

func.func @matmul_c1_result(%x: tensor<2x2xf32>, %w: tensor<2x2xf32>) {
  // expected-error @+1 {{expected a result of shape [2, 2], but got [3, 2]}}
  %0 = quantopt.matmul "l" %x, %w
      : tensor<2x2xf32>, tensor<2x2xf32> -> tensor<3x2xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  return
}

// -----

func.func @matmul_c1_weights(%x: tensor<2x2xf32>, %w: tensor<3x2xf32>) {
  // expected-error @+1 {{expected weights of shape [2, 2], but got [3, 2]}}
  %0 = quantopt.matmul "l" %x, %w
      : tensor<2x2xf32>, tensor<3x2xf32> -> tensor<2x2xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  return
}

// -----

func.func @matmul_c1_bias(%x: tensor<2x2xf32>, %w: tensor<2x2xf32>, %b: tensor<3xf32>) {
  // expected-error @+1 {{expected a bias of shape [2]}}
  %0 = quantopt.matmul "l" %x, %w bias(%b : tensor<3xf32>)
      : tensor<2x2xf32>, tensor<2x2xf32> -> tensor<2x2xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  return
}

// -----

func.func @matmul_c1_panels(%x: tensor<2x2xf32>, %w: tensor<1x1x2x?x1xf32>, %b: tensor<3xf32>) {
  // expected-error @+1 {{static width and depth}}
  %0 = quantopt.matmul "l" %x, packed %w bias(%b : tensor<3xf32>)
      : tensor<2x2xf32>, tensor<1x1x2x?x1xf32> -> tensor<2x2xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  return
}

// -----

func.func @matmul_c2(%x: tensor<2x2xf32>, %w: tensor<2x2xi8>) {
  // expected-error @+1 {{expected f32 throughout}}
  %0 = quantopt.matmul "l" %x, %w
      : tensor<2x2xf32>, tensor<2x2xi8> -> tensor<2x2xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  return
}

// -----

func.func @matmul_c3_input(%x: tensor<2x2xi8>, %w: tensor<2x2xi8>) {
  // expected-error @+1 {{expected per-tensor input_params}}
  %0 = quantopt.matmul "l" %x, %w
      : tensor<2x2xi8>, tensor<2x2xi8> -> tensor<2x2xi32> {
  ^bb0(%sum: i32):
    quantopt.yield %sum : i32
  }
  return
}

// -----

func.func @matmul_c3_weights(%x: tensor<2x2xi8>, %w: tensor<2x2xi8>) {
  // expected-error @+1 {{expected weight_params exactly}}
  %0 = quantopt.matmul "l" %x, %w {input_params = #quantopt.encoding<i8, scale = 1.0>}
      : tensor<2x2xi8>, tensor<2x2xi8> -> tensor<2x2xi32> {
  ^bb0(%sum: i32):
    quantopt.yield %sum : i32
  }
  return
}

// -----

func.func @matmul_c3_axis(%x: tensor<2x2xi8>, %w: tensor<2x2xi8>) {
  // expected-error @+1 {{along the last axis}}
  %0 = quantopt.matmul "l" %x, %w {input_params = #quantopt.encoding<i8, scale = 1.0>,
      weight_params = #quantopt.encoding<i8, axes = [0], scale = [1.0, 2.0]>}
      : tensor<2x2xi8>, tensor<2x2xi8> -> tensor<2x2xi32> {
  ^bb0(%sum: i32):
    quantopt.yield %sum : i32
  }
  return
}

// -----

func.func @matmul_c3_packed(%x: tensor<2x2xf32>, %w: tensor<1x1x2x2x1xf32>) {
  // expected-error @+1 {{no weight_params for packed}}
  %0 = quantopt.matmul "l" %x, packed %w {weight_params = #quantopt.encoding<i8, scale = 1.0>}
      : tensor<2x2xf32>, tensor<1x1x2x2x1xf32> -> tensor<2x2xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  return
}

// -----

func.func @matmul_c4(%x: tensor<2x2xf32>, %w: tensor<1x1x2x2x1xf32>) {
  // expected-error @+1 {{expected a bias of type}}
  %0 = quantopt.matmul "l" %x, packed %w
      : tensor<2x2xf32>, tensor<1x1x2x2x1xf32> -> tensor<2x2xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  return
}

// -----

func.func @matmul_c5_count(%x: tensor<2x2xf32>, %w: tensor<2x2xf32>) {
  // expected-error @+1 {{expected 1 extra_maps}}
  %0 = quantopt.matmul "l" %x, %w extras(%x : tensor<2x2xf32>)
      : tensor<2x2xf32>, tensor<2x2xf32> -> tensor<2x2xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  return
}

// -----

func.func @matmul_c5_map(%x: tensor<2x2xf32>, %w: tensor<2x2xf32>) {
  // expected-error @+1 {{expected a projection}}
  %0 = quantopt.matmul "l" %x, %w extras(%x : tensor<2x2xf32>) {extra_maps = [affine_map<(i, j) -> (i + j, j)>]}
      : tensor<2x2xf32>, tensor<2x2xf32> -> tensor<2x2xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  return
}

// -----

func.func @matmul_c5_shape(%x: tensor<2x2xf32>, %w: tensor<2x2xf32>) {
  // expected-error @+1 {{expected an extra of shape [1, 2]}}
  %0 = quantopt.matmul "l" %x, %w extras(%x : tensor<2x2xf32>) {extra_maps = [affine_map<(i, j) -> (0, j)>]}
      : tensor<2x2xf32>, tensor<2x2xf32> -> tensor<2x2xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  return
}

// -----

func.func @matmul_c6_arguments(%x: tensor<2x2xf32>, %w: tensor<2x2xf32>) {
  // expected-error @+1 {{an epilogue argument for the sum and for each extra}}
  %0 = quantopt.matmul "l" %x, %w extras(%x : tensor<2x2xf32>) {extra_maps = [affine_map<(i, j) -> (i, j)>]}
      : tensor<2x2xf32>, tensor<2x2xf32> -> tensor<2x2xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  return
}

// -----

func.func @matmul_c6_yield(%x: tensor<2x2xf32>, %w: tensor<2x2xf32>) {
  // expected-error @+1 {{expected the epilogue to yield}}
  %0 = quantopt.matmul "l" %x, %w
      : tensor<2x2xf32>, tensor<2x2xf32> -> tensor<2x2xi8> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  return
}

// -----

func.func @matmul_c6_ops(%x: tensor<2x2xf32>, %w: tensor<2x2xf32>) {
  // expected-error @+1 {{expected pure scalar ops}}
  %0 = quantopt.matmul "l" %x, %w
      : tensor<2x2xf32>, tensor<2x2xf32> -> tensor<2x2xf32> {
  ^bb0(%sum: f32):
    %1 = arith.negf %x : tensor<2x2xf32>
    quantopt.yield %sum : f32
  }
  return
}

// -----

func.func @matmul_c10_listed(%x: tensor<2x2xi8>, %s: tensor<2x1xf32>) {
  // expected-error @+1 {{with i8 that has a scale for each row}}
  %0 = quantopt.matmul "l" %x, %x scales(%s : tensor<2x1xf32>) {
      input_params = #quantopt.encoding<i8, scale = 1.0>,
      weight_params = #quantopt.encoding<i8, scale = 1.0>}
      : tensor<2x2xi8>, tensor<2x2xi8> -> tensor<2x2xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  return
}

// -----

func.func @matmul_c10_sum(%x: tensor<2x2xi8>, %s: tensor<2x1xf32>) {
  // expected-error @+1 {{expected scales to go with an f32 sum}}
  %0 = quantopt.matmul "l" %x, %x scales(%s : tensor<2x1xf32>) {
      input_params = #quantopt.encoding<i8 in [-127, 127], axes = [0], scale = f32>,
      weight_params = #quantopt.encoding<i8, scale = 1.0>}
      : tensor<2x2xi8>, tensor<2x2xi8> -> tensor<2x2xi32> {
  ^bb0(%sum: i32):
    quantopt.yield %sum : i32
  }
  return
}

// -----

func.func @matmul_c10_rows(%x: tensor<2x2xi8>, %s: tensor<3x1xf32>) {
  // expected-error @+1 {{expected scales of shape [2, 1], but got [3, 1]}}
  %0 = quantopt.matmul "l" %x, %x scales(%s : tensor<3x1xf32>) {
      input_params = #quantopt.encoding<i8 in [-127, 127], axes = [0], scale = f32>,
      weight_params = #quantopt.encoding<i8, scale = 1.0>}
      : tensor<2x2xi8>, tensor<2x2xi8> -> tensor<2x2xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  return
}

// -----

func.func @matmul_c10_blocks(%x: tensor<2x2xi8>, %s: tensor<2x1xf32>) {
  // expected-error @+1 {{e4m3 in blocks of 1x128 and 128x128}}
  %0 = quantopt.matmul "l" %x, %x scales(%s, %s : tensor<2x1xf32>, tensor<2x1xf32>) {
      input_params = #quantopt.encoding<e4m3, axes = [0, 1], block = [1, 128], scale = f32>,
      weight_params = #quantopt.encoding<e4m3, axes = [0, 1], block = [64, 128], scale = f32>}
      : tensor<2x2xi8>, tensor<2x2xi8> -> tensor<2x2xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  return
}

// -----

func.func @matmul_c10_shape(%x: tensor<2x2xi8>, %s: tensor<2x1xf32>) {
  // expected-error @+1 {{expected scales of shape [1, 1], but got [2, 1]}}
  %0 = quantopt.matmul "l" %x, %x scales(%s, %s : tensor<2x1xf32>, tensor<2x1xf32>) {
      input_params = #quantopt.encoding<e4m3, axes = [0, 1], block = [1, 128], scale = f32>,
      weight_params = #quantopt.encoding<e4m3, axes = [0, 1], block = [128, 128], scale = f32>}
      : tensor<2x2xi8>, tensor<2x2xi8> -> tensor<2x2xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  return
}

// -----

func.func @conv_c1(%x: tensor<1x4x2xf32>, %w: tensor<3x2x2xf32>) {
  // expected-error @+1 {{expected an input [N, S..., C]}}
  %0 = quantopt.conv "l" %x, %w {strides = array<i64: 1>, dilations = array<i64: 1>,
      pad_low = array<i64: 0>, pad_high = array<i64: 0>, groups = 1}
      : tensor<1x4x2xf32>, tensor<3x2x2xf32> -> tensor<2x2xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  return
}

// -----

func.func @conv_c7(%x: tensor<1x4x2xf32>, %w: tensor<3x2x2xf32>) {
  // expected-error @+1 {{positive strides}}
  %0 = quantopt.conv "l" %x, %w {strides = array<i64: 0>, dilations = array<i64: 1>,
      pad_low = array<i64: 0>, pad_high = array<i64: 0>, groups = 1}
      : tensor<1x4x2xf32>, tensor<3x2x2xf32> -> tensor<1x2x2xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  return
}

// -----

func.func @conv_c8(%x: tensor<1x4x2xf32>, %w: tensor<3x2x2xf32>) {
  // expected-error @+1 {{multiple of 3 groups}}
  %0 = quantopt.conv "l" %x, %w {strides = array<i64: 1>, dilations = array<i64: 1>,
      pad_low = array<i64: 0>, pad_high = array<i64: 0>, groups = 3}
      : tensor<1x4x2xf32>, tensor<3x2x2xf32> -> tensor<1x2x2xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  return
}

// -----

func.func @conv_c9(%x: tensor<1x4x2xf32>, %w: tensor<3x2x2xf32>) {
  // expected-error @+1 {{at most 2 outputs along axis 1}}
  %0 = quantopt.conv "l" %x, %w {strides = array<i64: 1>, dilations = array<i64: 1>,
      pad_low = array<i64: 0>, pad_high = array<i64: 0>, groups = 1}
      : tensor<1x4x2xf32>, tensor<3x2x2xf32> -> tensor<1x3x2xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  return
}

// -----

func.func @pack_c1(%w: tensor<3x2xf32>) {
  // expected-error @+1 {{panels that tile the weights}}
  %0:2 = quantopt.pack %w : tensor<3x2xf32> -> tensor<1x1x1x2x2xf32>, tensor<2xf32>
  return
}

// -----

func.func @pack_c2(%w: tensor<2x2xf32>) {
  // expected-error @+1 {{f32 or integers throughout}}
  %0:2 = quantopt.pack %w : tensor<2x2xf32> -> tensor<1x1x1x2x2xi8>, tensor<2xf32>
  return
}

// -----

func.func @pack_c3(%w: tensor<2x2xi8>) {
  // expected-error @+1 {{along the last axis}}
  %0:2 = quantopt.pack %w {weight_params = #quantopt.encoding<i8, axes = [0], scale = [1.0, 2.0]>}
      : tensor<2x2xi8> -> tensor<1x1x1x2x2xi8>, tensor<2xi32>
  return
}

// -----

func.func @pack_c4(%w: tensor<2x2xi8>) {
  // expected-error @+1 {{cannot hold every code}}
  %0:2 = quantopt.pack %w {weight_params = #quantopt.encoding<u8, scale = 1.0>}
      : tensor<2x2xi8> -> tensor<1x1x1x2x2xi8>, tensor<2xi32>
  return
}

// -----

func.func @calibrate_c2(%x: tensor<4xf32>) {
  // expected-error @+1 {{a name that is UTF-8 text}}
  %0 = quantopt.calibrate "\FF" %x : tensor<4xf32>
  return
}

// -----

func.func @quantize_c4_rounding(%x: f32) {
  // expected-error @+1 {{expected half_even or half_away for floats}}
  %0 = quantopt.quantize fixed_point %x <u8, scale = 1.0> : f32 to i8
  return
}

// -----

func.func @matmul_c6_empty_yield(%x: tensor<2x2xf32>) {
  // expected-error @+1 {{expected the epilogue to yield}}
  %0 = quantopt.matmul "m" %x, %x
      : tensor<2x2xf32>, tensor<2x2xf32> -> tensor<2x2xf32> {
  ^bb0(%sum: f32):
    "quantopt.yield"() : () -> ()
  }
  return
}

// -----

func.func @matmul_c4_type(%x: tensor<2x2xf32>, %b: tensor<2xi32>) {
  // expected-error @+1 {{expected a bias of type}}
  %0 = quantopt.matmul "m" %x, %x bias(%b : tensor<2xi32>)
      : tensor<2x2xf32>, tensor<2x2xf32> -> tensor<2x2xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  return
}

// -----

func.func @conv_c8_dynamic(%x: tensor<1x4x2xf32>, %w: tensor<?x2x2xf32>) {
  // expected-error @+1 {{expected static weights}}
  %0 = quantopt.conv "c" %x, %w {strides = array<i64: 1>, dilations = array<i64: 1>,
      pad_low = array<i64: 0>, pad_high = array<i64: 0>}
      : tensor<1x4x2xf32>, tensor<?x2x2xf32> -> tensor<1x?x2xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  return
}

// -----

func.func @conv_c9_no_window(%x: tensor<1x4x2xf32>, %w: tensor<9x2x2xf32>) {
  // expected-error @+1 {{expected the window to fit along axis 1}}
  %0 = quantopt.conv "c" %x, %w {strides = array<i64: 1>, dilations = array<i64: 1>,
      pad_low = array<i64: 0>, pad_high = array<i64: 0>}
      : tensor<1x4x2xf32>, tensor<9x2x2xf32> -> tensor<1x?x2xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  return
}

// -----

// expected-error @+1 {{on a port, but got "quantopt.nmae"}}
func.func private @misspelt(f32 {quantopt.nmae = "x"})

// -----

// expected-error @+1 {{on a port, but got "quantopt.params" = 3}}
func.func private @no_params() -> (i8 {quantopt.params = 3})

// -----

// expected-error @+1 {{on a port, but got "quantopt.params" = #quantopt.encoding<e4m3}}
func.func private @port_with_a_tensor_of_scales(i8 {quantopt.params = #quantopt.encoding<e4m3, scale = f32>})

// -----

// expected-error @+1 {{expected 'quantopt.format' to be a #quantopt.format on a module}}
func.func private @format_on_a_function() attributes {quantopt.format = #quantopt.format<2>}

// -----

// expected-error @+1 {{expected 'quantopt.name' to be a string}}
func.func private @name_as_a_number() attributes {quantopt.name = 3}

// -----

// expected-error @+1 {{expected 'quantopt.samples' to be an array of arrays of tensors on a module}}
module @flat_samples attributes {quantopt.samples = [dense<1.0> : tensor<1xf32>]} {}

// -----

// expected-error @+1 {{expected 'quantopt.plan' to be a #quantopt.plan on a function}}
module @plan_on_a_module attributes {quantopt.plan = #quantopt.plan<layers = []>} {}

// -----

// expected-error @+1 {{expected 'quantopt.target' to be a #quantopt.target on a module}}
module @target_as_a_string attributes {quantopt.target = "avx2"} {}

// -----

// expected-error @+1 {{expected 'quantopt.sizes_only' to be a unit on a function}}
func.func private @sizes_only_as_a_boolean() attributes {quantopt.sizes_only = true}

// -----

// expected-error @+1 {{expected 'quantopt.cache_type' to be auto, f16 or int8 on a global}}
ml_program.global private mutable @keys : tensor<?x4xf32> {quantopt.cache_type = "int4"}

// -----

func.func @status_out_of_range(%ok: i1) {
  // expected-error @+1 {{expected 'quantopt.status' to be a status on an assertion}}
  cf.assert %ok, "failed" {quantopt.status = 99 : i32}
  return
}

// -----

// expected-error @+1 {{unknown attribute 'quantopt.paln'}}
func.func private @unknown_name() attributes {quantopt.paln}

// -----

// expected-error @+1 {{scales of 8 bits to go with floats}}
func.func private @encoding_c9() attributes {value = #quantopt.encoding<i4, axes = [0], scale = e8m0_floor>}

// -----

// expected-error @+1 {{with the scales and the zero points of its encoding}}
func.func private @layer_plan_c2_groups() attributes {value = #quantopt.layer_plan<name = "fc", weights = <i4, axes = [0, 1], block = [32, 1], scale = bf16>, codes = dense<1> : tensor<16x2xi8>, scales = dense<1.0> : tensor<1x2xf32>>}

// -----

// expected-error @+1 {{cannot rotate blocks of 3}}
func.func private @layer_plan_c3() attributes {value = #quantopt.layer_plan<name = "fc", rotation = 3>}

// -----

// expected-error @+1 {{tables in groups along axis 0}}
func.func private @plan_c2_tables() attributes {value = #quantopt.plan<layers = [], tables = <i8, scale = 1.0>>}

// -----

func.func @encode_c5(%x: tensor<2x4xf32>) {
  // expected-error @+1 {{expected row-major zero points}}
  %0:2 = quantopt.encode %x <u4, axes = [0], scale = f32> : tensor<2x4xf32> to tensor<2x4xi8>, tensor<2x1xf32>
  return
}

// -----

func.func @unpack_c1_shape(%x: tensor<25x8xi8>) {
  // expected-error @+1 {{expected bytes of type 'tensor<32x8xi8>'}}
  %0 = quantopt.unpack %x <i4, axes = [0, 1], block = [32, 1], scale = bf16> : tensor<25x8xi8> to tensor<50x8xi8>
  return
}

// -----

func.func @unpack_c1_width(%x: tensor<64x8xi8>) {
  // expected-error @+1 {{of at most 8 bits}}
  %0 = quantopt.unpack %x <i16, scale = 1.0> : tensor<64x8xi8> to tensor<32x8xi8>
  return
}

// -----

func.func @rows_c1(%x: tensor<2x48xf32>) {
  // expected-error @+1 {{a body that takes the inputs and yields the results}}
  %0 = quantopt.rows "" %x : (tensor<2x48xf32>) -> tensor<2x8xf32> {
  ^bb0(%own: tensor<2x48xf32>):
    quantopt.yield %own : tensor<2x48xf32>
  }
  return
}

// -----

func.func @panels_off_a_global() {
  // expected-error @+1 {{a shaped type on a global}}
  %0 = arith.constant {quantopt.panels = tensor<4xi8>} 0 : i8
  return
}

// -----

func.func @rotate_c1(%x: tensor<2x48xf32>) {
  // expected-error @+1 {{that divides the last axis}}
  %0 = quantopt.rotate %x block 32 : tensor<2x48xf32>
  return
}

// -----

func.func @matmul_c11_weights(%x: tensor<1x64xi8>, %w: tensor<32x8xi8>, %a: tensor<1x1xf32>, %b: tensor<2x8xi16>) {
  // expected-error @+1 {{a static matrix of weights in groups}}
  %0 = quantopt.matmul "fc" %x, %w scales(%a, %b : tensor<1x1xf32>, tensor<2x8xi16>) {
      input_params = #quantopt.encoding<i8 in [-127, 127], axes = [0], scale = f32>,
      weight_params = #quantopt.encoding<i4, axes = [0, 1], block = [32, 2], scale = bf16>}
      : tensor<1x64xi8>, tensor<32x8xi8> -> tensor<1x8xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  return
}

// -----

func.func @matmul_c11_input(%x: tensor<1x64xi8>, %w: tensor<32x8xi8>, %a: tensor<1x1xf32>, %b: tensor<2x8xi16>) {
  // expected-error @+1 {{a scale for each row or for each group}}
  %0 = quantopt.matmul "fc" %x, %w scales(%a, %b : tensor<1x1xf32>, tensor<2x8xi16>) {
      input_params = #quantopt.encoding<i8 in [-127, 127], axes = [0, 1], block = [1, 16], scale = f32>,
      weight_params = #quantopt.encoding<i4, axes = [0, 1], block = [32, 1], scale = bf16>}
      : tensor<1x64xi8>, tensor<32x8xi8> -> tensor<1x8xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  return
}

// -----

func.func @matmul_c11_scales(%x: tensor<1x64xi8>, %w: tensor<32x8xi8>, %a: tensor<1x1xf32>, %b: tensor<2x8xf32>) {
  // expected-error @+1 {{expected scales of the types}}
  %0 = quantopt.matmul "fc" %x, %w scales(%a, %b : tensor<1x1xf32>, tensor<2x8xf32>) {
      input_params = #quantopt.encoding<i8 in [-127, 127], axes = [0], scale = f32>,
      weight_params = #quantopt.encoding<i4, axes = [0, 1], block = [32, 1], scale = bf16>}
      : tensor<1x64xi8>, tensor<32x8xi8> -> tensor<1x8xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  return
}

// -----

func.func @matmul_c11_packing(%x: tensor<1x64xi8>, %w: tensor<64x8xi8>, %a: tensor<1x1xf32>, %b: tensor<2x8xi16>) {
  // expected-error @+1 {{expected weights of shape}}
  %0 = quantopt.matmul "fc" %x, %w scales(%a, %b : tensor<1x1xf32>, tensor<2x8xi16>) {
      input_params = #quantopt.encoding<i8 in [-127, 127], axes = [0], scale = f32>,
      weight_params = #quantopt.encoding<i4, axes = [0, 1], block = [32, 1], scale = bf16>}
      : tensor<1x64xi8>, tensor<64x8xi8> -> tensor<1x8xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  }
  return
}

// -----

func.func @attention_c1(%x: tensor<8x4xf32>, %n: index) {
  // expected-error @+1 {{2 sizes, and for each tensor a map from 3 loops}}
  %0 = quantopt.attention "self" %x, %x, %x sizes(%n) {depth = 4, maps = [
      affine_map<(m, n, c) -> (m, c)>, affine_map<(m, n, c) -> (n, c)>, affine_map<(m, n, c) -> (n, c)>]}
      : (tensor<8x4xf32>, tensor<8x4xf32>, tensor<8x4xf32>, index) -> tensor<8x4xf32> {
  ^bb0(%sum: f32, %query: index, %key: index):
    quantopt.yield %sum : f32
  } {}
  return
}

// -----

func.func @attention_c2(%x: tensor<8x4xf32>, %n: index) {
  // expected-error @+1 {{expected scalar regions from}}
  %0 = quantopt.attention "self" %x, %x, %x sizes(%n, %n) {depth = 4, maps = [
      affine_map<(m, n, c) -> (m, c)>, affine_map<(m, n, c) -> (n, c)>, affine_map<(m, n, c) -> (n, c)>]}
      : (tensor<8x4xf32>, tensor<8x4xf32>, tensor<8x4xf32>, index, index) -> tensor<8x4xf32> {
  ^bb0(%sum: f32):
    quantopt.yield %sum : f32
  } {}
  return
}

// -----

func.func @attention_c3(%x: tensor<8x4xf32>, %n: index) {
  // expected-error @+1 {{each product to be of floats, or of bytes}}
  %0 = quantopt.attention "self" %x, %x, %x sizes(%n, %n) {depth = 4, key_params = #quantopt.encoding<u8, scale = 0.5>, maps = [
      affine_map<(m, n, c) -> (m, c)>, affine_map<(m, n, c) -> (n, c)>, affine_map<(m, n, c) -> (n, c)>]}
      : (tensor<8x4xf32>, tensor<8x4xf32>, tensor<8x4xf32>, index, index) -> tensor<8x4xf32> {
  ^bb0(%sum: f32, %query: index, %key: index):
    quantopt.yield %sum : f32
  } {}
  return
}

// -----

func.func @attention_c4(%x: tensor<8x4xf32>, %n: index) {
  // expected-error @+1 {{'narrow' only for plain products of floats}}
  %0 = quantopt.attention "self" %x, %x, %x sizes(%n, %n) {depth = 4, narrow, maps = [
      affine_map<(m, n, c) -> (m, c)>, affine_map<(m, n, c) -> (n, c)>, affine_map<(m, n, c) -> (n, c)>]}
      : (tensor<8x4xf32>, tensor<8x4xf32>, tensor<8x4xf32>, index, index) -> tensor<8x4xf32> {
  ^bb0(%sum: f32, %query: index, %key: index):
    quantopt.yield %sum : f32
  } {
  ^bb0(%probability: f32):
    quantopt.yield %probability : f32
  }
  return
}

// -----

func.func @append_c1(%x: tensor<1x3xf32>) {
  // expected-error @+1 {{one dynamic axis that is otherwise like}}
  %0 = quantopt.append %x to @keys capacity 8 : tensor<1x3xf32> to tensor<?x4xf32>
  return
}

// -----

ml_program.global private mutable @keys : tensor<?x4xf16>
func.func @append_c2(%x: tensor<1x4xf32>) {
  // expected-error @+1 {{to be a mutable global of 'tensor<?x4xf32>'}}
  %0 = quantopt.append %x to @keys capacity 8 : tensor<1x4xf32> to tensor<?x4xf32>
  return
}

// -----

func.func @fit_c1(%x: tensor<2x8xf32>) {
  // expected-error @+1 {{have same shape}}
  %0:2 = quantopt.fit %x <u8, scale = 0.5> axes [0] least_fill 0.5 : tensor<2x8xf32> to tensor<2x4xi8>, tensor<2xf32>
  return
}

// -----

func.func @fit_c2(%x: tensor<2x8xf32>) {
  // expected-error @+1 {{expected one scale}}
  %0:2 = quantopt.fit %x <u8, axes = [0], scale = [0.5, 1.0]> axes [0] least_fill 0.5 : tensor<2x8xf32> to tensor<2x8xi8>, tensor<2xf32>
  return
}

// -----

func.func @fit_c3_axes(%x: tensor<2x8xf32>) {
  // expected-error @+1 {{expected distinct axes}}
  %0:2 = quantopt.fit %x <u8, scale = 0.5> axes [2] least_fill 0.5 : tensor<2x8xf32> to tensor<2x8xi8>, tensor<2xf32>
  return
}

// -----

func.func @fit_c3_scales(%x: tensor<2x8xf32>) {
  // expected-error @+1 {{expected scales of 'tensor<8xf32>'}}
  %0:2 = quantopt.fit %x <u8, scale = 0.5> axes [1] least_fill 0.5 : tensor<2x8xf32> to tensor<2x8xi8>, tensor<2xf32>
  return
}

// -----

func.func @guess_scales_c1(%x: tensor<2x8xf32>) {
  // expected-error @+1 {{expected a size}}
  %0 = quantopt.guess_scales 0.5 : tensor<?xf32>
  return
}

// -----

// expected-error @+1 {{least_fill that is an f32 from 0 to 1}}
func.func private @layer_plan_c4() attributes {value = #quantopt.layer_plan<name = "fc", least_fill = 2.0 : f32>}

// -----

// expected-error @+1 {{to "i16" or "u16", but got "i32"}}
func.func private @profile_c1() attributes {value = #quantopt.profile<operators = conv, weights = ["i32"]>}

// -----

// expected-error @+1 {{wide_input of more than 8 bits that is among the activations}}
func.func private @profile_c1_wide() attributes {value = #quantopt.profile<operators = conv, features = float_results, activations = ["i8"], wide_input = "i16">}

// -----

// expected-error @+1 {{no zero points, but got "u8"}}
func.func private @profile_c2() attributes {value = #quantopt.profile<operators = conv, activations = ["u8"], zero_points = false>}

// -----

// expected-error @+1 {{16 to 64 bits, but got 8}}
func.func private @profile_c3() attributes {value = #quantopt.profile<operators = conv, accumulator = 8>}

// -----

// expected-error @+1 {{expected no conv in shared_scales}}
func.func private @profile_c4() attributes {value = #quantopt.profile<operators = conv, shared_scales = conv|add>}

// -----

// expected-error @+1 {{expected no add in the operators with float_results}}
func.func private @profile_c5() attributes {value = #quantopt.profile<operators = conv|add, features = float_results>}

// -----

// expected-error @+1 {{expected no row_scales without float_results}}
func.func private @profile_c5_scales() attributes {value = #quantopt.profile<operators = conv, features = row_scales>}

// -----

// expected-error @+1 {{expected no fixed_ranges without zero_points}}
func.func private @profile_c6() attributes {value = #quantopt.profile<operators = conv, features = fixed_ranges, zero_points = false>}

// -----

// expected-error @+1 {{expected four positive costs}}
func.func private @profile_c7() attributes {value = #quantopt.profile<operators = conv, conv_costs = [1.0, 2.0]>}
