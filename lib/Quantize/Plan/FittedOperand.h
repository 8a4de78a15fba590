//===- FittedOperand.h - Rounding with a scale for each sample ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_QUANTIZE_PLAN_FITTEDOPERAND_H
#define QUANTOPT_LIB_QUANTIZE_PLAN_FITTEDOPERAND_H

#include "QuantOpt/Analysis/Contraction.h"
#include "QuantOpt/Dialect/QuantOptOps.h"
#include "QuantOpt/Numerics/Fit.h"
#include "QuantOpt/Transforms/TensorBuilder.h"

namespace mlir::quantopt {

/// What the samples cannot show of the operand of `layer` that `mark` is on.
Unknowns findUnknowns(const Contraction &layer, CalibrateOp mark);

/// An operand of a layer that a `quantopt.fit` rounds. No sum of the layer
/// mixes two samples, so the scales can apply to the sums:
///
///   layer(x) = layer(x / scales) * scales
class FittedOperand {
public:
  /// Builds the `fit`, as near to the `marked` use as the samples' axes allow.
  FittedOperand(const Contraction &layer, const Contraction::Operand &operand,
                OpOperand *marked, EncodingAttr params, FloatAttr leastFill);

  /// The use that the rounded tensor is for.
  OpOperand *getSite() const { return site; }
  /// Builds the floats that the codes stand for.
  Value buildRounded(TensorBuilder &b) const;
  /// Has the layer read the codes, and multiply its sums by the scales.
  void factorOut() const;

private:
  void moveSiteTowards(OpOperand *marked);

  OpOperand *site;
  /// The axes of the samples at the site, and in the layer's result.
  SmallVector<int64_t> axes;
  SmallVector<unsigned> resultAxes;
  Value sums;
  /// The codes less their zero point, as floats.
  Value steps;
  MappedValue scales;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_QUANTIZE_PLAN_FITTEDOPERAND_H
