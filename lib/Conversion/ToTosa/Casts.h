//===- Casts.h - Rescaling, quantizing and dequantizing -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CONVERSION_TOTOSA_CASTS_H
#define QUANTOPT_LIB_CONVERSION_TOTOSA_CASTS_H

#include "TosaBuilder.h"

#include "QuantOpt/Dialect/QuantOptOps.h"

namespace mlir::quantopt {

/// Integers that stand for `values - zeroPoint`.
struct Codes {
  /// Turns unsigned codes into the signed ones that TOSA computes with.
  static Codes get(TosaBuilder &b, Value values, bool isSigned,
                   int64_t zeroPoint);
  /// Subtracts the zero point, in integers that have at least `bits`.
  Value center(TosaBuilder &b, unsigned bits = 32) const;

  Value values;
  int64_t zeroPoint = 0;
};

/// The integers that a `rescale` gives. The grid's scale is not used.
struct CodeRange {
  static CodeRange get(EncodingAttr params) {
    return {params.getStorageType().getWidth(), params.getIsSigned(),
            params.getGrid()};
  }

  unsigned bits = 32;
  bool isSigned = true;
  Grid grid = {1, 0, INT32_MIN, INT32_MAX};
};

/// `multiplier / 2^shift`, once or for each index of the last axis. A
/// multiplier has 32 bits, or 16 for an input of 48.
struct Factors {
  /// TOSA leaves the result open for an input of `2^(shift - 1)` or more.
  bool allow(const Codes &input) const;

  SmallVector<int64_t> multipliers, shifts;
  bool roundsTwice = false;
};

Value rescale(TosaBuilder &b, Codes input, const Factors &factors,
              CodeRange to = {});
/// Narrows integers of 48 bits to 32, and drops `shift` bits.
Value narrowSums(TosaBuilder &b, Value sums, int64_t shift = 0);

/// Moves bytes or 16-bit codes to the other signedness, by half their range.
Value flipSigns(TosaBuilder &b, Value codes, bool toSigned);
/// Removes a `flipSigns` that undoes another, as between two unsigned layers.
LogicalResult cancelSignFlips(tosa::RescaleOp op, PatternRewriter &rewriter);

/// What a `QuantCastOpInterface` does. A side that is float has no encoding.
struct Cast {
  static Cast get(QuantCastOpInterface op);
  /// An `input` of 48 bits comes with a bound on the magnitudes at each index
  /// of
  /// its last axis.
  FailureOr<Value> lower(TosaBuilder &b, Value input,
                         ArrayRef<int64_t> bounds = {}) const;

  EncodingAttr from, to;
  bool isFixedPoint;
  Type resultElement;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_CONVERSION_TOTOSA_CASTS_H
