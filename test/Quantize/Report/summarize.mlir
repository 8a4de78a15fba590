// RUN: quant-opt %s --quantopt-summarize --split-input-file --verify-diagnostics -o %t
// RUN: quant-opt %s --split-input-file | diff - %t

// An error within its budget gives a remark.
// expected-remark @unknown {{1 of 1 layers in int8}}
// expected-remark @unknown {{from 0.0 kB of weights in f32: 8.00 bits for each weight}}
// expected-remark @unknown {{output SQNR 31.5 dB from 4 samples (held out: 32.0 dB typically, 27.5 at worst)}}
#i8 = #quantopt.encoding<i8, scale = 0.5>
#plan = #quantopt.plan<layers = [], error = <sqnr = 31.5, min_sqnr = 20.0, samples = 4,
                                            typical_sqnr = 32.0, worst_sqnr = 27.5>>
func.func @good(%x: tensor<1x2xi8>) -> tensor<1x2xi32> attributes {quantopt.plan = #plan} {
  %w = arith.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi8>
  %0 = quantopt.matmul "fc" %x, %w {input_params = #i8, weight_params = #i8}
      : tensor<1x2xi8>, tensor<2x2xi8> -> tensor<1x2xi32> {
  ^bb0(%sum: i32):
    quantopt.yield %sum : i32
  }
  return %0 : tensor<1x2xi32>
}

// -----

// A missed budget gives a warning, which also says how few samples there were.
// expected-warning @unknown {{nothing has been quantized: no layers}}
// expected-remark @unknown {{0.0 kB of constants}}
// expected-warning @unknown {{12.0 dB from only 2 distinct samples (it may be much worse on others), which misses min-sqnr=20.0: the model may answer differently; 25.0% of the labels change}}
#plan = #quantopt.plan<layers = [], error = <sqnr = 12.0, min_sqnr = 20.0, samples = 2, changed_choices = 0.25>>
func.func @bad() attributes {quantopt.plan = #plan} {
  return
}

// -----

// A float layer counts among the layers, and without a plan there is no error to give.
// expected-warning @unknown {{nothing has been quantized: 1 of 1 layers in float with two activations as operands}}
// expected-remark @unknown {{output error not measured}}
!t = tensor<2x2xf32>
func.func @float(%x: !t) -> !t {
  // expected-remark @+1 {{layer 'scores' stays in float with two activations as operands}}
  %0 = linalg.matmul {quantopt.name = "scores"} ins(%x, %x : !t, !t) outs(%x : !t) -> !t
  return %0 : !t
}
