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
    the integer model. It then tries scaling the channels of inputs, per-token
    ranges, bias correction and error-compensating rounding, and keeps what
    lowers the error of the results. While that still misses `min-sqnr`, it
    gives the most harmful layers more precision.

    The measured ratio is left in `quantopt.sqnr`. A module without samples is
    only folded.
  }];
  let options = RangeOptions # [
    Option<"repair", "repair", "bool", "true", "Unset, the pass only measures">,
    Option<"minSQNR", "min-sqnr", "double", "20",
           "The signal-to-noise ratio that each result should have, in dB">,
    Option<"function", "function", "std::string", "",
           "The function to run, if the module has several">
  ];
}

#endif // QUANTOPT_REPAIR_PASSES_TD
