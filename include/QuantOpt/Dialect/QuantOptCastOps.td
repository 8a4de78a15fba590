//===- QuantOptCastOps.td - Ops between floats and codes ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_DIALECT_QUANTOPTCASTOPS_TD
#define QUANTOPT_DIALECT_QUANTOPTCASTOPS_TD

include "QuantOpt/Dialect/QuantOptOpBase.td"

//===----------------------------------------------------------------------===//
// Calibration
//===----------------------------------------------------------------------===//

def QuantOpt_CalibrateOp : QuantOpt_Op<"calibrate", [
    AllTypesMatch<["input", "output"]>, ReifiesShape]> {
  let summary = "Marks a tensor for quantization";
  let description = [{
    Returns its operand. `--quantopt-calibrate` attaches the `histogram` of the
    values that passed through, and `--quantopt-fold-qparams` then replaces the
    op with a `fake_quant`.

    `channel_axes` marks constant weights, which need no histogram, and lists
    the axes that make up their output channels. The first `group_rank` of them
    count a convolution's groups.

    A `fixed` range takes the place of the search, if the histogram fits in it:
    `probability` for logistic and softmax, `unit` for tanh and L2 normalization,
    or `log_probability`.

    ```mlir
    %y = quantopt.calibrate "fc1.input" %x : tensor<?x4xf32>
    ```

    Constraints:

    - (C1) `channel_axes` are distinct, static axes of the operand.
    - (C2) The name is UTF-8 text without a NUL.
  }];
  let arguments = (ins RankedTensorOf<FloatTypes>:$input, StrAttr:$name,
                       OptionalAttr<DenseI64ArrayAttr>:$channel_axes,
                       OptionalAttr<QuantOpt_HistogramAttr>:$histogram,
                       DefaultValuedAttr<I64Attr, "0">:$group_rank,
                       OptionalAttr<QuantOpt_FixedRange>:$fixed);
  let results = (outs RankedTensorOf<FloatTypes>:$output);
  let builders = [
    OpBuilder<(ins "Value":$input, "StringRef":$name), [{
      build($_builder, $_state, input, name, nullptr, nullptr, 0, nullptr);
    }]>
  ];
  let assemblyFormat = "$name $input (`fixed` $fixed^)? attr-dict `:` type($input)";
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Casts
//===----------------------------------------------------------------------===//

class QuantOpt_CastOp<string mnemonic, list<Trait> traits = []>
    : QuantOpt_Op<mnemonic, traits # [QuantOpt_CastOpInterface, ReifiesShape]> {
  let hasVerifier = 1;
  let hasFolder = 1;
  let extraClassDefinition = [{
    LogicalResult $cppClass::verify() { return detail::verifyCast(*this); }
    LogicalResult $cppClass::reifyResultShapes(
        OpBuilder &builder, ReifiedRankedShapedTypeDims &shapes) {
      return detail::reifyOperandShape(*this, builder, shapes);
    }
  }];
}

def QuantOpt_QuantizeOp : QuantOpt_CastOp<"quantize"> {
  let summary = "Rounds floats to codes";
  let description = [{
    Computes `clamp(round(x / scale) + zero_point)` in `f32`. Infinities
    saturate, and NaN is read as zero. Folds on constants.

    ```mlir
    %q = quantopt.quantize half_even %x <u8, scale = 0.02, zero_point = 3>
        : tensor<?x4xf32> to tensor<?x4xi8>
    ```

    Constraints, which all four casts share:

    - (C1) The operand and the result have the same shape.
    - (C2) Integers have the storage type of their encoding.
    - (C3) The scales are listed, one for each position along `axes`, which are
      static. A scalar cast in an epilogue refers to the layer's result.
    - (C4) Codes that are rounded to have at most 16 bits, and only `requantize`
      rounds in `fixed_point`.
  }];
  let arguments = (ins Floats:$input, QuantOpt_EncodingAttr:$params,
                       QuantOpt_Rounding:$rounding);
  let results = (outs Codes:$output);
  let assemblyFormat = [{
    $rounding $input $params attr-dict `:` type($input) `to` type($output)
  }];
  let extraClassDeclaration = [{
    EncodingAttr getTargetParams() { return getParams(); }
  }];
}

