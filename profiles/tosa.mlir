// TOSA's integer profile, with TFLite's rules for the ranges. An NPU has no
// floats for a layer to rise to. Products of 16-bit codes are summed in 48 bits.
#quantopt.profile<
  operators = linear|conv|depthwise|matmul|add|concat|pool|other,
  shared_scales = concat|pool, features = fixed_ranges, accumulator = 48>
