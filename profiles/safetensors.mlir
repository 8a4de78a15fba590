// What vLLM's kernels take from a folder in the compressed-tensors format.
#quantopt.profile<
  operators = linear|conv|depthwise|matmul,
  features = float_results|float_layers|row_scales|groups|fused_siblings
      |frozen_bias,
  group_bits = [4, 8], group_sizes = [32, 64, 128]>
