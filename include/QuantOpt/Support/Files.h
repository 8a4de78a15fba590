//===- Files.h - Writing outputs all or nothing ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_SUPPORT_FILES_H
#define QUANTOPT_SUPPORT_FILES_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

#include <string>

namespace mlir::quantopt {

struct OutputFile {
  /// `-` is the standard output.
  std::string path;
  std::string contents;
  bool isExecutable = false;
};

/// Writes each file under a temporary name, and renames them once all are
/// complete, so that a failure leaves the existing files as they were.
llvm::Error writeFiles(llvm::ArrayRef<OutputFile> files);

} // namespace mlir::quantopt

#endif // QUANTOPT_SUPPORT_FILES_H
