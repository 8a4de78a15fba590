//===- Statistics.h - The statistics file ---------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_NUMERICS_STATISTICS_H
#define QUANTOPT_NUMERICS_STATISTICS_H

#include "QuantOpt/Numerics/Histogram.h"
#include "llvm/Support/Error.h"

#include <map>
#include <string>

namespace mlir::quantopt {

/// The histograms of a model's tensors, as kept between runs.
struct Statistics {
  static constexpr int64_t kVersion = 1;

  /// Tells which model the histograms are of.
  std::string fingerprint;
  std::map<std::string, Histogram> tensors;

  /// `source` names the text in messages.
  static llvm::Expected<Statistics> parse(llvm::StringRef json,
                                          llvm::StringRef source);
  /// Equal statistics give equal text.
  std::string toJSON() const;

  /// Adds another shard of the same model's, which `source` names.
  llvm::Error merge(const Statistics &other, llvm::StringRef source);
};

} // namespace mlir::quantopt

#endif // QUANTOPT_NUMERICS_STATISTICS_H
