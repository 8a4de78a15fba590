//===- QuantOptLayerOps.td - Layers, attention and caches -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_DIALECT_QUANTOPTLAYEROPS_TD
#define QUANTOPT_DIALECT_QUANTOPTLAYEROPS_TD

include "QuantOpt/Dialect/QuantOptOpBase.td"

//===----------------------------------------------------------------------===//
// Layers
//===----------------------------------------------------------------------===//

class QuantOpt_LayerOp<string mnemonic, string ownFormat = "">
    : QuantOpt_Op<mnemonic, [
        AttrSizedOperandSegments, QuantOpt_LayerOpInterface, ReifiesShape,
        SingleBlock]> {
  dag layerArguments = (ins
    OperandTensor:$input, OperandTensor:$weights,
    Optional<AccumulatorTensor>:$bias, Variadic<AnyRankedTensor>:$extras,
    StrAttr:$name, OptionalAttr<QuantOpt_EncodingAttr>:$input_params,
    OptionalAttr<QuantOpt_EncodingAttr>:$weight_params,
    OptionalAttr<AffineMapArrayAttr>:$extra_maps, UnitAttr:$packed);
  let results = (outs AnyRankedTensor:$output);
  let regions = (region SizedRegion<1>:$epilogue);
  let assemblyFormat = [{
    $name $input `,` (`packed` $packed^)? $weights }] # ownFormat # [{
    (`bias` `(` $bias^ `:` type($bias) `)`)?
    (`extras` `(` $extras^ `:` type($extras) `)`)?
    attr-dict `:` type($input) `,` type($weights) `->` type($output) $epilogue
  }];
  let hasVerifier = 1;
  code layerDeclaration = [{ LayerGeometry getGeometry(); }];
  let extraClassDeclaration = layerDeclaration;
  let extraClassDefinition = [{
    LogicalResult $cppClass::reifyResultShapes(
        OpBuilder &builder, ReifiedRankedShapedTypeDims &shapes) {
      shapes.push_back(LayerOpInterface(*this).buildOutputSizes(builder));
      return success();
    }
  }];
}

def QuantOpt_MatmulOp : QuantOpt_LayerOp<"matmul",
    "(`scales` `(` $scales^ `:` type($scales) `)`)?"> {
  let summary = "Exact matrix product with an epilogue";
  let description = [{
    Multiplies an input `[B..., M..., K]` by weights `[B..., K, N]`:

    ```
    sum[b, m, n] = bias[n] + sum over k of
        (input[b, m, k] - input_zero_point) *
        (weights[b, k, n] - weight_zero_point[n])
    ```

    The first argument of the epilogue is the sum, an `i32` or an `i64`. Nothing
    saturates, so the sum is exact if it fits that type, which
    `--quantopt-to-integer` proves. The other arguments are elements of the
    `extras`, found through `extra_maps`. The epilogue yields an element of the
    result.

    With `packed`, the weights and the bias are the results of a `pack`, and
    both zero points are already accounted for in them. Operands that are all
    `f32` have no encodings; the CPU back end uses that form for float layers.

    ```mlir
    %y = quantopt.matmul "fc" %x, %w bias(%b : tensor<2xi32>) {
        input_params = #quantopt.encoding<u8, scale = 0.5, zero_point = 3>,
        weight_params = #quantopt.encoding<i8, scale = 0.25>}
        : tensor<?x4xi8>, tensor<4x2xi8> -> tensor<?x2xf32> {
    ^bb0(%sum: i32):
      %0 = quantopt.dequantize %sum <i32, scale = 0.125> : i32 to f32
      quantopt.yield %0 : f32
    }
    ```

    An encoding whose scales are a tensor takes them from `scales`, the input's
    first. The layer then applies the scales of both operands, so the sum and the
    bias are `f32`. With `g` for each block along `K`:

    ```
    sum[m, n] = bias[n] + sum over g of input_scale[m, g] * weight_scale[g, n] *
        (sum over k in g of input[m, k] * weights[k, n])
    ```

    The inner sum of integers is exact. For FP8, its order and its rounding are
    left to the target.

    Weights *in groups* go with an input of bytes, and are packed as `unpack`
    reads them. Their zero points, if they have any, are a third tensor in
    `scales`. A float element counts as a whole number of its smallest step, by
    which `weight_scale` is multiplied, so its inner sum is exact too. The rest is
    in `f32`, group by group and from left to right, with the bias last:

    ```
    total += f32(inner sum) * weight_scale[g, n] * input_scale[m, g]
    ```

    A scale for the whole row multiplies the total instead. With `packed`, the
    weights are panels of depth 4, and their scales and zero points of depth 1.

    Constraints, which `conv` shares:

    - (C1) The ranks and sizes agree as shown.
    - (C2) The operands and the sum are all integers or all `f32`. With
      `scales`, the operands are integers and the sum is an `f32`.
    - (C3) Integer operands have an encoding. Where that lists its scales, the
      input has one, and the weights at most one for each output channel. Packed
      weights have no such encoding.
    - (C4) The bias has the type of the sum. Packed weights require one.
    - (C5) Each extra has a map from the result's indices, in which every result
      is a dimension of matching size, or 0.
    - (C6) The epilogue has an argument for the sum and for each extra, holds
      only pure scalar ops, and yields the result's element type.
    - (C10) With `scales`, either the input is `i8` with a scale for each row,
      `K` is static and the weights are plain integers with listed scales. Or
      both are `e4m3`, the input in blocks of 1x128, and weights without batch
      dimensions in blocks of 128x128. The scales are row-major.
    - (C11) Or the weights are a static matrix in groups along `K`, whose sums fit
      in 32 bits, and the input is `i8` with a scale for each row or group.
  }];
  let arguments = !con(layerArguments, (ins Variadic<BlockScales>:$scales));
  let extraClassDeclaration = layerDeclaration # [{
    /// How many products of FP8 share a pair of scales.
    static constexpr int64_t kGroupSize = 128;
    /// The encodings that the input and the weights have if they are FP8.
    std::pair<EncodingAttr, EncodingAttr> getFP8Encodings();
    /// The shape of the weights before packing, without batch dimensions.
    SmallVector<int64_t, 2> getWeightMatrixShape();
  }];
}

