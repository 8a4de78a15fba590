//===- Profile.h - The time that each kernel takes ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_EXECUTION_PROFILE_H
#define QUANTOPT_EXECUTION_PROFILE_H

#include "QuantOpt/Execution/Executable.h"

namespace mlir::quantopt {

class Profile {
public:
  /// Calls a function that was compiled with `Hooks::Profile` for about a
  /// second.
  static llvm::Expected<Profile> measure(Session &session,
                                         const EntryPoint &entry,
                                         ArrayRef<TensorRef> inputs);
  /// Prints a table of the median times, in the order in which kernels run,
  /// and then their sums by kind.
  void print(raw_ostream &os) const;

  /// What compiled code calls; see `kProfileSymbol`.
  static void enterKernel(const char *label, int64_t operations);

private:
  struct Kernel {
    std::string label;
    int64_t operations;
    std::vector<double> seconds;
  };

  std::vector<Kernel> kernels;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_EXECUTION_PROFILE_H
