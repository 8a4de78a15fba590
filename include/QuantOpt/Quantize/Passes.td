//===- Passes.td - The passes that decide ---------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_QUANTIZE_PASSES_TD
#define QUANTOPT_QUANTIZE_PASSES_TD

include "QuantOpt/Transforms/PassBase.td"

def AttachProfilePass : Pass<"quantopt-attach-profile", "ModuleOp"> {
  let summary = "Puts the profile that `deploy` names on the module";
  let description = [{
    A profile in a file becomes the module's `quantopt.profile`, and so is saved with it.
    The pass takes the [options](options.md) for ranges and for repair, and reports any
    that are mistyped or that the profile rules out, before calibration has cost any time.
  }];
  let dependentDialects = ["quantopt::QuantOptDialect"];
}

def MarkTensorsPass : Pass<"quantopt-mark-tensors", "ModuleOp"> {
  let summary = "Marks the tensors around each integer operator";
  let description = [{
    Runs ahead of `--quantopt-mark-layers`, by the module's profile or else by TFLite's. An
    *operator* is the ops that a front end gave one name, or else one op. The pass marks the
    inputs and the result of each operator whose kind the profile lists. Tensors that
    must share a scale get marks of one name. With `fixed_ranges`, logistic, tanh,
    softmax, log-softmax and L2 normalization get a `fixed` range.
  }];
  let options = [
    Option<"function", "function", "std::string", "",
           "The function to mark, if the module has several">
  ];
  let dependentDialects = GraphDialects;
}

def MarkLayersPass : Pass<"quantopt-mark-layers", "ModuleOp"> {
  let summary = "Marks the operands of contractions for quantization";
  let description = [{
    Names each float contraction, and puts a *mark*, which is a `quantopt.calibrate`,
    on each of its operands that is not quantized yet. A skip connection around a
    convolution reads the same quantized tensor as the convolution. All other uses,
    results among them, stay in float. An operand that is a marked tensor in another
    shape gets a mark of the same name, and so the same grid.
  }];
  let options = [
    Option<"function", "function", "std::string", "",
           "The function to mark, if the module has several">,
    ListOption<"layers", "layers", "std::string",
               "The names of the layers to mark; by default, all">,
    Option<"skips", "skips", "bool", "true",
           "Let skip connections read the marks of convolutions">
  ];
  let dependentDialects = GraphDialects;
}

def SkipHistogramsPass : Pass<"quantopt-skip-histograms", "ModuleOp"> {
  let summary = "Flags the marks whose histograms planning will not read";
  let description = [{
    A layer whose input range follows each image or token needs no histogram, as
    long as `--quantopt-plan` has samples and the same [options](options.md).
    `--quantopt-calibrate` does not count the values at a mark that is
    `quantopt.unobserved`. If all marks are, it only keeps the samples.
  }];
  let dependentDialects = ["quantopt::QuantOptDialect"];
}

def CalibratePass : Pass<"quantopt-calibrate", "ModuleOp"> {
  let summary = "Runs the model on samples, and records histograms";
  let description = [{
    Compiles the function for `target` and streams the samples through it. Each
    `quantopt.calibrate` of an activation gets the histogram of its values, added
    to any that it had. Neither the order of the samples nor their batching
    affects the result.

    With `data`, the histograms are also written to the `stats` file. Without,
    they are read from the `stats` files and merged, and nothing runs. Those two,
    `target` and `function` are [options of quantization](options.md).
  }];
  let options = [
    Option<"keepSamples", "keep-samples", "bool", "false",
           "Store 40 MB of the samples, or at least four, in the module, for --quantopt-plan">
  ];
}

def PlanPass : Pass<"quantopt-plan", "ModuleOp"> {
  let summary = "Decides how to quantize each layer, by measuring the error";
  let description = [{
    Writes a `#quantopt.plan` on the function, and changes none of its ops. It takes
    `function`, and the [options](options.md) for ranges and for repair.

    It runs the samples that `--quantopt-calibrate` has kept through the float model,
    one block at a time, and chooses each layer's ranges, repairs and format. It then
    measures the integer model. While that misses `min-sqnr`, the most harmful
    layers get more precision. [The planner](../planner.md) has the steps.

    Without samples, the plan comes from the histograms alone, with a guard against
    a few huge values in them. No sample gets past an op that QuantOpt cannot run. The
    layers before it are judged at its operands, and linear layers after it take a range for each token.
  }];
}

def PlanFP8Pass : Pass<"quantopt-plan-fp8", "ModuleOp"> {
  let summary = "Plans the marked linear layers in FP8";
  let description = [{
    Each matrix product with constant weights gets `e4m3` weights in blocks of
    128x128, and an input in blocks of 1x128. No samples are needed. Convolutions
    and products of two activations stay in float.

    If the output channels have much of their weights in common, as in the head
    of a language model, the plan takes that part out, to be applied in float.
  }];
  let options = [
    Option<"isForExport", "for-export", "bool", "false",
           "Plan what vLLM loads: no common part, and a scale for each channel and token unless all layers are whole blocks">
  ];
}

def ApplyPlanPass : Pass<"quantopt-apply-plan", "ModuleOp"> {
  let summary = "Quantizes the marked layers as their plans say";
  let description = [{
    Each gets its input transform, its casts, its rounded weights and its bias. The
    result is still a float module. Other marks stay, for `--quantopt-fold-qparams`.
  }];
  let dependentDialects = GraphDialects;
}

def FoldQParamsPass : Pass<"quantopt-fold-qparams", "ModuleOp"> {
  let summary = "Chooses ranges, and turns calibrate into fake_quant";
  let description = [{
    Activations get one scale and zero point, chosen from their histogram unless the
    function's plan has one. Weights get a symmetric grid for a signed type, and an
    affine one for an unsigned type. Embedding tables become codes with a scale for
    each row. The pass takes the [options](options.md) for ranges.
  }];
  let dependentDialects = GraphDialects;
}

def VerifyProfilePass : Pass<"quantopt-verify-profile", "ModuleOp"> {
  let summary = "Reports where an integer module breaks its profile";
  let description = [{
    It checks each layer's kind, code types and granularity, and proves that its sums fit the
    accumulator. It checks the zero point and the scale of each cast, and that the casts around
    an addition, a concatenation or a max pool agree if they must. What stays in float breaks no profile.
    `--quantopt-quantize` ends with this pass if the module has a profile.
  }];
  let options = [
    Option<"deploy", "deploy", "std::string", "",
           "A built-in profile or a file, in place of the module's own">
  ];
  let dependentDialects = ["quantopt::QuantOptDialect"];
}

def SummarizePass : Pass<"quantopt-summarize", "ModuleOp"> {
  let summary = "Says what quantization did";
  let description = [{
    Each layer in float gets a remark at its own location that says why. One more counts
    the layers by their precision, and is a warning if none is quantized.
    The next gives the size before and after. The last has the error that
    `--quantopt-plan` measured. It is a warning if the error missed its budget, if
    few-bit weights have ruined the model, or if they were rounded without samples.
  }];
}

def ReportPass : Pass<"quantopt-report", "ModuleOp"> {
  let summary = "Writes what quantization did to each layer, as JSON";
  let description = [{
    Compares an integer module with the float one that it was made from, on the
    samples in `data`. It leaves the module as it is. `data` and `function` are
    [options of quantization](options.md), and `target` names whose kernels to list.
  }];
  let options = [
    Option<"original", "original", "std::string", "",
           "The file of the float module">,
    Option<"output", "output", "std::string", "",
           "The file to write">
  ];
}

#endif // QUANTOPT_QUANTIZE_PASSES_TD
