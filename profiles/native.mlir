// A saved module runs on every target, so these are the rules and the costs of
// the most demanding, which is AVX2. A float convolution also turns the images
// around it into floats, and a product of activations is slow to pack.
#quantopt.profile<
  operators = linear|conv|depthwise|matmul,
  features = float_results|float_layers|input_scaling|image_scaling|row_scales
      |fitted_ranges|tables|groups|unsigned_groups|float_groups
      |rounded_group_inputs,
  wide_input = "u15", wide_accumulator = 32, word_sums = runs,
  linear_costs = [1.0, 1.5, 4.0, 6.0], conv_costs = [1.0, 1.5, 4.0, 24.0],
  matmul_costs = [2.0, 2.0, 2.0, 3.0], weight_cost = 8>
