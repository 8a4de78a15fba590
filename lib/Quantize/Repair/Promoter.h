//===- Promoter.h - Chooses the layers that get more precision ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_QUANTIZE_REPAIR_PROMOTER_H
#define QUANTOPT_LIB_QUANTIZE_REPAIR_PROMOTER_H

#include "FusedLayers.h"

namespace mlir::quantopt {

/// Predicts what raising a layer's level does to the model's error and time.
class Promoter {
public:
  /// `effects` has the error ratio that each layer alone causes at `levels`.
  Promoter(ArrayRef<LayerTuner> tuners, Repairs repairs, ArrayRef<Level> levels,
           ArrayRef<double> effects);

  /// The levels that a layer may rise to.
  static SmallVector<Level> listSteps(const LayerTuner &tuner, Level from,
                                      bool sparesConvs);

  /// Takes the steps that remove the most error for their cost, until `share`
  /// of it is predicted to remain. It passes over those that would leave less
  /// than `minInt8` of the multiply-adds with constant weights in int8. Returns
  /// whether any layer rose.
  bool promote(MutableArrayRef<Level> levels, double share, double minInt8,
               bool sparesConvs) const;

private:
  double predictError(size_t layer, Level level) const;

  ArrayRef<LayerTuner> tuners;
  /// The layers of each set rise together.
  std::vector<FusedLayers> sets;
  Repairs repairs;
  /// What turns each layer's noise into the model's.
  std::vector<double> gains;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_QUANTIZE_REPAIR_PROMOTER_H
