//===- RangeOptions.td - The options that choose ranges -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_TRANSFORMS_RANGEOPTIONS_TD
#define QUANTOPT_TRANSFORMS_RANGEOPTIONS_TD

include "mlir/Pass/PassBase.td"

// `getRangeOptions` lists these too.
defvar RangeOptions = [
  Option<"method", "method", "std::string", [{"auto"}],
         "How to choose the ranges of activations; auto starts from l2">,
  Option<"weightMethod", "weight-method", "std::string", [{"minmax"}],
         "How to choose the ranges of weights">,
  Option<"activations", "activations", "std::string", [{"u8"}],
         "The code type of activations, of 2 to 16 bits, or dynamic">,
  Option<"weights", "weights", "std::string", [{"i8"}],
         "The code type of weights, of 2 to 16 bits">,
  Option<"symmetric", "symmetric", "bool", "false",
         "Fix the zero point of activations">,
  Option<"granularity", "granularity", "std::string", [{"channel"}],
         "What has a weight scale of its own: channel, group or tensor">,
  Option<"headroom", "headroom", "std::string", [{"auto"}],
         "auto widens weight scales for the fastest AVX2 kernel; none does not">,
  Option<"powerOfTwo", "power-of-two", "bool", "false",
         "Use only powers of two as scales">,
  Option<"minScale", "min-scale", "double", "0",
         "A floor on the scales; consumers that use f16 need 6.1e-5">,
  Option<"percentile", "percentile", "double", "99.99",
         "The share of the values that the percentile method keeps">,
  Option<"strict", "strict", "bool", "false",
         "As in TFLite: 16-bit activations have a zero point of 0, and no repair changes a type or adds an op">,
  Option<"tables", "tables", "bool", "true",
         "Store embedding tables in int8, with a scale for each row">,
  ListOption<"overrides", "overrides", "std::string",
             "A method, a type, dynamic or float for one tensor or layer, as in fc.input:l1:u4">
];

#endif // QUANTOPT_TRANSFORMS_RANGEOPTIONS_TD