def QuantOpt_DequantizeOp : QuantOpt_CastOp<"dequantize"> {
  let summary = "Turns codes into the floats that they stand for";
  let description = [{
    Computes `f32(code - zero_point) * scale` in `f32`. It does not fold on
    constants, which would turn quantized weights back into floats.

    ```mlir
    %x = quantopt.dequantize %q <i8, axes = [1], scale = [0.5, 0.25]>
        : tensor<4x2xi8> to tensor<4x2xf32>
    ```

    The constraints are those of `quantize`.
  }];
  let arguments = (ins Codes:$input, QuantOpt_EncodingAttr:$params);
  let results = (outs Floats:$output);
  let assemblyFormat = [{
    $input $params attr-dict `:` type($input) `to` type($output)
  }];
  let hasFolder = 0;
  let extraClassDeclaration = [{
    EncodingAttr getSourceParams() { return getParams(); }
  }];
}

def QuantOpt_RequantizeOp : QuantOpt_CastOp<"requantize"> {
  let summary = "Moves codes to another grid";
  let description = [{
    Computes `clamp(round(f32(code - from.zero_point) * m) + to.zero_point)`,
    where `m` is `from.scale / to.scale`, divided in `f64` and rounded to `f32`.
    A narrowed range of codes expresses a ReLU or another clamp.

    With `fixed_point`, it multiplies as TFLite does, with no floats: by a 31-bit
    fraction with double rounding, or for 64-bit codes by a 15-bit one.

    ```mlir
    %q = quantopt.requantize half_even %sum <i32, scale = 0.001>
        to <u8, scale = 0.02> : tensor<?x4xi32> to tensor<?x4xi8>
    ```

    Constraints, besides those of `quantize`:

    - (C5) If both sides have `axes`, they are the same.
    - (C6) `m` is finite.
  }];
  let arguments = (ins Codes:$input, QuantOpt_EncodingAttr:$from,
                       QuantOpt_EncodingAttr:$to, QuantOpt_Rounding:$rounding);
  let results = (outs Codes:$output);
  let assemblyFormat = [{
    $rounding $input $from `to` $to attr-dict `:` type($input) `to`
    type($output)
  }];
  let extraClassDeclaration = [{
    EncodingAttr getSourceParams() { return getFrom(); }
    EncodingAttr getTargetParams() { return getTo(); }

    /// Whether the two sets of parameters meet (C5) and (C6).
    static bool canConvert(EncodingAttr from, EncodingAttr to);
  }];
}

def QuantOpt_FakeQuantOp : QuantOpt_CastOp<"fake_quant", [
    AllTypesMatch<["input", "output"]>]> {
  let summary = "Rounds floats to the values that codes can stand for";
  let description = [{
    A `quantize` followed by a `dequantize`. It does not fold on constants,
    because `--quantopt-to-integer` needs the encoding of the weights.

    ```mlir
    %y = quantopt.fake_quant half_even %x <u8, scale = 0.02> : tensor<?x4xf32>
    ```

    The constraints are those of `quantize`.
  }];
  let arguments = (ins Floats:$input, QuantOpt_EncodingAttr:$params,
                       QuantOpt_Rounding:$rounding,
                       OptionalAttr<StrAttr>:$name);
  let results = (outs Floats:$output);
  let assemblyFormat = [{
    ($name^)? $rounding $input $params attr-dict `:` type($input)
  }];
  let extraClassDeclaration = [{
    EncodingAttr getTargetParams() { return getParams(); }
  }];
}

//===----------------------------------------------------------------------===//
// Fitted ranges
//===----------------------------------------------------------------------===//

defvar LeastFill = ConfinedAttr<F32Attr, [AttrConstraint<
    CPred<"llvm::cast<FloatAttr>($_self).getValueAsDouble() >= 0 && "
          "llvm::cast<FloatAttr>($_self).getValueAsDouble() <= 1">,
    "from 0 to 1">]>;

