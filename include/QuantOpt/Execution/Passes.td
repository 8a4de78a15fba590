//===- Passes.td - Passes that run code -----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_EXECUTION_PASSES_TD
#define QUANTOPT_EXECUTION_PASSES_TD

include "mlir/Pass/PassBase.td"

def EvaluateConstantsPass : Pass<"quantopt-evaluate-constants", "ModuleOp"> {
  let summary = "Computes whatever depends on constants alone";
  let description = [{
    Compiles the constant subgraphs of each function for the `reference` target,
    runs them, and puts their results in their place. Fills, broadcasts and
    quantized constants stay, since their results would only be larger.
  }];
}

def CalibratePass : Pass<"quantopt-calibrate", "ModuleOp"> {
  let summary = "Runs the model on samples, and records histograms";
  let description = [{
    Compiles the function for `target` and streams the samples through it. Each
    `quantopt.calibrate` of an activation gets the histogram of its values, added
    to any that it had. Neither the order of the samples nor their batching
    affects the result.

    With `data`, the histograms are also written to the `stats` file. Without,
    they are read from the `stats` files and merged, and nothing runs.
  }];
  let options = [
    ListOption<"data", "data", "std::string",
               "A .npy or .npz file, or one file for each argument">,
    ListOption<"stats", "stats", "std::string",
               "The statistics file to write, or those to read">,
    Option<"function", "function", "std::string", "",
           "The function to run, if the module has several">,
    Option<"target", "target", "std::string", [{"host"}],
           "Where the samples run: a CPU, or a GPU such as sm_90">,
    Option<"keepSamples", "keep-samples", "bool", "false",
           "Store up to 40 MB of the samples in the module, for --quantopt-repair">
  ];
}

#endif // QUANTOPT_EXECUTION_PASSES_TD
