//===- Calibrator.h - Collecting histograms from samples ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_EXECUTION_CALIBRATOR_H
#define QUANTOPT_EXECUTION_CALIBRATOR_H

#include "QuantOpt/Dialect/QuantOptOps.h"
#include "QuantOpt/Execution/Executable.h"

namespace mlir::quantopt {

/// Runs an annotated function on samples, and counts the values that pass each
/// `quantopt.calibrate`. Its memory does not grow with the number of samples.
class Calibrator {
public:
  /// Whether any op in `module` waits for samples.
  static bool isNeeded(ModuleOp module);
  /// Compiles the entry point that `findEntryPoint` gives.
  static std::unique_ptr<Calibrator> create(ModuleOp module,
                                            StringRef function);

  const EntryPoint &getEntryPoint() const { return entry; }

  llvm::Error add(ArrayRef<TensorRef> batch);
  /// Adds all batches that `SampleStream` finds in the files.
  llvm::Error addFiles(ArrayRef<std::string> paths);

  /// Adds the histograms to `module`, the original or a copy of it.
  llvm::Error attachTo(ModuleOp module) const;

private:
  Calibrator(Executable compiled, StringRef function, size_t numTensors);

  Executable executable;
  const EntryPoint &entry;
  Session session;
  std::vector<Histogram> histograms;
  bool sawValues = false;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_EXECUTION_CALIBRATOR_H
