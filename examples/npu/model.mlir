// Two layers for an imaginary NPU, with one of its own ops between them.
module attributes {quantopt.profile = #quantopt.profile<
    operators = linear|conv|add|pool, activations = ["i8"], weights = ["i8"],
    zero_points = false, granularity = tensor, accumulator = 24>} {
  func.func @main(%x: tensor<1x4xf32>) -> tensor<1x2xf32> {
    %w1 = arith.constant dense<[[0.9, -0.4, 0.2], [0.3, 0.8, -0.7],
                                [-0.5, 0.1, 0.6], [0.7, -0.2, 0.4]]> : tensor<4x3xf32>
    %w2 = arith.constant dense<[[0.6, -0.9], [-0.3, 0.5], [0.8, 0.2]]> : tensor<3x2xf32>
    %zeros1 = arith.constant dense<0.0> : tensor<1x3xf32>
    %zeros2 = arith.constant dense<0.0> : tensor<1x2xf32>
    %0 = linalg.matmul ins(%x, %w1 : tensor<1x4xf32>, tensor<4x3xf32>)
        outs(%zeros1 : tensor<1x3xf32>) -> tensor<1x3xf32> loc("hidden")
    %1 = "npu.act"(%0) {quantopt.reference = @act} : (tensor<1x3xf32>) -> tensor<1x3xf32>
    %2 = linalg.matmul ins(%1, %w2 : tensor<1x3xf32>, tensor<3x2xf32>)
        outs(%zeros2 : tensor<1x2xf32>) -> tensor<1x2xf32> loc("head")
    return %2 : tensor<1x2xf32>
  }

  // What `npu.act` computes.
  func.func private @act(%x: tensor<1x3xf32>) -> tensor<1x3xf32> {
    %0 = math.tanh %x : tensor<1x3xf32>
    return %0 : tensor<1x3xf32>
  }
}
