module attributes {quantopt.format = #quantopt.format<1>} {
  func.func @main(%arg0: tensor<1x2xf32>) -> tensor<1x2xf32> {
    %cst = arith.constant dense<[1799, 0]> : tensor<2xi32>
    %cst_0 = arith.constant dense<[[42, 64], [127, 127]]> : tensor<2x2xi8>
    %0 = quantopt.quantize half_even %arg0 <u8, scale = 0.011764706112444401, zero_point = 170> : tensor<1x2xf32> to tensor<1x2xi8>
    %1 = quantopt.matmul "matmul_0" %0, %cst_0 bias(%cst : tensor<2xi32>) {input_params = #quantopt.params<u8, scale = 0.011764706112444401, zero_point = 170>, weight_params = #quantopt.params<i8 in [-127, 127], axes = [1], scale = [0.023622047156095505, 0.031496062874794006]>} : tensor<1x2xi8>, tensor<2x2xi8> -> tensor<1x2xf32> {
    ^bb0(%arg1: i32):
      %2 = quantopt.dequantize %arg1 <i32, axes = [1], scale = [2.7790644256576666E-4, 3.7054192342102221E-4]> : i32 to f32
      quantopt.yield %2 : f32
    }
    return %1 : tensor<1x2xf32>
  }
}
