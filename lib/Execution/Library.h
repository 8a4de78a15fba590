//===- Library.h - The code for several targets as one module -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_EXECUTION_LIBRARY_H
#define QUANTOPT_LIB_EXECUTION_LIBRARY_H

#include "QuantOpt/CodeGen/Interface.h"
#include "QuantOpt/CodeGen/Target.h"
#include "llvm/IR/Module.h"

namespace mlir::quantopt {

inline constexpr StringLiteral kStoredSymbol = "quantopt_stored";

struct LibraryOptions {
  /// As `Target::getList` gives them.
  ArrayRef<std::string> targets;
  StringRef name;
  /// Past this many bytes, the weights go to a file of that name.
  uint64_t maxInlineBytes;
  StringRef weightsFile;
};

/// Each exported function passes its call on to the target that
/// `lib/Runtime/Library` has chosen.
struct Library {
  std::unique_ptr<llvm::Module> code;
  Interface interface;
  std::string weights;
  /// Whether the caller has to define `kStoredSymbol` as the weights. Otherwise
  /// they go to a file of their own.
  bool holdsWeights = false;

  static FailureOr<Library> build(ModuleOp module, llvm::LLVMContext &context,
                                  const LibraryOptions &options);
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_EXECUTION_LIBRARY_H