def QuantOpt_FitOp : QuantOpt_Op<"fit", [
    AllShapesMatch<["floats", "codes"]>, ReifiesShape]> {
  let summary = "Rounds floats to codes, with a scale that suits each sample";
  let description = [{
    A *sample* is one position along `axes`, such as an image in a batch. It gets
    the encoding's scale if it fits that range and fills at least `least_fill` of
    it. Any other sample gets the smallest scale that clips nothing. The zero point
    never changes. With `high` and `low` for the highest and the lowest code less
    the zero point, it computes in `f32`:

    ```
    need  = largest x * (1 / high) or x * (1 / low) in the sample
    scale = usual                 if least_fill * usual <= need <= usual, or need is 0
            max(need, 2^-60)      otherwise
    code  = clamp(roundeven(x * (1 / scale)) + zero_point)
    ```

    A side of zero that has no codes is left out of `need`, so its values become
    zero. A sample that holds NaN or an infinity gets NaN for its scale, and its
    codes are left to the target.

    ```mlir
    %codes, %scales = quantopt.fit %x <u8, scale = 0.02> axes [0] least_fill 0.25
        : tensor<?x8x8x3xf32> to tensor<?x8x8x3xi8>, tensor<?xf32>
    ```

    Constraints:

    - (C1) The floats and the codes have the same shape.
    - (C2) The encoding lists one scale, and has integers of at most 16 bits, with
      zero among their values.
    - (C3) `axes` are distinct axes of the floats, and the scales have their sizes.
  }];
  let arguments = (ins RankedTensorOf<[F32]>:$floats, QuantOpt_EncodingAttr:$params,
                       DenseI64ArrayAttr:$axes, LeastFill:$least_fill);
  let results = (outs RankedTensorOf<[I8, I16]>:$codes, RankedTensorOf<[F32]>:$scales);
  let builders = [
    OpBuilder<(ins "Value":$floats, "EncodingAttr":$params, "ArrayRef<int64_t>":$axes,
                   "FloatAttr":$leastFill)>
  ];
  let assemblyFormat = [{
    $floats $params `axes` $axes `least_fill` $least_fill attr-dict `:`
    type($floats) `to` type($codes) `,` type($scales)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// Maps the indices of an element to those of its scale.
    AffineMap getScaleMap();
    /// The encoding with a scale of 1, for the codes without their scales.
    EncodingAttr getStepParams();
  }];
}

def QuantOpt_GuessScalesOp : Op<QuantOpt_Dialect, "guess_scales"> {
  let summary = "The scales of a `fit`, which the kernel that uses them will settle";
  let description = [{
    The back end forms this op, so that a `fit` can join the epilogue of the layer
    before it. The scales start as `usual`. One kernel passes them to a `to_steps`,
    and has replaced the wrong ones by the time that it ends. All other readers
    come after that kernel.

    ```mlir
    %scales = quantopt.guess_scales 0.02 (%batch) : tensor<?xf32>
    ```

    Constraints:

    - (C1) The result has at most one axis, and a size if that axis is dynamic.
  }];
  let arguments = (ins F32Attr:$usual, Optional<Index>:$size);
  let results = (outs Res<TensorRankOf<[F32], [0, 1]>, "", [MemAlloc]>:$scales);
  let assemblyFormat = "$usual (` ` `(` $size^ `)`)? attr-dict `:` type($scales)";
  let hasVerifier = 1;
}

def QuantOpt_ToStepsOp : QuantOpt_Op<"to_steps", [
    Elementwise, Vectorizable, SameOperandsAndResultType]> {
  let summary = "Divides one element of a `fit` by the scale of its sample";
  let description = [{
    The back end forms this op, in an epilogue or a generic. `scale` is an element
    of a `guess_scales`. The kernel keeps the extremes of the values that pass
    through the op. If a sample then needs another scale, as `fit` defines that, the
    kernel computes the sample again. `is_magnitude` promises that no value but a NaN
    has its sign bit set, so that one maximum finds both extremes.

    ```mlir
    %steps = quantopt.to_steps %x, %scale <u8, scale = 0.02> least_fill 0.25 : f32
    ```
  }];
  defvar Lanes = AnyTypeOf<[F32, FixedVectorOfAnyRank<[F32]>]>;
  let arguments = (ins Lanes:$value, Lanes:$scale, QuantOpt_EncodingAttr:$params,
                       LeastFill:$least_fill, UnitAttr:$is_magnitude);
  let results = (outs Lanes:$steps);
  let assemblyFormat = [{
    $value `,` $scale $params `least_fill` $least_fill attr-dict `:` type($steps)
  }];
}

