//===- Evidence.h - The samples, and how far to trust them ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_QUANTIZE_REPAIR_EVIDENCE_H
#define QUANTOPT_LIB_QUANTIZE_REPAIR_EVIDENCE_H

#include "Measure.h"

#include "QuantOpt/Support/Archive.h"
#include "llvm/ADT/BitVector.h"

namespace mlir::quantopt {

/// Holds some samples out from the repairs, and estimates how well the rest
/// represent new data.
class Evidence {
public:
  /// The samples are for `ports`. `addPeak` will take `numTensors` tensors.
  Evidence(ArrayRef<Sample> all, ArrayRef<Port> ports, size_t numTensors,
           bool isStream);

  /// Has no samples, for `transfer` to fill in.
  explicit Evidence(size_t numTensors) : peaks(numTensors) {}
  /// Sends or takes all but the samples, with the peaks of `count` tensors from
  /// `first` on.
  void transfer(Archive &archive, size_t first, size_t count) {
    archive(numHeldOut, alike, worth);
    for (std::vector<float> &own : MutableArrayRef(peaks).slice(first, count))
      archive(own);
  }

  /// Repeats the samples until a stream of them has `length` calls, so that an
  /// error that feeds on itself has time to show.
  void lengthen(size_t length);

  /// The held-out samples come first.
  ArrayRef<Sample> getSamples() const { return samples; }
  size_t countDistinct() const { return numDistinct; }
  bool isHeldOut(size_t sample) const { return sample < numHeldOut; }
  size_t countHeldOut() const { return numHeldOut; }
  /// Whether the samples are near copies of one another, and so show little.
  bool areAlike() const { return alike; }
  /// How many times wider than the samples' a range should be.
  double getRoom() const { return 1 + 2 / (worth + 1); }

  /// Records the largest magnitude of one of the model's tensors in a sample.
  void addPeak(size_t tensor, size_t sample, ArrayRef<float> values);
  /// The magnitude beyond which a value of `tensor` is wild.
  float getWildLimit(size_t tensor) const;
  /// The samples that have no wild value in any tensor.
  llvm::BitVector findTame() const;

private:
  std::vector<Sample> samples;
  size_t numHeldOut = 0, numDistinct = 0;
  bool alike = false;
  double worth = 0;
  /// By tensor, and then by sample.
  std::vector<std::vector<float>> peaks;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_QUANTIZE_REPAIR_EVIDENCE_H
