//===- QuantOptProfile.td - What hardware allows --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_DIALECT_QUANTOPTPROFILE_TD
#define QUANTOPT_DIALECT_QUANTOPTPROFILE_TD

class QuantOpt_Flags<string name, string summary, list<string> flags>
    : I32BitEnum<name, summary, !listconcat(
        [I32BitEnumCaseNone<"none">],
        !foreach(index, !range(flags), I32BitEnumCaseBit<flags[index], index>))> {
  let cppNamespace = "::mlir::quantopt";
}

def QuantOpt_Operators : QuantOpt_Flags<"Operators", "kinds of operator", [
    "linear", "conv", "depthwise", "matmul", "add", "concat", "pool", "other"]>;

def QuantOpt_Features : QuantOpt_Flags<"Features", "what a runtime can do", [
    "float_results", "float_layers", "input_scaling", "image_scaling",
    "row_scales", "fitted_ranges", "fixed_ranges", "tables", "groups",
    "unsigned_groups", "float_groups", "rounded_group_inputs",
    "rounded_float_inputs", "fused_siblings", "frozen_bias", "slow_wide_convs"]>;

def QuantOpt_Granularity : I32Enum<"Granularity", "what has a weight scale", [
    I32EnumCase<"channel", 0>, I32EnumCase<"group", 1>, I32EnumCase<"tensor", 2>]> {
  let cppNamespace = "::mlir::quantopt";
}

def QuantOpt_WordSums : I32Enum<"WordSums", "products that meet in 16 bits", [
    I32EnumCase<"none", 0>, I32EnumCase<"pairs", 1>, I32EnumCase<"runs", 2>]> {
  let cppNamespace = "::mlir::quantopt";
}

class QuantOpt_DefaultEnum<EnumInfo info, string case> : EnumParameter<info> {
  let defaultValue = info.className # "::" # case;
}