//===----------------------------------------------------------------------===//
// Scaled blocks
//===----------------------------------------------------------------------===//

defvar BlockFloats = RankedTensorOf<[F16, BF16, F32]>;
defvar BlockCodes = RankedTensorOf<[I8]>;
defvar BlockScales = RankedTensorOf<[F32, I16, I8]>;

class QuantOpt_BlockCastOp<string mnemonic>
    : QuantOpt_Op<mnemonic, [AllShapesMatch<["floats", "codes"]>,
                             QuantOpt_BlockCastOpInterface, ReifiesShape]> {
  dag blockAttributes = (ins QuantOpt_EncodingAttr:$params,
                             UnitAttr:$column_major);
  let hasVerifier = 1;
  code castDeclaration = [{
    BlockLayout getLayout() {
      return {getParams().getBlockShape(getCodes().getType().getShape()),
              getColumnMajor()};
    }
  }];
  let extraClassDeclaration = castDeclaration;
  let extraClassDefinition = [{
    LogicalResult $cppClass::verify() { return detail::verifyBlockCast(*this); }
  }];
}

def QuantOpt_EncodeOp : QuantOpt_BlockCastOp<"encode"> {
  let summary = "Chooses a scale for each block, and rounds floats to codes";
  let description = [{
    Cuts the operand into blocks, which may be ragged at its far edges, and
    computes for each, in `f32`:

    ```
    a     = max(largest finite magnitude, 1e-8)
    scale = a / max
    code  = round(x * (max / a))
    ```

    `max` is 448 for `e4m3`, 57344 for `e5m2`, and the highest code for
    integers. Ties go to even. In FP8, infinities saturate and NaN becomes `0x7F`.
    Signed integers have no code for either, so there a block that holds one gets NaN
    for its scale, and 0 for its codes. Folds on constants.

    Other encodings have `code = round(x / scale)`, and these scales:

    | Encoding | Scale |
    | --- | --- |
    | `bf16` | `a / max`, rounded up |
    | unsigned integers | `high / max - low / max`, for a range that includes 0 and 1e-8; the zero point is `round(-low / scale)`, and is added to the code |
    | `e8m0_floor` | `2^(floor(log2(a)) - floor(log2(max)))`, as OCP MX has it, which may clip the largest value |
    | `e8m0_ceil` | `a / max`, rounded up to a power of two |
    | `e4m3 * S` | `S` times `a / (max * S)`, which is rounded within `[2^-6, 448]`, as NVFP4 has it |

    For the last three, `a` has no floor, and a block that holds NaN or infinity
    gets NaN for its scale. E8M0 goes down to 2^-127.

    The scales have the rank of the operand. With `column_major` they are
    transposed, and each column is padded to a multiple of 4 with the scale of
    an empty block, which is the layout that TurboMind and DeepGEMM read.

    ```mlir
    %codes, %scales = quantopt.encode %x
        <e4m3, axes = [0, 1], block = [1, 128], scale = f32>
        : tensor<?x130xbf16> to tensor<?x130xi8>, tensor<?x2xf32>
    ```

    Constraints, which `decode` shares:

    - (C1) The floats and the codes have the same shape.
    - (C2) The encoding has a tensor of scales. The operand has at least one
      axis, among them all `axes`, and the others are static. A block has at most
      2^40 elements.
    - (C3) `column_major` applies to matrices.
    - (C4) The scales have the shape described above, and the encoding's type.
    - (C5) Zero points of the same shape come with unsigned integers, and only
      with those. They are never `column_major`.
  }];
  let arguments = !con((ins BlockFloats:$floats), blockAttributes);
  let results = (outs BlockCodes:$codes, BlockScales:$scales,
                      Optional<BlockCodes>:$zero_points);
  let builders = [
    OpBuilder<(ins "Value":$floats, "EncodingAttr":$params)>
  ];
  let assemblyFormat = [{
    $floats $params (`column_major` $column_major^)? attr-dict `:`
    type($floats) `to` type($codes) `,` type($scales) (`,` type($zero_points)^)?
  }];
  let hasFolder = 1;
}

