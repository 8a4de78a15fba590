//===- KeptSamples.h - A few samples to measure with ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_QUANTIZE_KEPTSAMPLES_H
#define QUANTOPT_QUANTIZE_KEPTSAMPLES_H

#include "QuantOpt/Execution/Executable.h"

#include <map>

namespace mlir::quantopt {

/// One tensor for each input of a function.
using Sample = SmallVector<TensorRef>;

/// Keeps a bounded part of a stream of samples. It takes those with the
/// lowest hashes, so their order makes no difference. Where samples follow on
/// from each other, it takes the first ones.
class KeptSamples {
public:
  explicit KeptSamples(bool keepsOrder) : keepsOrder(keepsOrder) {}

  void add(ArrayRef<Port> ports, ArrayRef<TensorRef> tensors);

  /// Stores the samples, by hash, in an attribute of `module`.
  void attach(ModuleOp module) const;
  /// Says in a remark if `module` holds fewer samples than were given, or more
  /// than were judged.
  static void remarkOnUse(ModuleOp module, size_t numJudged);

  /// Views those that `module` has, which may be none. Reports an attribute
  /// that does not fit `ports`.
  static FailureOr<std::vector<Sample>> read(ModuleOp module,
                                             ArrayRef<Port> ports);

private:
  struct Tensor {
    RankedTensorType type;
    std::string bytes;
  };
  std::map<uint64_t, std::vector<Tensor>> samples;
  bool keepsOrder;
  size_t totalBytes = 0;
  int64_t numDropped = 0;
  /// The lowest hash that has been dropped.
  uint64_t threshold = UINT64_MAX;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_QUANTIZE_KEPTSAMPLES_H
