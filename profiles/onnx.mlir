// An input of 16 bits stands for one in float, beside weights in int8. Most of a
// CNN's error is in the images between its layers, which stay codes. The groups
// are those of MatMulNBits.
#quantopt.profile<
  operators = linear|conv|depthwise|matmul,
  features = float_results|float_layers|input_scaling|groups|unsigned_groups
      |rounded_group_inputs|slow_wide_convs,
  wide_input = "u16", word_sums = pairs,
  group_bits = [2, 4, 8], group_sizes = [16, 32, 64, 128, 256]>
