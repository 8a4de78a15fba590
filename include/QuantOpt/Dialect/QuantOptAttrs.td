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

def QuantOpt_ElementKind : I32EnumAttr<"ElementKind", "what a code is", [
    I32EnumAttrCase<"Integer", 0, "integer">,
    I32EnumAttrCase<"E4M3", 1, "e4m3">,
    I32EnumAttrCase<"E5M2", 2, "e5m2">,
    I32EnumAttrCase<"E2M1", 3, "e2m1">,
    I32EnumAttrCase<"NF4", 4, "nf4">]> {
  let cppNamespace = "::mlir::quantopt";
  let genSpecializedAttr = 0;
}

def QuantOpt_KernelKind : I32EnumAttr<"KernelKind", "a kind of CPU kernel", [
    I32EnumAttrCase<"Panels", 0, "panels">,
    I32EnumAttrCase<"Depthwise", 1, "depthwise">,
    I32EnumAttrCase<"Winograd", 2, "winograd">,
    I32EnumAttrCase<"Groups", 3, "groups">]> {
  let cppNamespace = "::mlir::quantopt";
  let genSpecializedAttr = 0;
}

def QuantOpt_Status : I32EnumAttr<"Status", "what a compiled function returns", [
    I32EnumAttrCase<"Ok", 0, "ok">,
    I32EnumAttrCase<"InvalidInput", 1, "invalid_input">,
    I32EnumAttrCase<"UnsupportedCPU", 2, "unsupported_cpu">,
    I32EnumAttrCase<"OutOfMemory", 3, "out_of_memory">,
    I32EnumAttrCase<"UnsupportedGPU", 4, "unsupported_gpu">,
    I32EnumAttrCase<"GPUError", 5, "gpu_error">,
    I32EnumAttrCase<"MissingWeights", 6, "missing_weights">]> {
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
    syntax that it uses. `--quantopt-upgrade` migrates earlier versions.

    ```mlir
    module attributes {quantopt.format = #quantopt.format<2>} {}
    ```
  }];
  let parameters = (ins "unsigned":$version);
  let assemblyFormat = "`<` $version `>`";
  let extraClassDeclaration = [{ static constexpr unsigned kCurrent = 2; }];
}

