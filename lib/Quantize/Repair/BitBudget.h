//===- BitBudget.h - Chooses formats within a number of bits --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_QUANTIZE_REPAIR_BITBUDGET_H
#define QUANTOPT_LIB_QUANTIZE_REPAIR_BITBUDGET_H

#include "Judge.h"
#include "LayerTuner.h"

namespace mlir::quantopt {

/// Gives the layers whose weights are in groups their formats.
class BitBudget {
public:
  /// Keeps references to the `tuners`, which have made their plans, and to the
  /// `options`.
  BitBudget(func::FuncOp function, MutableArrayRef<LayerTuner> tuners,
            const QuantizeOptions &options, const RangePolicy &policy)
      : function(function), tuners(tuners), options(options), policy(policy) {}

  /// Sets the formats that the options name, and one of about the right size
  /// where `bits` is to choose. Reports a size that cannot be met.
  LogicalResult start(ArrayRef<Level> levels);

  /// Chooses the formats with the least error. `effects` has the error that
  /// each layer causes in its format from `start`. If `effects` is empty, all
  /// weights count alike.
  void spend(ArrayRef<double> effects);

  /// Measures the layers' effects, and calls `spend`. Each of the samples of
  /// `judge` takes `products` multiply-adds.
  LogicalResult measureAndSpend(LayerBlocks &blocks, const Judge &judge,
                                double products);

  /// The encoding of large embedding tables that are tied to no layer; null for
  /// int8.
  EncodingAttr getTableEncoding() const { return tableEncoding; }

private:
  double countTableBits(double &numWeights);

  func::FuncOp function;
  MutableArrayRef<LayerTuner> tuners;
  const QuantizeOptions &options;
  const RangePolicy &policy;
  SmallVector<GroupFormat> formats =
      listFormats(options.groupSize, policy.getProfile());
  /// The layers that share the budget, their offers, and the bits that they may
  /// take.
  SmallVector<size_t> layers;
  std::vector<std::vector<Offer>> offers;
  double budget = 0;
  /// The index of the format in which the layers' effects are measured.
  size_t first = 0;
  EncodingAttr tableEncoding;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_QUANTIZE_REPAIR_BITBUDGET_H
