//===- Files.h - Reading inputs, and writing outputs safely ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_SUPPORT_FILES_H
#define QUANTOPT_SUPPORT_FILES_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/MemoryBuffer.h"

#include <string>

namespace mlir::quantopt {

/// MLIR reads bytecode only from memory that is as aligned as its resources.
inline constexpr size_t kResourceAlignment = 64;

/// Reads a file, or the standard input for `-`, into memory aligned like that.
/// It drops a byte-order mark.
llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>>
readFile(llvm::StringRef path);
std::unique_ptr<llvm::MemoryBuffer> copyAligned(llvm::StringRef data,
                                                llvm::StringRef name);

/// From now on, `writeFiles` refuses to replace a file that has been read. This
/// is for commands: a program may well load a file and save it again.
void protectInputs();
/// Says that a file has been read by other means than `readFile`.
void noteInput(llvm::StringRef path);

struct OutputFile {
  /// `-` is the standard output.
  std::string path;
  std::string contents;
  bool isExecutable = false;
  bool mayReplaceInput = false;
};

/// Writes each file under a temporary name, and renames them once all are
/// complete, so that a failure leaves the existing files as they were.
llvm::Error writeFiles(llvm::ArrayRef<OutputFile> files);

} // namespace mlir::quantopt

#endif // QUANTOPT_SUPPORT_FILES_H
