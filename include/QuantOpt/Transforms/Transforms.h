//===- Transforms.h - Rewrites that several passes share ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_TRANSFORMS_TRANSFORMS_H
#define QUANTOPT_TRANSFORMS_TRANSFORMS_H

#include "QuantOpt/Dialect/QuantOptOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/PatternMatch.h"

namespace mlir::quantopt {

/// What `--quantopt-import` does.
LogicalResult importModule(ModuleOp module);

/// What `--quantopt-normalize` does, which includes `importModule`.
LogicalResult normalize(ModuleOp module);

using PopulateFn = void (*)(RewritePatternSet &);

/// Applies the given sets of patterns until nothing changes, together with
/// folding, upstream's canonicalizations and the folding of constant layouts.
void applyPatterns(Operation *op, ArrayRef<PopulateFn> sets);

/// Eliminates common subexpressions.
void mergeDuplicates(Operation *op);

/// Folds transposes and reshapes of constants, resources included.
void populateConstantLayoutPatterns(RewritePatternSet &patterns);

/// Turns the generics that front ends use for casts into QuantOpt's ops.
void populateRecogniseCastPatterns(RewritePatternSet &patterns);

/// Moves transposes towards the results, where those around neighbouring
/// channels-last layers cancel.
void populateSinkTransposePatterns(RewritePatternSet &patterns);

/// Moves `dequantize` past ops that only move data, to meet contractions.
void populateSinkDequantizePatterns(RewritePatternSet &patterns);

/// Moves `quantize` ahead of ops that only move or select data, and merges it
/// with a `dequantize` that it meets.
void populateHoistQuantizePatterns(RewritePatternSet &patterns);

/// Looks through the clamps ahead of `op`. Returns what they clamp, and
/// parameters whose range of codes does their work.
std::pair<Value, ParamsAttr> absorbClamps(QuantizeOp op);

/// Moves `dequantize` ahead of ops that move or select codes.
void populateHoistDequantizePatterns(RewritePatternSet &patterns);

/// Give elementwise ops between casts TFLite's integer arithmetic, or a table.
void populateIntegerOnlyPatterns(RewritePatternSet &patterns);
/// Computes what else it can with scaled integers.
void convertToFixedPoint(ModuleOp module);
/// Reports an op that is left to compute with floats when the model runs.
LogicalResult checkIntegerOnly(ModuleOp module);

/// These move the casts at the boundaries of entry points out of them, and
/// back.
void makePortsInteger(ModuleOp module);
void makePortsFloat(ModuleOp module);

/// Leaves the marked tensors in float.
void eraseMarks(Operation *root);

/// Turn contractions of integers, and of `f32`, into layer ops.
void populateRaiseIntegerPatterns(RewritePatternSet &patterns);
void populateRaiseFloatPatterns(RewritePatternSet &patterns);

/// Fuses elementwise generics where nothing costly is computed twice.
void populateElementwiseFusionPatterns(RewritePatternSet &patterns);

/// Moves the elementwise users of layer ops into their epilogues.
void populateEpilogueFusionPatterns(RewritePatternSet &patterns);

/// Takes a reshape from between an elementwise op and the layer or elementwise
/// op that it could fuse with.
void populateReshapeFusionPatterns(RewritePatternSet &patterns);

/// Moves padding with the zero point into convolutions.
void populatePaddingFusionPatterns(RewritePatternSet &patterns);

/// Replaces casts with the `arith` ops that define them.
void populateExpandCastPatterns(RewritePatternSet &patterns);

/// Builds what a tensor cast does, in `arith` ops, for any `input` tensor.
Value expandCast(OpBuilder &builder, QuantCastOpInterface op, Value input);

/// Has a layer with one group multiply by signed bytes, if its 8-bit weights
/// less their zero points would not fit in those.
void centerWeights(RewriterBase &rewriter, LayerOpInterface layer);

/// Joins neighbouring groups of a convolution with constant integer weights,
/// with zeros between them, until each has about `minColumns` output channels.
void mergeGroups(RewriterBase &rewriter, ConvOp layer, int64_t minColumns);

/// The size of the constants that are not uniform.
int64_t countConstantBytes(ModuleOp module);

/// Makes an FP8 layer a float one, of dequantized operands.
void dequantizeOperands(RewriterBase &rewriter, MatmulOp layer);

/// Replaces a layer with generics for its sum and its epilogue. The casts in
/// the epilogue must have been expanded, and FP8 operands dequantized.
void lowerToLinalg(RewriterBase &rewriter, LayerOpInterface layer);
void lowerToLinalg(RewriterBase &rewriter, PackOp pack);
void lowerToLinalg(RewriterBase &rewriter, QuantizeBlocksOp op);
void lowerToLinalg(RewriterBase &rewriter, DequantizeBlocksOp op);
/// All of the above, which leaves no op of the dialect but marks.
void lowerAllToLinalg(ModuleOp module);

} // namespace mlir::quantopt

#endif // QUANTOPT_TRANSFORMS_TRANSFORMS_H
