//===- GroupedFrame.h - A layer with weights in groups, in memory ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CODEGEN_EMIT_GROUPEDFRAME_H
#define QUANTOPT_LIB_CODEGEN_EMIT_GROUPEDFRAME_H

#include "LayerFrame.h"

#include "QuantOpt/Numerics/BitPlanes.h"
#include "QuantOpt/Numerics/BlockFormat.h"

namespace mlir::quantopt {

inline constexpr int64_t kStep = BitPlanes::kStep, kBundle = BitPlanes::kBundle;

/// How the channels of a layer's input fall into groups.
///
/// A group's *window* is the whole granules of channels that the group touches.
/// A kernel takes the channels outside the group as zeros, so groups of any
/// size need the same code.
struct Grouping {
  int64_t depth, groupSize;

  static Grouping of(MatmulOp layer);
  int64_t getNumGroups() const {
    return llvm::divideCeilSigned(depth, groupSize);
  }
  /// The number of channels in the longest window.
  int64_t getWindow(int64_t granule) const;
};

/// What the kernels for weights in groups have in common.
class GroupedFrame : protected LayerFrame, protected Grouping {
protected:
  GroupedFrame(Emitter &e, MatmulOp layer);

  /// Turns stored scales into the factors for sums of levels.
  Value decodeScales(Value stored, int64_t count);
  /// Like `finish`, for the totals over all groups in `count` columns.
  void finishTotals(Value totals, Value row, Value column, int64_t count);

  BlockFormat format;
  /// Whether the input has one scale for each row, and not for each group.
  bool isPerRow;
  Value inputScales;
  /// The scales of the weights, and any zero points.
  SmallVector<View> tables;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_CODEGEN_EMIT_GROUPEDFRAME_H
