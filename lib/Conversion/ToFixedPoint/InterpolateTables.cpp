//===- InterpolateTables.cpp - Shrinks the tables of 16-bit codes ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "IntegerBuilder.h"
#include "Interpolation.h"

#include "QuantOpt/Conversion/Passes.h"
#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Transforms/Patterns.h"
#include "mlir/Dialect/Tosa/IR/TosaOps.h"

#include <cmath>

namespace mlir::quantopt {
#define GEN_PASS_DEF_INTERPOLATETABLESPASS
#include "QuantOpt/Conversion/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

static constexpr int kSegments = Interpolation::kNumSegments;
static constexpr int kWidth = 1 << Interpolation::kFractionBits;
/// An eighth of a step of 8-bit codes. Smooth functions stay well within it,
/// and one with a jump or a pole does not.
static constexpr double kMaxError = 32;

/// `values` has the function at each code, from the lowest.
static Interpolation::Knots fitKnots(ArrayRef<int16_t> values) {
  auto getEnd = [&](int knot) -> double {
    return knot < kSegments ? values[knot * kWidth]
                            : 2 * values.back() - values.end()[-2];
  };
  // A chord lies to one side of a curve. Moving it by half its distance at the
  // middle halves the largest error.
  auto getBulge = [&](int segment) {
    segment = std::clamp(segment, 0, kSegments - 1);
    return values[segment * kWidth + kWidth / 2] -
           (getEnd(segment) + getEnd(segment + 1)) / 2;
  };
  Interpolation::Knots knots;
  for (int knot = 0; knot <= kSegments; ++knot)
    knots[knot] = static_cast<int16_t>(std::clamp<int64_t>(
        std::llround(getEnd(knot) + (getBulge(knot - 1) + getBulge(knot)) / 4),
        INT16_MIN, INT16_MAX));
  return knots;
}

static bool isClose(const Interpolation::Knots &knots,
                    ArrayRef<int16_t> values) {
  return llvm::all_of(llvm::seq(kSegments * kWidth), [&](int position) {
    int left = knots[position / kWidth];
    int slope = knots[position / kWidth + 1] - left;
    double value = left + slope * (position % kWidth / double{kWidth});
    // TOSA holds a slope in 16 bits.
    return llvm::isInt<16>(slope) &&
           std::abs(value - values[position]) <= kMaxError;
  });
}

static LogicalResult interpolate(tensor::ExtractOp op,
                                 PatternRewriter &rewriter) {
  Type i16 = rewriter.getI16Type();
  if (op.getTensor().getType() != RankedTensorType::get(1 << 16, i16))
    return rewriter.notifyMatchFailure(op, "not a table of 16-bit codes");
  auto index = op.getIndices()[0].getDefiningOp<arith::IndexCastUIOp>();
  std::optional<ConstantData> table = ConstantData::get(op.getTensor());
  if (!table || !index || index.getIn().getType() != i16)
    return rewriter.notifyMatchFailure(op, "not a function of one code");
  std::vector<int16_t> values;
  for (int code = INT16_MIN; code <= INT16_MAX; ++code)
    values.push_back(
        static_cast<int16_t>(table->getInteger(static_cast<uint16_t>(code))));
  Interpolation::Knots knots = fitKnots(values);
  if (!isClose(knots, values))
    return rewriter.notifyMatchFailure(op, "the function is not smooth");

  IntegerBuilder i(rewriter, op.getLoc());
  Value fine =
      Interpolation::build(rewriter, op.getLoc(), knots, index.getIn());
  Value steps = i.multiply(fine, FixedPoint::get(1.0 / kWidth), Rounds::Once);
  auto [least, most] = std::ranges::minmax(values);
  rewriter.replaceOp(op, i.encode(steps, Grid{1, 0, least, most}, i16));
  return success();
}

namespace {

struct InterpolateTablesPass
    : quantopt::impl::InterpolateTablesPassBase<InterpolateTablesPass> {
  void runOnOperation() override {
    auto populate = [](RewritePatternSet &set) { set.add(interpolate); };
    if (failed(applyPatterns(getOperation(), {populate})))
      return signalPassFailure();
  }
};

} // namespace
