func.func @main(%x: tensor<2x3xf32>) -> tensor<2x2xf32> {
  %weights = arith.constant dense<[[1.0, -2.0], [0.5, 0.25], [-1.0, 3.0]]> : tensor<3x2xf32>
  %y = "toy.dense"(%x, %weights) : (tensor<2x3xf32>, tensor<3x2xf32>) -> tensor<2x2xf32> loc("head")
  return %y : tensor<2x2xf32>
}
