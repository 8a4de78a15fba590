//===- QuantOptAttrs.td - Attributes of the quantopt dialect --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_DIALECT_QUANTOPTATTRS_TD
#define QUANTOPT_DIALECT_QUANTOPTATTRS_TD

include "QuantOpt/Dialect/QuantOptDialect.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"

class QuantOpt_Attr<string name, string attrMnemonic>
    : AttrDef<QuantOpt_Dialect, name> {
  let mnemonic = attrMnemonic;
  let genVerifyDecl = 1;
}

def QuantOpt_Rounding : I32EnumAttr<"Rounding", "where a tie goes", [
    I32EnumAttrCase<"HalfEven", 0, "half_even">,
    I32EnumAttrCase<"HalfAway", 1, "half_away">,
    I32EnumAttrCase<"FixedPoint", 2, "fixed_point">]> {
  let cppNamespace = "::mlir::quantopt";
}

def QuantOpt_CodeFormat : I32EnumAttr<"CodeFormat", "what a byte stands for", [
    I32EnumAttrCase<"E4M3", 0, "e4m3">,
    I32EnumAttrCase<"E5M2", 1, "e5m2">,
    I32EnumAttrCase<"Int8", 2, "int8">]> {
  let cppNamespace = "::mlir::quantopt";
}

def QuantOpt_FixedRange : I32EnumAttr<"FixedRange", "a range that TFLite fixes", [
    I32EnumAttrCase<"Probability", 0, "probability">,
    I32EnumAttrCase<"Unit", 1, "unit">,
    I32EnumAttrCase<"LogProbability", 2, "log_probability">]> {
  let cppNamespace = "::mlir::quantopt";
}

def QuantOpt_FormatAttr : QuantOpt_Attr<"Format", "format"> {
  let summary = "The format version of a saved module";
  let description = [{
    The version is checked as it is parsed, ahead of the module's body, so a
    module from a later release is refused for that reason and not for some
    syntax that it uses.

    ```mlir
    module attributes {quantopt.format = #quantopt.format<1>} {}
    ```
  }];
  let parameters = (ins "unsigned":$version);
  let assemblyFormat = "`<` $version `>`";
  let extraClassDeclaration = [{ static constexpr unsigned kCurrent = 1; }];
}

def QuantOpt_ParamsAttr : QuantOpt_Attr<"Params", "params"> {
  let summary = "Quantization parameters";
  let description = [{
    A code stands for `(code - zero_point) * scale`. The code type is `u` or `i`
    and a width, and is stored in the next wider `i8`, `i16`, `i32` or `i64`.
    `in` narrows the range of codes.

    With `axes`, each position along those axes is a *channel* with parameters
    of its own, listed with the last of `axes` varying fastest. A single zero
    point serves all channels.

    ```mlir
    #quantopt.params<u8, scale = 0.02, zero_point = 3>
    #quantopt.params<i8 in [-127, 127], axes = [1], scale = [0.5, 0.25]>
    ```

    Constraints:

    - (C1) Each scale is finite and positive when rounded to `f32`.
    - (C2) The range is not empty and lies within the code type.
    - (C3) Each zero point lies within the code type, and is 0 above 16 bits.
    - (C4) There is one zero point, or one for each scale.
    - (C5) `axes` are distinct and not negative. Without them there is one
      scale.
  }];
  let parameters = (ins
    "unsigned":$bits, "bool":$isSigned, "int64_t":$min, "int64_t":$max,
    ArrayRefParameter<"int64_t">:$axes,
    "::mlir::DenseF64ArrayAttr":$scales,
    ArrayRefParameter<"int64_t">:$zeroPoints);
  let builders = [
    AttrBuilder<(ins "CodeType":$type, "ArrayRef<Grid>":$grids,
                     CArg<"ArrayRef<int64_t>", "{}">:$axes)>
  ];
  let hasCustomAssemblyFormat = 1;
  let extraClassDeclaration = [{
    CodeType getCodeType() const { return {getBits(), getIsSigned()}; }
    IntegerType getStorageType() const;
    bool isPerTensor() const { return getAxes().empty(); }
    int64_t getNumChannels() const { return getScales().size(); }

    /// Per-tensor parameters give the same grid for every `channel`.
    Grid getGrid(int64_t channel = 0) const;
    SmallVector<Grid> getGrids() const;
    ParamsAttr withAxes(ArrayRef<int64_t> axes) const;

    /// Checks that the parameters can describe a value of `type`'s shape.
    LogicalResult verifyShape(function_ref<InFlightDiagnostic()> emitError,
                              Type type) const;
    /// Checks the shape, and that `type` is the storage of these codes.
    LogicalResult verifyCodes(function_ref<InFlightDiagnostic()> emitError,
                              Type type) const;
  }];
}

def QuantOpt_HistogramAttr : QuantOpt_Attr<"Histogram", "histogram"> {
  let summary = "The values that a tensor took during calibration";
  let description = [{
    `bins` is a `tensor<Nx2xi64>` of keys and counts. A key is the top 19 bits
    of an `f32`: its sign, its exponent and 10 bits of its mantissa. Zeros of
    both signs have key 0. `min` and `max` are exact.

    A histogram that was recorded elsewhere is a `tensor<Nxi64>`: the counts of
    equal bins over `[min, max]`.

    ```mlir
    #quantopt.histogram<min = 0.0 : f32, max = 1.0 : f32,
                        bins = dense<[[0, 5], [130048, 1]]> : tensor<2x2xi64>>
    ```

    Constraints:

    - (C1) `min` and `max` are finite `f32` values, in order.
    - (C2) `bins` is a vector of `i64`, or has two such columns.
    - (C3) Keyed counts are positive, and keys lie between those of `min` and
      `max`.
    - (C4) No count of an equal bin is negative.
  }];
  let parameters = (ins "::mlir::FloatAttr":$min, "::mlir::FloatAttr":$max,
                        "::mlir::DenseIntElementsAttr":$bins);
  let builders = [AttrBuilder<(ins "const Histogram &":$histogram)>];
  let assemblyFormat = "`<` struct(params) `>`";
  let extraClassDeclaration = [{ Histogram getValue() const; }];
}

#endif // QUANTOPT_DIALECT_QUANTOPTATTRS_TD
