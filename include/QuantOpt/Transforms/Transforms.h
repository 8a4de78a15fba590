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

/// Turn contractions of integers, and of `f32`, into layer ops.
void populateRaiseIntegerPatterns(RewritePatternSet &patterns);
void populateRaiseFloatPatterns(RewritePatternSet &patterns);

/// Fuses elementwise generics where nothing costly is computed twice.
void populateElementwiseFusionPatterns(RewritePatternSet &patterns);

/// Moves the elementwise users of layer ops into their epilogues.
void populateEpilogueFusionPatterns(RewritePatternSet &patterns);

/// Moves padding with the zero point into convolutions.
void populatePaddingFusionPatterns(RewritePatternSet &patterns);

/// Replaces casts with the `arith` ops that define them.
void populateExpandCastPatterns(RewritePatternSet &patterns);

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

} // namespace mlir::quantopt

#endif // QUANTOPT_TRANSFORMS_TRANSFORMS_H