def QuantOpt_DecodeOp : QuantOpt_BlockCastOp<"decode"> {
  let summary = "Turns codes and a tensor of scales into floats";
  let description = [{
    Computes `f32(code - zero_point) * scale`, and rounds it to the result's type.
    Like `dequantize`, it does not fold on constants.

    ```mlir
    %x = quantopt.decode %codes, %scales
        <e4m3, axes = [0, 1], block = [1, 128], scale = f32> column_major
        : tensor<6x256xi8>, tensor<2x8xf32> to tensor<6x256xbf16>
    ```

    The constraints are those of `encode`.
  }];
  let arguments = !con((ins BlockCodes:$codes, BlockScales:$scales,
                            Optional<BlockCodes>:$zero_points),
                       blockAttributes);
  let results = (outs BlockFloats:$floats);
  let assemblyFormat = [{
    $codes `,` $scales (`,` $zero_points^)? $params
    (`column_major` $column_major^)? attr-dict `:`
    type($codes) `,` type($scales) (`,` type($zero_points)^)? `to` type($floats)
  }];
  let extraClassDeclaration = castDeclaration # [{
    /// Applies the op to constants. Returns null if an operand is none.
    ElementsAttr evaluate();
  }];
}

def QuantOpt_UnpackOp : QuantOpt_Op<"unpack"> {
  let summary = "Reads codes that are packed into bytes";
  let description = [{
    Gives each code a byte, and extends the sign of signed integers. It does not
    fold, so a module holds narrow weights in as few bits as they have.

    Each column is packed on its own, in bundles of 32 codes that take
    `4 * bits` bytes. The last bundle is filled with zeros. The bits are split
    into planes, one for each power of two in `bits`, and the widest plane has
    the lowest bits. So 7 bits are planes of 4, 2 and 1. For a plane of `width`
    bits that starts at bit `first`, code `4 * step + lane` of a bundle is at:

    ```
    byte  = 4 * (first + step / (8 / width)) + lane
    shift = step % (8 / width) * width
    ```

    A shift and a mask thus turn four bytes into four neighbouring codes, which
    is what a dot-product instruction takes.

    ```mlir
    %codes = quantopt.unpack %bytes <i4, axes = [0, 1], block = [32, 1], scale = bf16>
        : tensor<32x8xi8> to tensor<50x8xi8>
    ```

    Constraints:

    - (C1) The encoding has at most 8 bits, and the shapes agree as described.
      No size is 0.
  }];
  defvar Matrix = RankedTensorOf<[I8], [HasStaticShapePred, HasAnyRankOfPred<[2]>],
                                 "static matrix">;
  let arguments = (ins Matrix:$bytes, QuantOpt_EncodingAttr:$params);
  let results = (outs Matrix:$codes);
  let assemblyFormat = [{
    $bytes $params attr-dict `:` type($bytes) `to` type($codes)
  }];
  let hasVerifier = 1;
}

def QuantOpt_RotateOp : QuantOpt_Op<"rotate", [
    AllTypesMatch<["input", "output"]>, ReifiesShape]> {
  let summary = "Multiplies blocks of the last axis by a Hadamard matrix";
  let description = [{
    This spreads a large value over its block, so that one scale serves a whole
    token. For `h` = 1, 2, 4 and so on below `block`, each pair of elements `h`
    apart becomes their sum and their difference. Nothing is normalized, so
    rotating twice multiplies by `block`.

    ```mlir
    %y = quantopt.rotate %x block 64 : tensor<?x576xf32>
    ```

    Constraints:

    - (C1) `block` is a power of two from 2 to 256, and divides the last axis,
      which is static.
  }];
  let arguments = (ins RankedTensorOf<[F32]>:$input, I64Attr:$block);
  let results = (outs RankedTensorOf<[F32]>:$output);
  let assemblyFormat = "$input `block` $block attr-dict `:` type($input)";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    static bool isValidBlock(int64_t block);
  }];
}

#endif // QUANTOPT_DIALECT_QUANTOPTCASTOPS_TD
