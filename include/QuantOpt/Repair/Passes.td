//===- Passes.td - Passes that measure and repair -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_REPAIR_PASSES_TD
#define QUANTOPT_REPAIR_PASSES_TD

include "QuantOpt/Transforms/RangeOptions.td"

def RepairPass : Pass<"quantopt-repair", "ModuleOp"> {
  let summary = "Folds qparams, measures the error, and repairs what it can";
  let description = [{
    Takes the place of `--quantopt-fold-qparams`, and has all its options. It
    runs the samples that `--quantopt-calibrate` has kept through the float and
    the integer model. It then tries ranges without wild samples, bias
    correction and error-compensating rounding, scaling the channels of inputs,
    a range for each token, float attention and ranges that clip nothing. It
    keeps what lowers the error of the results. While that still misses
    `min-sqnr`, it gives the most harmful layers more precision.

    The measured ratio is left in `quantopt.sqnr`. A module without samples is
    only folded, with a guard against a few huge values in its histograms.
  }];
  let options = RangeOptions # [
    Option<"repair", "repair", "bool", "true", "Unset, the pass only measures">,
    Option<"minSQNR", "min-sqnr", "double", "20",
           "The signal-to-noise ratio that each result should have, in dB">,
    Option<"minInt8", "min-int8", "double", "0.85",
           "The share of the multiply-adds to keep in int8 if only a few rows of each result miss the budget">,
    ListOption<"outputs", "outputs", "std::string",
               "The names of the results that count; by default, all do">,
    Option<"integerIO", "integer-io", "bool", "false",
           "Give each argument one plain range, so that it can become codes">,
    Option<"integerOnly", "integer-only", "bool", "false",
           "Do so for the input of every layer">,
    Option<"function", "function", "std::string", "",
           "The function to run, if the module has several">
  ];
}

#endif // QUANTOPT_REPAIR_PASSES_TD
