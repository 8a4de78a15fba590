//===- Calibrator.h - Collecting histograms from samples ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_QUANTIZE_CALIBRATOR_H
#define QUANTOPT_QUANTIZE_CALIBRATOR_H

#include "QuantOpt/Numerics/Statistics.h"
#include "QuantOpt/Quantize/KeptSamples.h"

namespace mlir::quantopt {

/// Runs an annotated function on samples, and counts the values that pass each
/// `quantopt.calibrate`. Its memory does not grow with the number of samples.
class Calibrator {
public:
  /// Takes the entry point that `findEntryPoint` gives. It is compiled only if
  /// samples will have to run.
  static std::unique_ptr<Calibrator> create(ModuleOp module, StringRef function,
                                            StringRef target, int threads = 0);

  const EntryPoint &getEntryPoint() const { return entry; }
  /// Whether any mark is observed. If none is, samples are only kept.
  bool countsValues() const { return observes; }

  llvm::Error add(ArrayRef<TensorRef> batch);
  /// Adds all batches that `SampleSource` finds in the files, or in folders of
  /// them.
  llvm::Error addFiles(ArrayRef<std::string> paths);

  /// Offers a batch to the kept samples, as `add` does too, without counting
  /// it.
  void keep(ArrayRef<TensorRef> batch);
  const KeptSamples &getSamples() const { return samples; }

  /// Returns what has been counted since the last call.
  Statistics takeStatistics();

private:
  Calibrator(EntryPoint entry, const Interface &interface, Statistics empty);

  bool treatsRowsApart(ArrayRef<TensorRef> batch);

  EntryPoint entry;
  bool observes = true;
  /// Whether the inputs' types allow a batch to be split into samples.
  bool maySplit;
  std::optional<Executable> executable;
  std::optional<Session> session;
  Statistics statistics;
  KeptSamples samples;
  /// Whether the first axis counts samples, once a batch has shown that.
  std::optional<bool> hasBatchAxis;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_QUANTIZE_CALIBRATOR_H
