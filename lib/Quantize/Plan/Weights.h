//===- Weights.h - The grids of constant weights --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_QUANTIZE_PLAN_WEIGHTS_H
#define QUANTOPT_LIB_QUANTIZE_PLAN_WEIGHTS_H

#include "QuantOpt/Analysis/Contraction.h"
#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Dialect/QuantOptOps.h"
#include "QuantOpt/Numerics/RangeSearch.h"
#include "QuantOpt/Numerics/Rounding.h"

namespace mlir::quantopt {

/// Copies `data` as f32, with its axes in the given order. The axes that
/// `order` leaves out come last.
std::vector<float> readInOrder(const ConstantData &data,
                               ArrayRef<int64_t> order);

/// Reports marked weights that are not finite constants.
FailureOr<ConstantData> readFiniteWeights(CalibrateOp mark);
/// Copies such weights as `readInOrder` does.
FailureOr<std::vector<float>> readWeights(CalibrateOp mark,
                                          ArrayRef<int64_t> order);

int64_t countChannels(ShapedType type, ArrayRef<int64_t> axes);

/// Chooses a grid for each of `count` equal parts of `weights`, which are
/// finite.
SmallVector<Grid> chooseWeightGrids(ArrayRef<float> weights, int64_t count,
                                    const RangeOptions &options);

/// Widens `grids` until the longest runs, up to `longest`, that the weights'
/// error allows are safe, and returns those runs. The weights are in
/// `Contraction::getColumnOrder`.
std::optional<Runs> leaveHeadroom(ArrayRef<float> weights, int64_t channels,
                                  Runs longest, MutableArrayRef<Grid> grids);

/// Calls `round`, and widens the `grids` that it uses until the steps of no
/// column of `depth` codes add up to more than `limit` on either side of zero.
std::vector<int32_t>
roundWithinSums(int64_t depth, int64_t limit, const RangeOptions &options,
                MutableArrayRef<Grid> grids,
                function_ref<std::vector<int32_t>()> round);

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_QUANTIZE_PLAN_WEIGHTS_H