def QuantOpt_ConvOp : QuantOpt_LayerOp<"conv"> {
  let summary = "Exact channels-last convolution with an epilogue";
  let description = [{
    Convolves an input `[N, S..., groups * C]` with weights
    `[K..., C, groups * F]` into a result `[N, O..., groups * F]`. The input is
    padded with its zero point. In all else the op is like `matmul`.

    ```mlir
    %y = quantopt.conv "conv1" %x, %w {
        strides = array<i64: 2, 2>, dilations = array<i64: 1, 1>,
        pad_low = array<i64: 1, 1>, pad_high = array<i64: 1, 1>,
        input_params = #quantopt.encoding<u8, scale = 0.5>,
        weight_params = #quantopt.encoding<i8, scale = 0.25>}
        : tensor<?x8x8x3xi8>, tensor<3x3x3x16xi8> -> tensor<?x4x4x16xi32> {
    ^bb0(%sum: i32):
      quantopt.yield %sum : i32
    }
    ```

    Constraints, besides those of `matmul`:

    - (C7) For each spatial dimension there is a positive stride and dilation,
      and padding that is not negative.
    - (C8) The weights and the channels are static.
    - (C9) A static result size is at most the number of windows that fit. A
      dynamic one is that number.
  }];
  let arguments = !con(layerArguments, (ins
    DenseI64ArrayAttr:$strides, DenseI64ArrayAttr:$dilations,
    DenseI64ArrayAttr:$pad_low, DenseI64ArrayAttr:$pad_high,
    DefaultValuedAttr<ConfinedAttr<I64Attr, [IntPositive]>, "1">:$groups));
}

def QuantOpt_YieldOp : QuantOpt_Op<"yield", [
    ParentOneOf<["MatmulOp", "ConvOp", "AttentionOp", "RowsOp"]>, ReturnLike,
    Terminator]> {
  let summary = "Gives the values of a region";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
}

