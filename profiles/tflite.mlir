// The rules of TFLite's quantization specification. `scheme=tflite` marks
// tensors by them, wherever the model will run.
#quantopt.profile<
  operators = linear|conv|depthwise|matmul|add|concat|pool|other,
  shared_scales = concat|pool,
  features = float_layers|fixed_ranges|rounded_float_inputs>