def QuantOpt_ProfileAttr : QuantOpt_Attr<"Profile", "profile"> {
  let summary = "What the hardware or the runtime of a model allows";
  let description = [{
    The planner keeps to the module's `quantopt.profile`, and `--quantopt-verify-profile`
    checks the result. The [built-in profiles](profiles.md) are instances.

    ```mlir
    #quantopt.profile<operators = linear|conv|add|pool, shared_scales = pool,
                      activations = ["i8", "u8"], weights = ["i8"], zero_points = false,
                      granularity = tensor, power_of_two = true, accumulator = 24>
    ```

    | Field | Meaning |
    | --- | --- |
    | `operators` | The kinds that read and write codes; all others stay in float. `linear` has constant weights, and `matmul` two activations. `pool` includes resizing. |
    | `shared_scales` | The operands of `add`, and the operands and result of `concat` or `pool`, have one scale and zero point. Reshapes, slices and transposes always keep theirs. |
    | `activations`, `weights` | The code types, of which the first is the default. Without a list, any type goes. |
    | `zero_points` | If false, every zero point is 0. A tensor that is never negative then takes an unsigned type, if one is listed. |
    | `granularity` | The finest part of the weights that has a scale of its own. |
    | `power_of_two` | All scales are powers of two. |
    | `accumulator` | The bits of a signed sum of products, before its bias. Weight scales grow until no input can overflow it. |
    | `wide_input` | The type to which a layer's input may rise to meet the error budget. It has fewer bits where its sums could exceed `wide_accumulator` bits. |
    | `word_sums` | Which products a kernel adds in 16 bits, so that the weights need [headroom](../cpu.md). |
    | `group_bits`, `group_sizes` | The formats of weights in groups. Without a list, any value goes. |
    | `linear_costs`, `conv_costs`, `matmul_costs` | The time of a multiply-add, in any unit: with headroom, at full range, with a wide input and in float. |
    | `weight_cost` | Reading a weight takes as long as this many multiply-adds. |

    | Feature | Meaning |
    | --- | --- |
    | `float_results` | Layers round their own inputs, and write floats. Without it, each tensor has one encoding for all its readers, and no layer is promoted. |
    | `float_layers` | A layer may rise to float to meet the error budget. |
    | `input_scaling`, `image_scaling` | Each input channel of a linear layer, or of a convolution, may be shifted and scaled. |
    | `row_scales` | An input may be rotated, and have a scale for each token. |
    | `fitted_ranges` | An input's range may follow each sample, through `quantopt.fit`. |
    | `fixed_ranges` | Logistic, tanh and softmax have the ranges that TFLite prescribes. |
    | `tables` | Embedding tables may be quantized. |
    | `groups`, `unsigned_groups`, `float_groups` | Weights may be in groups of signed integers, unsigned integers or small floats. |
    | `rounded_group_inputs` | A layer with weights in groups rounds its input too. |
    | `rounded_float_inputs` | A layer that rises to float still reads codes. |
    | `fused_siblings` | The layers of one module that read the same input run as one product, in one format. |
    | `frozen_bias` | A layer cannot get a bias that it did not have. |
    | `slow_wide_convs` | Convolutions are promoted only for a budget that the user gives. |

    Constraints:

    - (C1) `activations`, `weights` and `wide_input` name integer types of 2 to 16 bits.
      `wide_input` has more than 8, and is among any `activations`.
    - (C2) Without `zero_points`, the first of `activations`, all `weights` and `wide_input` are signed.
    - (C3) Both accumulators have from 16 to 64 bits.
    - (C4) `shared_scales` has only `add`, `concat` and `pool`.
    - (C5) With `float_results`, `operators` has only `linear`, `conv`, `depthwise` and `matmul`.
      `wide_input`, scaling, `row_scales` and `fitted_ranges` need `float_results`.
    - (C6) `fitted_ranges` and `fixed_ranges` need `zero_points`. The former and `row_scales` rule out `power_of_two`.
    - (C7) Each list of costs has four positive values.
  }];
  let parameters = (ins
    EnumParameter<QuantOpt_Operators>:$operators,
    QuantOpt_DefaultEnum<QuantOpt_Operators, "none">:$shared_scales,
    QuantOpt_DefaultEnum<QuantOpt_Features, "none">:$features,
    OptionalParameter<"::mlir::ArrayAttr">:$activations,
    OptionalParameter<"::mlir::ArrayAttr">:$weights,
    DefaultValuedParameter<"bool", "true">:$zero_points,
    QuantOpt_DefaultEnum<QuantOpt_Granularity, "channel">:$granularity,
    DefaultValuedParameter<"bool", "false">:$power_of_two,
    DefaultValuedParameter<"unsigned", "64">:$accumulator,
    OptionalParameter<"::mlir::StringAttr">:$wide_input,
    DefaultValuedParameter<"unsigned", "64">:$wide_accumulator,
    QuantOpt_DefaultEnum<QuantOpt_WordSums, "none">:$word_sums,
    OptionalParameter<"::mlir::DenseI64ArrayAttr">:$group_bits,
    OptionalParameter<"::mlir::DenseI64ArrayAttr">:$group_sizes,
    OptionalParameter<"::mlir::DenseF64ArrayAttr">:$linear_costs,
    OptionalParameter<"::mlir::DenseF64ArrayAttr">:$conv_costs,
    OptionalParameter<"::mlir::DenseF64ArrayAttr">:$matmul_costs,
    DefaultValuedParameter<"unsigned", "0">:$weight_cost);
  let assemblyFormat = "`<` struct(params) `>`";
  let extraClassDeclaration = [{
    /// The profile of `module`; null if it has none.
    static ProfileAttr of(Operation *module);
    /// Reads a list of types, which may be null.
    static SmallVector<CodeType> getTypes(ArrayAttr names);
    static bool allows(ArrayAttr names, CodeType type);

    /// These take several flags, of which any will do.
    bool has(Features flags) const { return bitEnumContainsAny(getFeatures(), flags); }
    bool runs(Operators kinds) const { return bitEnumContainsAny(getOperators(), kinds); }
    bool sharesScales(Operators kinds) const {
      return bitEnumContainsAny(getSharedScales(), kinds);
    }
  }];
}

#endif // QUANTOPT_DIALECT_QUANTOPTPROFILE_TD