def QuantOpt_PackOp : QuantOpt_Op<"pack", [ReifiesShape]> {
  let summary = "Lays weights out for a kernel";
  let description = [{
    Turns weights `[B..., K..., C, G * F]` into panels
    `[B..., G, ceil(F / width), K..., ceil(C / depth), width, depth]`. A kernel
    reads a panel from front to back, `depth` input channels of `width` output
    channels at a time. Panels hold `weight - weight_zero_point`, and zeros
    where they overhang. The result type gives `G`, `width` and `depth`.

    `offsets`, of shape `[B..., G * F]`, is where each sum starts: the bias less
    the input's zero point times the column's sum. That leaves the kernel to
    multiply raw codes.

    The op folds on constants, and runs with the model otherwise.

    ```mlir
    %panels, %offsets = quantopt.pack %w bias(%b : tensor<20xi32>) {
        input_zero_point = 3, weight_params = #quantopt.encoding<i8, scale = 0.25>}
        : tensor<7x20xi8> -> tensor<1x2x4x16x2xi8>, tensor<20xi32>
    ```

    Constraints:

    - (C1) The ranks and sizes agree as shown.
    - (C2) The operands and results are all integers or all `f32`, and the bias
      has the type of the offsets.
    - (C3) Integer weights list at most a scale for each output channel.
    - (C4) The panels' type can hold every code less its zero point.
  }];
  let arguments = (ins
    OperandTensor:$weights, Optional<AccumulatorTensor>:$bias,
    OptionalAttr<QuantOpt_EncodingAttr>:$weight_params,
    DefaultValuedAttr<I64Attr, "0">:$input_zero_point);
  let results = (outs OperandTensor:$panels, AccumulatorTensor:$offsets);
  let assemblyFormat = [{
    $weights (`bias` `(` $bias^ `:` type($bias) `)`)? attr-dict `:`
    type($weights) `->` type($panels) `,` type($offsets)
  }];
  let hasVerifier = 1;
  let hasFolder = 1;
  let extraClassDeclaration = [{
    int64_t getBatchRank() { return getOffsets().getType().getRank() - 1; }
    PanelLayout getLayout() { return {getPanels().getType(), getBatchRank()}; }

    /// The narrowest type for the panels of such weights; null if none fits.
    static Type getPanelElementType(EncodingAttr weightParams);
  }];
}

//===----------------------------------------------------------------------===//
// Attention and caches
//===----------------------------------------------------------------------===//

def QuantOpt_AttentionOp : QuantOpt_Op<"attention", [
    AttrSizedOperandSegments, ReifiesShape]> {
  let summary = "Two matrix products with a softmax between them";
  let description = [{
    The back end forms this op, so that one kernel runs all three steps and the
    scores never reach memory. Its loops are `(b..., m, n, c)`: the batches, the
    queries, the keys and the channels. `sizes` has the extents of all but the
    last, which is `depth` for the first product and the result's last axis for
    the second.

    ```
    s[b, m, n] = score(sum over c of queries[b, m, c] * keys[b, n, c],
                       m, n, extras[b, m, n]...)
    p[b, m, n] = exp(s[b, m, n]) / sum over n of exp(s[b, m, n])
    result[b, m, c] = sum over n of weight(p[b, m, n]) * values[b, n, c]
    ```

    Each tensor is read through its entry in `maps`, so heads can be shared or
    interleaved without a copy. A `weight` region, if there is one, takes 0 to 0.
    With `safe`, a query whose scores are all `-inf` gets zeros, and not NaN.

    A product whose operands have encodings is an exact `i32` sum of their codes
    less their zero points. Otherwise its operands are converted to `f32`, and
    multiplied by their `key_scales` or `value_scales`. With `narrow`, the kernel
    may round those floats to 16 bits with a scale for each row, or to TF32.

    ```mlir
    %y = quantopt.attention "self" %q, %k, %v sizes(%m, %n) {depth = 64, maps = [
        affine_map<(m, n, c) -> (m, c)>, affine_map<(m, n, c) -> (n, c)>,
        affine_map<(m, n, c) -> (n, c)>]}
        : (tensor<?x64xf32>, tensor<?x64xf32>, tensor<?x64xf32>, index, index)
        -> tensor<?x64xf32> {
    ^bb0(%sum: f32, %query: index, %key: index):
      quantopt.yield %sum : f32
    } {}
    ```

    Constraints:

    - (C1) There is a size for each loop but the last, the result's last axis is
      static, and each tensor has a map from the loops to its indices.
    - (C2) `score` takes the sum, `m`, `n` and an element of each extra, and
      gives an `f32`. `weight` takes an `f32`.
    - (C3) Both operands of a product have an encoding, or neither. The encodings
      are per tensor, of at most 8 bits.
    - (C4) A `narrow` op has no encodings, and no `weight` region.
  }];
  let arguments = (ins
    AnyRankedTensor:$queries, AnyRankedTensor:$keys, AnyRankedTensor:$values,
    Optional<AnyRankedTensor>:$key_scales, Optional<AnyRankedTensor>:$value_scales,
    Variadic<AnyRankedTensor>:$extras, Variadic<Index>:$sizes,
    StrAttr:$name, AffineMapArrayAttr:$maps, ConfinedAttr<I64Attr, [IntPositive]>:$depth,
    OptionalAttr<QuantOpt_EncodingAttr>:$query_params,
    OptionalAttr<QuantOpt_EncodingAttr>:$key_params,
    OptionalAttr<QuantOpt_EncodingAttr>:$weight_params,
    OptionalAttr<QuantOpt_EncodingAttr>:$value_params, UnitAttr:$safe,
    UnitAttr:$narrow);
  let results = (outs RankedTensorOf<[I32, F32]>:$output);
  let regions = (region SizedRegion<1>:$score, MaxSizedRegion<1>:$weight);
  let assemblyFormat = [{
    $name $queries `,` $keys `,` $values
    (`key_scales` `(` $key_scales^ `)`)? (`value_scales` `(` $value_scales^ `)`)?
    (`extras` `(` $extras^ `)`)? `sizes` `(` $sizes `)`
    attr-dict `:` functional-type(operands, results) $score $weight
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The arguments of `score` ahead of the extras.
    enum ScoreArgument : uint8_t { Sum, Query, Key, FirstExtra };

    AffineMap getMap(OpOperand &tensor) {
      return cast<AffineMapAttr>(getMaps()[tensor.getOperandNumber()]).getValue();
    }
  }];
}

