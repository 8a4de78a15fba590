//===- Contraction.h - Recognising matmuls and convolutions ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_ANALYSIS_CONTRACTION_H
#define QUANTOPT_ANALYSIS_CONTRACTION_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::quantopt {

/// A linalg op that `quantopt.matmul` or `quantopt.conv` can express. It is
/// recognised by its indexing maps and its body, whatever its name.
struct Contraction {
  struct Operand {
    OpOperand *use = nullptr;
    /// For each dimension that the layer op expects, the axes that make it up.
    /// No axes stand for a size of 1.
    SmallVector<ReassociationIndices> dims = {};
    /// How the body reads an integer operand.
    bool isSigned = true;
    int64_t zeroPoint = 0;

    Value get() const { return use->get(); }
    RankedTensorType getType() const {
      return cast<RankedTensorType>(get().getType());
    }
    /// The axes of the last dimension: group and channel, in that order.
    ArrayRef<int64_t> getChannelAxes() const { return dims.back(); }
    /// The shape that the layer op sees.
    SmallVector<int64_t> getLayerShape() const;
  };

  linalg::LinalgOp op;
  Operand input, weights, init;
  int64_t groups = 1;
  /// How many of the channel axes count groups.
  int64_t groupRank = 0;
  /// Empty for a matmul.
  SmallVector<int64_t> strides = {}, dilations = {};

  bool isConv() const { return !strides.empty(); }
  Value getResult() const { return op->getResult(0); }
  /// The number of products in each sum, which may be dynamic.
  int64_t getDepth() const;
  /// The weights' axes as a matrix has them that lists one output channel after
  /// another: those of the channels, then batches, taps and input channels.
  SmallVector<int64_t> getColumnOrder() const;
  /// The input channels of one group.
  int64_t getGroupChannels() const { return weights.getLayerShape().end()[-2]; }
  /// Maps the result's indices to those of a tensor with a value per channel.
  AffineMap getChannelMap() const;
};

/// Where the operands could swap roles, a constant one becomes the weights.
std::optional<Contraction> matchContraction(Operation *op);

/// A generic that adds a value per output channel to a contraction's result.
struct BiasAdd {
  linalg::GenericOp op;
  Value bias;
};

/// Matches the only user of the contraction.
std::optional<BiasAdd> matchBiasAdd(const Contraction &contraction);

} // namespace mlir::quantopt

#endif // QUANTOPT_ANALYSIS_CONTRACTION_H