def QuantOpt_EncodingAttr : QuantOpt_Attr<"Encoding", "encoding"> {
  let summary = "How codes stand for the values of a tensor";
  let description = [{
    A *code* stands for `(code - zero_point) * scale`. Every quantized operand is
    described by this attribute, which ops hold as their `params`. It has three
    parts.

    **The element format** is an integer: `u` or `i` and a width from 2 bits up,
    with `in` to narrow its range. Or it is one of the floats `e4m3`, `e5m2` and
    `e2m1`, or `nf4`, whose 16 values are NormalFloat4's in whole 127ths, from
    -127 to 127. Ops take a code in the next wider `i8`, `i16`, `i32` or `i64`,
    and [`unpack`](#quantoptunpack-quantoptunpackop) reads it from less.

    **The block shape** says which elements share a scale. Along each of `axes`,
    a block spans as many positions as `block` says, which is 1 by default.
    Along all other axes it spans the whole tensor.

    **The scales** are either listed, with the last of `axes` varying fastest,
    or given by their type alone. They are then a tensor that the op takes or
    gives, which has the rank of the codes and an element for each block. That
    holds `f32`, or as integers the bits of `bf16`, of `e4m3` or of the power of
    two E8M0. The last is `e8m0_floor` or `e8m0_ceil`, after the rule by which
    `encode` chooses it. `e4m3` comes with a factor for the whole tensor. Unsigned
    integers also have a tensor of zero points, with a byte for each block.

    ```mlir
    // One scale for the tensor, and one for each column.
    #quantopt.encoding<u8, scale = 0.02, zero_point = 3>
    #quantopt.encoding<i8 in [-127, 127], axes = [1], scale = [0.5, 0.25]>
    // One for each row: a token, or an entry of an embedding table.
    #quantopt.encoding<i8 in [-127, 127], axes = [0], scale = f32>
    // One for each group of 32 in a row, and one for each square.
    #quantopt.encoding<i4 in [-7, 7], axes = [0, 1], block = [1, 32], scale = f32>
    #quantopt.encoding<e4m3, axes = [0, 1], block = [128, 128], scale = f32>
    // MXFP4 and NVFP4.
    #quantopt.encoding<e2m1, axes = [0, 1], block = [1, 32], scale = e8m0_floor>
    #quantopt.encoding<e2m1, axes = [0, 1], block = [1, 16], scale = e4m3 * 0.5>
    ```

    Constraints:

    - (C1) Each listed scale is finite and positive when rounded to `f32`.
    - (C2) The range is not empty and lies within the integer type.
    - (C3) Each zero point lies within that type, and is 0 above 16 bits.
    - (C4) There is one zero point, or one for each listed scale.
    - (C5) `axes` are distinct and not negative. Without them, one scale is
      listed, or none.
    - (C6) Listed scales go with integers, and with blocks of 1.
    - (C7) `block` has a positive size for each of `axes`.
    - (C8) A tensor of scales goes with `axes` in ascending order, and with codes
      of at most 8 bits and no listed zero point. Integers have their whole range,
      or one that is symmetric about zero.
    - (C9) Scales of 8 bits go with floats.
  }];
  let parameters = (ins
    "ElementKind":$kind, "unsigned":$bits, "bool":$isSigned,
    "int64_t":$min, "int64_t":$max,
    ArrayRefParameter<"int64_t">:$axes, ArrayRefParameter<"int64_t">:$block,
    "ScaleKind":$scaleKind, "::mlir::DenseF64ArrayAttr":$scales,
    ArrayRefParameter<"int64_t">:$zeroPoints);
  let builders = [
    AttrBuilder<(ins "CodeType":$type, "ArrayRef<Grid>":$grids,
                     CArg<"ArrayRef<int64_t>", "{}">:$axes)>
  ];
  let hasCustomAssemblyFormat = 1;
  let extraClassDeclaration = [{
    /// Bytes of the given kind, with a tensor of scales for blocks that have
    /// a size along each axis. `kWholeAxis` leaves an axis out.
    static EncodingAttr getForBlocks(MLIRContext *context, ElementKind kind,
                                     ArrayRef<int64_t> blockShape);
    /// The same for any element, with its whole range, and any kind of scales.
    static EncodingAttr getForBlocks(MLIRContext *context, ElementKind kind,
                                     const BlockFormat &format,
                                     ArrayRef<int64_t> blockShape);
    static constexpr int64_t kWholeAxis = ShapedType::kDynamic;
    /// Bytes with a scale for each row of a tensor of this rank, or for each
    /// `size` elements of a row.
    static EncodingAttr getForRows(MLIRContext *context, int64_t rank,
                                   int64_t size = kWholeAxis,
                                   ElementKind kind = ElementKind::Integer);
    /// Integers that stand for themselves, less a zero point.
    static EncodingAttr getRaw(MLIRContext *context, CodeType type,
                               int64_t zeroPoint = 0);

    bool isInteger() const { return getKind() == ElementKind::Integer; }
    CodeType getCodeType() const { return {getBits(), getIsSigned()}; }
    IntegerType getStorageType() const;
    /// The element format as it is printed, without its range.
    std::string getElementName() const;
    bool isPerTensor() const { return getAxes().empty(); }
    bool hasScaleTensor() const { return getScaleKind() != ScaleKind::Listed; }

    /// The next four need listed scales, each of which belongs to a *channel*.
    int64_t getNumChannels() const { return getScales().size(); }
    /// A single scale gives the same grid for every `channel`.
    Grid getGrid(int64_t channel = 0) const;
    SmallVector<Grid> getGrids() const;
    EncodingAttr withAxes(ArrayRef<int64_t> axes) const;
    EncodingAttr withRange(int64_t min, int64_t max) const;

    /// The next four need a tensor of scales.
    BlockFormat getBlockFormat() const;
    /// The type of its elements.
    Type getScaleType() const;
    /// Whether blocks of a matrix of this shape are groups within its columns,
    /// whose products with bytes a layer can sum exactly.
    bool isForGroups(ArrayRef<int64_t> shape) const;
    /// The size of a block along each axis of a tensor of this shape.
    SmallVector<int64_t> getBlockShape(ArrayRef<int64_t> shape) const;

    /// Checks that the scales are listed, and suit a value of `type`'s shape.
    LogicalResult verifyShape(function_ref<InFlightDiagnostic()> emitError,
                              Type type) const;
    /// Checks that too, and that `type` is the storage of these codes.
    LogicalResult verifyCodes(function_ref<InFlightDiagnostic()> emitError,
                              Type type) const;
    /// Checks that the scales are a tensor, and that the blocks suit `type`.
    LogicalResult verifyBlocks(function_ref<InFlightDiagnostic()> emitError,
                               ShapedType type) const;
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

include "QuantOpt/Dialect/QuantOptProfile.td"

//===----------------------------------------------------------------------===//
// The plan
//===----------------------------------------------------------------------===//

def QuantOpt_LayerPlanAttr : QuantOpt_Attr<"LayerPlan", "layer_plan"> {
  let summary = "All that was decided for one layer";
  let description = [{
    The layer computes `encode(rotate((x - shift) * factor)) * codes + bias`,
    besides any bias of its own. Axes are those of `quantopt.matmul` and `quantopt.conv`,
    whatever layout the float model has.

    - `input` and `weights` are the encodings. An operand without one stays in
      float.
    - `shift` and `factor` have a value for each input channel, and `rotation` is
      the block of a `quantopt.rotate`.
    - `codes` are constant weights, already rounded. Those in groups are packed,
      and come with `scales` and perhaps `zero_points`. Those of an FP8 layer, whose
      `input` is `e4m3`, are a byte each, with `scales` for their blocks.
    - `row_means` has a value for each input channel of an FP8 layer. It has been taken
      out of all columns of `codes`, and is applied in float.
    - `bias` has a value for each output channel.
    - `shares_input` lets a skip connection read the codes of the input.
    - With `tied`, an embedding table that equals the weights is read from `codes`.
    - With `least_fill`, a `quantopt.fit` rounds the operands that are activations.
      If that value is under 1 and there is no `shift`, `bias` grows with the fitted scale.
    - `promoted` says that the layer left int8 to meet the error budget.

    ```mlir
    #quantopt.layer_plan<name = "fc", input = <u8, scale = 0.5>,
                         weights = <i8, scale = 0.25>,
                         codes = dense<[[1, 2], [3, 4]]> : tensor<2x2xi8>,
                         bias = dense<[0.01, -0.02]> : tensor<2xf32>>
    ```

    Constraints:

    - (C1) `shift`, `factor`, `bias` and `row_means` are vectors of `f32`, and the
      first two have the same length.
    - (C2) `codes` have an encoding, which describes them with one scale, or
      with one for each position on their last axis. Or they are a matrix of bytes,
      and have `scales`.
    - (C3) `rotation` is 0, or a block that `quantopt.rotate` takes.
    - (C4) `least_fill` is an `f32` from 0 to 1.
  }];
  let parameters = (ins
    "::mlir::StringAttr":$name,
    OptionalParameter<"EncodingAttr">:$input,
    OptionalParameter<"EncodingAttr">:$weights,
    OptionalParameter<"::mlir::ElementsAttr">:$shift,
    OptionalParameter<"::mlir::ElementsAttr">:$factor,
    DefaultValuedParameter<"int64_t", "0">:$rotation,
    OptionalParameter<"::mlir::ElementsAttr">:$codes,
    OptionalParameter<"::mlir::ElementsAttr">:$scales,
    OptionalParameter<"::mlir::ElementsAttr">:$zero_points,
    OptionalParameter<"::mlir::ElementsAttr">:$bias,
    DefaultValuedParameter<"bool", "false">:$shares_input,
    DefaultValuedParameter<"bool", "false">:$tied,
    OptionalParameter<"::mlir::FloatAttr">:$least_fill,
    DefaultValuedParameter<"bool", "false">:$promoted,
    OptionalParameter<"::mlir::ElementsAttr">:$row_means);
  let assemblyFormat = "`<` struct(params) `>`";
  let extraClassDeclaration = [{
    /// These convert from and to a form that can be changed.
    static LayerPlanAttr get(const LayerPlan &plan);
    static LayerPlanAttr getChecked(function_ref<InFlightDiagnostic()> emitError,
                                    const LayerPlan &plan);
    LayerPlan getValue() const;

    /// Whether the input gets its scales at run time.
    bool isPerToken() const { return getInput() && getInput().hasScaleTensor(); }
    bool isFP8() const { return getInput() && !getInput().isInteger(); }
    bool isGrouped() const { return getScales() && !isFP8(); }
    bool transformsInput() const {
      return getShift() || getFactor() || getRotation() > 0;
    }
  }];
}

def QuantOpt_MeasurementAttr : QuantOpt_Attr<"Measurement", "measurement"> {
  let summary = "How far a quantized function was measured to be from float";
  let description = [{
    `sqnr` and its budget `min_sqnr` are in decibels. They come from `samples`
    distinct samples, and cover the results that `outputs` names, or else all.
    For scores and labels, `changed_choices` is the share of the top choices that
    changed. For scores, `divergence` is the mean Kullback-Leibler divergence.
    `typical_sqnr` and `worst_sqnr` are those of the median and of the worst sample
    that was held out. A language model has its `perplexity`, and `float_perplexity`
    from before.

    ```mlir
    #quantopt.measurement<sqnr = 25.2, min_sqnr = 20.0, samples = 64>
    ```

    Constraints:

    - (C1) `outputs` are strings.
  }];
  let parameters = (ins
    "::mlir::FloatAttr":$sqnr, "::mlir::FloatAttr":$min_sqnr,
    "uint64_t":$samples, OptionalParameter<"::mlir::ArrayAttr">:$outputs,
    OptionalParameter<"::mlir::FloatAttr">:$changed_choices,
    OptionalParameter<"::mlir::FloatAttr">:$divergence,
    OptionalParameter<"::mlir::FloatAttr">:$typical_sqnr,
    OptionalParameter<"::mlir::FloatAttr">:$worst_sqnr,
    OptionalParameter<"::mlir::FloatAttr">:$perplexity,
    OptionalParameter<"::mlir::FloatAttr">:$float_perplexity);
  let assemblyFormat = "`<` struct(params) `>`";
}

def QuantOpt_PlanAttr : QuantOpt_Attr<"Plan", "plan"> {
  let summary = "All that was decided for one function";
  let description = [{
    `--quantopt-plan` writes it, and it stays on the function when that has been
    converted. The integer layers share their weights with it, so a saved module
    holds those once.

    `tensors` has encodings, by name, for marked tensors that other ops than
    `layers` read. With `float_tables`, embedding tables stay in float. Otherwise
    they get int8, except that large ones get `tables` if there is that.

    ```mlir
    #quantopt.plan<layers = [#quantopt.layer_plan<name = "fc">],
                   error = <sqnr = 25.2, min_sqnr = 20.0, samples = 64>>
    ```

    Constraints:

    - (C1) `layers` are plans for layers, with distinct names.
    - (C2) `tensors` are encodings with listed scales, and `tables` has a tensor
      of scales for groups along axis 0. For export, a marked tensor that `tensors`
      leaves out stays in float.
  }];
  let parameters = (ins
    "::mlir::ArrayAttr":$layers,
    OptionalParameter<"::mlir::DictionaryAttr">:$tensors,
    DefaultValuedParameter<"bool", "false">:$float_tables,
    OptionalParameter<"EncodingAttr">:$tables,
    OptionalParameter<"MeasurementAttr">:$error);
  let assemblyFormat = "`<` struct(params) `>`";
  let extraClassDeclaration = [{
    /// The plan of `function`; null if it has none.
    static PlanAttr of(Operation *function);
    llvm::StringMap<LayerPlanAttr> getLayersByName() const;
  }];
}

//===----------------------------------------------------------------------===//
// The back end
//===----------------------------------------------------------------------===//

def QuantOpt_KernelAttr : QuantOpt_Attr<"Kernel", "kernel"> {
  let summary = "The CPU kernel that a packed layer takes";
  let description = [{
    `operand_bits` is the width of what the kernel multiplies. If it multiplies
    bytes into 16-bit sums, it widens those after `run_steps` instructions, and
    takes weights of more than `dense_bits` from a sparse matrix. `products`
    counts the terms of a sum before packing added zeros, and is 0 if that is
    not known. A `paired` kernel adds inputs to weights before it multiplies, which
    saves a quarter of the multiplications.

    ```mlir
    #quantopt.kernel<panels, operand_bits = 8, run_steps = 2, products = 576>
    ```

    Constraints:

    - (C1) `operand_bits` is 8, 16, 32 or 64, and `dense_bits` at most 8.
    - (C2) `run_steps` is at most 2, and goes with panels of bytes. `paired` goes
      with panels or groups of bytes.
    - (C3) The op is a packed layer. Only a convolution is `depthwise`, and only
      one with 3x3 taps is `winograd`. Only a matrix product has `groups`.
  }];
  let parameters = (ins
    EnumParameter<QuantOpt_KernelKind>:$kind, "unsigned":$operand_bits,
    DefaultValuedParameter<"unsigned", "0">:$run_steps,
    DefaultValuedParameter<"unsigned", "8">:$dense_bits,
    DefaultValuedParameter<"uint64_t", "0">:$products,
    DefaultValuedParameter<"bool", "false">:$paired);
  let assemblyFormat = [{
    `<` $kind `,` struct($operand_bits, $run_steps, $dense_bits, $products, $paired) `>`
  }];
}

def QuantOpt_TargetAttr : AttrDef<QuantOpt_Dialect, "Target"> {
  let mnemonic = "target";
  let summary = "The target that a module's kernels have been selected for";
  let description = [{
    ```mlir
    module attributes {quantopt.target = #quantopt.target<"avx2">} {}
    ```
  }];
  let parameters = (ins StringRefParameter<>:$name);
  let assemblyFormat = "`<` $name `>`";
}

#endif // QUANTOPT_DIALECT_QUANTOPTATTRS_TD