def QuantOpt_RowsOp : QuantOpt_Op<"rows", [IsolatedFromAbove, ReifiesShape]> {
  let summary = "Ops that run as one kernel, a row at a time";
  let description = [{
    The back end forms this op. It means the same as its body, whose arguments
    are the inputs. A *row* is a position along all axes of the first result but
    its last. Of the tensors in the body, only the results reach memory.

    ```mlir
    %codes, %scales = quantopt.rows "fc" %x
        : (tensor<?x64xf32>) -> (tensor<?x64xi8>, tensor<?x1xf32>) {
    ^bb0(%floats: tensor<?x64xf32>):
      %0 = quantopt.rotate %floats block 64 : tensor<?x64xf32>
      %1, %2 = quantopt.encode %0 <i8 in [-127, 127], axes = [0], scale = f32>
          : tensor<?x64xf32> to tensor<?x64xi8>, tensor<?x1xf32>
      quantopt.yield %1, %2 : tensor<?x64xi8>, tensor<?x1xf32>
    }
    ```

    Constraints:

    - (C1) The body takes the types of the inputs, and yields those of the
      results, of which there is at least one.
  }];
  let arguments = (ins StrAttr:$name, Variadic<AnyType>:$inputs);
  let results = (outs Variadic<AnyRankedTensor>:$outputs);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    $name $inputs attr-dict `:` functional-type($inputs, $outputs) $body
  }];
  let extraClassDeclaration = [{
    /// Computes the sizes of a `tensor` in the body from the op's inputs.
    SmallVector<OpFoldResult> buildSizes(OpBuilder &builder, Value tensor);
  }];
  let hasVerifier = 1;
}

def QuantOpt_AppendOp : Op<QuantOpt_Dialect, "append", [
    MemoryEffects<[MemRead, MemWrite]>,
    DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Adds to a cache, and gives all that it then holds";
  let description = [{
    A *cache* is a mutable `ml_program.global` with one dynamic axis, along which
    it starts empty and grows. The op means the same as loading the global,
    concatenating the input to it and storing that, but takes time only for the
    input. If more than `capacity` would not fit along the axis, the call fails
    and all caches stay as they were.

    ```mlir
    ml_program.global private mutable @keys : tensor<3x?x64xf32>
    func.func @step(%new: tensor<3x1x64xf32>) -> tensor<3x?x64xf32> {
      %all = quantopt.append %new to @keys capacity 2048
          : tensor<3x1x64xf32> to tensor<3x?x64xf32>
      return %all : tensor<3x?x64xf32>
    }
    ```

    Constraints:

    - (C1) The result has one dynamic axis, and the input differs from it at most
      in the size of that.
    - (C2) The symbol is a mutable global of the result's type.
  }];
  let arguments = (ins AnyRankedTensor:$input, FlatSymbolRefAttr:$cache,
                       ConfinedAttr<I64Attr, [IntPositive]>:$capacity);
  let results = (outs AnyRankedTensor:$output);
  let assemblyFormat = [{
    $input `to` $cache `capacity` $capacity attr-dict `:` type($input) `to` type($output)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The axis along which a cache of `type` grows.
    static int64_t getAxis(ShapedType type);
  }];
}

#endif // QUANTOPT_DIALECT_QUANTOPTLAYEROPS_TD
