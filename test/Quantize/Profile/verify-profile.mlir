// RUN: quant-opt %s --quantopt-verify-profile --split-input-file --verify-diagnostics

module attributes {quantopt.profile = #quantopt.profile<operators = other, zero_points = false>} {
  func.func @main(%x: tensor<4xf32>) -> tensor<4xi8> {
    // expected-error @+1 {{the profile has no zero points, but got -128}}
    %0 = quantopt.quantize half_even %x <i8, scale = 0.5, zero_point = -128> : tensor<4xf32> to tensor<4xi8>
    return %0 : tensor<4xi8>
  }
}

// -----

#npu = #quantopt.profile<operators = conv, activations = ["i8"], weights = ["i8"],
                         granularity = tensor, power_of_two = true, accumulator = 16>
#u8 = #quantopt.encoding<u8, scale = 0.5>
#columns = #quantopt.encoding<i8, axes = [1], scale = [0.5, 0.75]>
module attributes {quantopt.profile = #npu} {
  func.func @layer(%x: tensor<1x2xi8>) -> tensor<1x2xi32> {
    %w = arith.constant dense<[[100, -100], [29, 28]]> : tensor<2x2xi8>
    // expected-error @+5 {{runs conv on codes, but layer 'fc' is linear}}
    // expected-error @+4 {{allows codes of ["i8"], but got u8}}
    // expected-error @+3 {{powers of two, but got 7.5}}
    // expected-error @+2 {{a weight scale for each tensor, but layer 'fc' has 2}}
    // expected-error @+1 {{weights that add up to 128, but layer 'fc' has 129}}
    %0 = quantopt.matmul "fc" %x, %w {input_params = #u8, weight_params = #columns}
        : tensor<1x2xi8>, tensor<2x2xi8> -> tensor<1x2xi32> {
    ^bb0(%sum: i32):
      quantopt.yield %sum : i32
    }
    return %0 : tensor<1x2xi32>
  }
}

// -----

#i8 = #quantopt.encoding<i8, scale = 0.5>
module attributes {quantopt.profile = #quantopt.profile<operators = matmul, accumulator = 17>} {
  func.func @activations(%x: tensor<2x2xi8>) -> tensor<2x2xi32> {
    // expected-error @+1 {{accumulator of 17 bits, which layer 'scores' can overflow}}
    %0 = quantopt.matmul "scores" %x, %x {input_params = #i8, weight_params = #i8}
        : tensor<2x2xi8>, tensor<2x2xi8> -> tensor<2x2xi32> {
    ^bb0(%sum: i32):
      quantopt.yield %sum : i32
    }
    return %0 : tensor<2x2xi32>
  }
}

// -----

!codes = tensor<4xi8>
!floats = tensor<4xf32>
module attributes {quantopt.profile = #quantopt.profile<operators = add|concat, shared_scales = add|concat>} {
  func.func @sharing(%x: !codes) -> (!floats, !floats, tensor<8xi8>) {
    %fine = quantopt.dequantize %x <i8, scale = 0.25> : !codes to !floats
    %coarse = quantopt.dequantize %x <i8, scale = 0.5> : !codes to !floats
    %good = arith.addf %fine, %fine : !floats
    // expected-error @+1 {{one scale and zero point around add}}
    %bad = arith.addf %fine, %coarse : !floats
    // expected-error @+1 {{one scale and zero point around concat}}
    %both = tensor.concat dim(0) %fine, %fine : (!floats, !floats) -> tensor<8xf32>
    %codes = quantopt.quantize half_even %both <i8, scale = 0.5> : tensor<8xf32> to tensor<8xi8>
    return %good, %bad, %codes : !floats, !floats, tensor<8xi8>
  }
}
