//===- Patterns.h - Sets of patterns, and their driver --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_TRANSFORMS_PATTERNS_H
#define QUANTOPT_TRANSFORMS_PATTERNS_H

#include "QuantOpt/Dialect/QuantOptOps.h"
#include "mlir/IR/PatternMatch.h"

namespace mlir::quantopt {

/// Reports an op that `--quantopt-import` would have changed or refused.
LogicalResult checkImported(Operation *root);

using PopulateFn = void (*)(RewritePatternSet &);
/// Applies the given sets of patterns until nothing changes, together with
/// folding, upstream's canonicalizations and the folding of constant layouts.
/// Reports patterns that never come to rest.
LogicalResult applyPatterns(Operation *op, ArrayRef<PopulateFn> sets);
/// Eliminates common subexpressions.
void mergeDuplicates(Operation *op);

/// Folds transposes and reshapes of constants, resources included.
void populateConstantLayoutPatterns(RewritePatternSet &patterns);
/// Turns the generics that front ends use for casts into QuantOpt's ops.
void populateRecogniseCastPatterns(RewritePatternSet &patterns);
/// Replaces `linalg.pack`, `unpack`, `scf.forall` and `alloc_tensor` with ops
/// that the back ends know.
void populateTiledFormPatterns(RewritePatternSet &patterns);
/// Moves transposes towards the results, where those around neighbouring
/// channels-last layers cancel.
void populateSinkTransposePatterns(RewritePatternSet &patterns);
/// Moves `quantize` ahead of ops that only move or select data, and merges it
/// with a `dequantize` that it meets.
void populateHoistQuantizePatterns(RewritePatternSet &patterns);
/// Moves `dequantize` ahead of ops that move or select codes.
void populateHoistDequantizePatterns(RewritePatternSet &patterns);
/// Turns contractions of plain integers into layer ops.
void populateRaiseIntegerPatterns(RewritePatternSet &patterns);

/// Looks through the clamps ahead of `op`. Returns what they clamp, and an
/// encoding whose range of codes does their work.
std::pair<Value, EncodingAttr> absorbClamps(QuantizeOp op);
/// Copies the attributes that dialects other than linalg have put on `from`.
void copyDialectAttrs(Operation *from, Operation *to);
/// Removes the calibrate ops under `root`, which leaves their tensors in float.
void eraseMarks(Operation *root);

/// Replaces `op` with a load, a concatenation, a check and a store.
void expandAppend(AppendOp op);
/// The message of a call in which `op` finds its cache full.
std::string describeOverflow(AppendOp op);

} // namespace mlir::quantopt

#endif // QUANTOPT_TRANSFORMS_PATTERNS_H
