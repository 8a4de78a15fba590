//===- Passes.td - Passes that rewrite a model ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_TRANSFORMS_PASSES_TD
#define QUANTOPT_TRANSFORMS_PASSES_TD

include "QuantOpt/Transforms/RangeOptions.td"

defvar GraphDialects = [
  "affine::AffineDialect", "arith::ArithDialect", "cf::ControlFlowDialect",
  "linalg::LinalgDialect", "math::MathDialect", "quantopt::QuantOptDialect",
  "tensor::TensorDialect"
];

def ImportPass : Pass<"quantopt-import", "ModuleOp"> {
  let summary = "Reads upstream quantized types, and checks the constants";
  let description = [{
    Replaces `quant.qcast`, `quant.dcast` and `quant.scast` with QuantOpt's
    casts, and `!quant.uniform` types with their storage types. This must come
    before any folding, because upstream folds `dcast(qcast(x))` to `x`.
    Sparse constants become dense, and contractions take the name in their location.
    Reports a resource whose data was elided, and a tensor past the limits.
  }];
  let dependentDialects = ["quantopt::QuantOptDialect"];
}

def WidenFloatsPass : Pass<"quantopt-widen-floats", "ModuleOp"> {
  let summary = "Computes f16 and bf16 functions in f32";
  let description = [{
    Signatures stay as they are: arguments are widened, and results are rounded
    once. CPUs have no arithmetic for these types, so this is both faster and
    closer to the exact result than rounding after each op.
  }];
  let dependentDialects = GraphDialects;
}

def NormalizePass : Pass<"quantopt-normalize", "ModuleOp"> {
  let summary = "Brings linalg ops to the forms that later passes match";
  let description = [{
    Contractions start from zero, and are followed by the addition of what they
    used to start from. Other structured ops, apart from fills and transposes,
    become `linalg.generic`. Broadcasts merge into their users, and transposes
    and reshapes of constants fold. Generics that spell out a `quantize` or a
    `dequantize`, as torch-mlir's do, become that op.
  }];
  let dependentDialects = GraphDialects;
}

def FoldBatchNormPass : Pass<"quantopt-fold-batch-norm", "ModuleOp"> {
  let summary = "Folds per-channel affine ops into the preceding contraction";
  let description = [{
    Any chain of constant per-channel additions, subtractions, multiplications
    and divisions after a contraction with constant weights becomes a rescaling
    of the weights and one bias. `--quantopt-evaluate-constants` then computes
    both.
  }];
  let dependentDialects = GraphDialects;
}

def AnnotatePass : Pass<"quantopt-annotate", "ModuleOp"> {
  let summary = "Marks the operands of contractions for quantization";
  let description = [{
    Names each float contraction, and puts a `quantopt.calibrate` on each of its
    operands that is not quantized yet. A skip connection around a convolution
    reads the same quantized tensor as the convolution. All other uses, results
    among them, stay in float.
  }];
  let options = [
    Option<"function", "function", "std::string", "",
           "The function to annotate, if the module has several">
  ];
  let dependentDialects = GraphDialects;
}

def AnnotateAllPass : Pass<"quantopt-annotate-all", "ModuleOp"> {
  let summary = "Marks every tensor, by the rules of TFLite";
  let description = [{
    Runs ahead of `--quantopt-annotate`. It marks the arguments, and the result
    of each operator: the ops that a front end gave one name, or else one op.
    Operators that move, select, pool or resize data share their input's mark,
    and so its grid. Logistic, tanh, softmax, log-softmax and L2 normalization get
    a `fixed` range.
  }];
  let options = [
    Option<"function", "function", "std::string", "",
           "The function to annotate, if the module has several">
  ];
  let dependentDialects = GraphDialects;
}

def FoldQParamsPass : Pass<"quantopt-fold-qparams", "ModuleOp"> {
  let summary = "Chooses ranges, and turns calibrate into fake_quant";
  let description = [{
    Activations get one scale and zero point, chosen from their histogram.
    Weights get a symmetric grid for a signed type, and an affine one for an
    unsigned type. The methods are `l2`, `l1`, `l2-approx`, `minmax`,
    `percentile` and `kl`.
  }];
  let options = RangeOptions;
  let dependentDialects = GraphDialects;
}

def ToIntegerPass : Pass<"quantopt-to-integer", "ModuleOp"> {
  let summary = "Turns contractions of quantized operands into integer layers";
  let description = [{
    Splits each `fake_quant` into two casts, and replaces each contraction of
    dequantized operands with a channels-last `quantopt.matmul` or
    `quantopt.conv`. The bias becomes an integer if it fits beside the largest
    possible sum, and is added in float otherwise. Sums that could pass 32 bits
    get 64. Activations and other elementwise users move into the epilogue.

    With `integer-only`, requantization takes TFLite's fixed-point multiplier,
    and so do sums, differences and products of two tensors. A function of one
    tensor becomes a lookup table, and the rest becomes fixed point. An op that
    still needs floats is an error. That implies `integer-io`.
  }];
  let options = [
    Option<"integerIO", "integer-io", "bool", "false",
           "Have quantized arguments and results be their codes">,
    Option<"integerOnly", "integer-only", "bool", "false",
           "Leave no floating-point arithmetic">,
    Option<"ifPrequantized", "if-prequantized", "bool", "false",
           "Do nothing unless another tool has quantized the module, and it has no layer yet">
  ];
  let dependentDialects = GraphDialects;
}

def ToFakeQuantPass : Pass<"quantopt-to-fake-quant", "ModuleOp"> {
  let summary = "Turns a quantized module into a float one that simulates it";
  let description = [{
    Each activation becomes float, followed by a `fake_quant`. Quantized
    constants keep their integers behind a `dequantize`. Quantized arguments and
    results become `f32`; an integer argument that is only scaled to floats, such
    as an image's bytes, counts as one. Names and locations stay. Packed layers, and
    the arithmetic that `integer-only` has written, stay as they are between casts.
  }];
  let dependentDialects = GraphDialects;
}

def LowerToLinalgPass : Pass<"quantopt-lower-to-linalg", "ModuleOp"> {
  let summary = "Leaves only upstream dialects, for another compiler";
  let description = [{
    Integer layers become `linalg.generic` contractions of their codes, and casts
    become the `arith` ops that define them.
  }];
  let dependentDialects = GraphDialects;
}

def SummarizePass : Pass<"quantopt-summarize", "ModuleOp"> {
  let summary = "Says in one line what quantization did";
  let description = [{
    Gives the number of layers in int8, the size of the constants and the error
    that `--quantopt-repair` measured. That is a warning if the error missed its
    budget, and otherwise a remark.
  }];
}

def ToFP8Pass : Pass<"quantopt-to-fp8", "ModuleOp"> {
  let summary = "Turns the linear layers of an annotated module into FP8 layers";
  let description = [{
    Each matrix product with constant weights gets `e4m3` weights in blocks of
    128x128, and quantizes its input in groups of 1x128 as it runs. No samples
    are needed. Convolutions and products of two activations stay in float.

    If the output channels have much of their weights in common, as in the head
    of a language model, that part is taken out and applied in float.
  }];
  let dependentDialects = GraphDialects;
}

#endif // QUANTOPT_TRANSFORMS_PASSES_TD
