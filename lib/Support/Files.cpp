//===- Files.cpp - Reading inputs, and writing outputs safely -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Support/Files.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/raw_ostream.h"

#include <list>

using namespace llvm;
using namespace mlir::quantopt;
namespace fs = llvm::sys::fs;

std::unique_ptr<MemoryBuffer> mlir::quantopt::copyAligned(StringRef data,
                                                          StringRef name) {
  auto buffer = WritableMemoryBuffer::getNewUninitMemBuffer(
      data.size(), name, Align(kResourceAlignment));
  if (!buffer)
    report_bad_alloc_error("out of memory");
  copy(data, buffer->getBufferStart());
  return buffer;
}

Expected<std::unique_ptr<MemoryBuffer>>
mlir::quantopt::readFile(StringRef path) {
  auto buffer = MemoryBuffer::getFileOrSTDIN(path);
  if (!buffer)
    return createFileError(path, buffer.getError());
  // Large files are mapped, and so start on a page.
  if (isAddrAligned(Align(kResourceAlignment), (*buffer)->getBufferStart()))
    return std::move(*buffer);
  return copyAligned((*buffer)->getBuffer(), (*buffer)->getBufferIdentifier());
}

static Error writeTo(raw_fd_ostream &stream, const OutputFile &file) {
  stream << file.contents;
  stream.flush();
  std::error_code error = stream.error();
  stream.clear_error();
  return error ? createFileError(file.path, error) : Error::success();
}

/// Devices and pipes cannot be replaced by renaming.
static Error writeInPlace(const OutputFile &file) {
  std::error_code error;
  raw_fd_ostream stream(file.path, error);
  return error ? createFileError(file.path, error) : writeTo(stream, file);
}

Error mlir::quantopt::writeFiles(ArrayRef<OutputFile> files) {
  std::list<std::pair<fs::TempFile, std::string>> pending;
  scope_exit discard([&] {
    for (auto &[temporary, path] : pending)
      consumeError(temporary.discard());
  });

  for (const OutputFile &file : files) {
    if (file.path == "-" ||
        (fs::exists(file.path) && !fs::is_regular_file(file.path))) {
      if (Error error = writeInPlace(file))
        return error;
      continue;
    }
    // A link stays, and its target is replaced.
    SmallString<128> path;
    if (fs::real_path(file.path, path))
      path = file.path;
    unsigned mode = fs::all_read | fs::all_write;
    if (ErrorOr<fs::perms> existing = fs::getPermissions(path))
      mode = *existing;
    Expected<fs::TempFile> temporary = fs::TempFile::create(
        path + ".tmp%%%%%%", file.isExecutable ? mode | fs::owner_exe : mode);
    if (!temporary)
      return createFileError(file.path, temporary.takeError());
    raw_fd_ostream stream(temporary->FD, /*shouldClose=*/false);
    pending.emplace_back(std::move(*temporary), path.str());
    if (Error error = writeTo(stream, file))
      return error;
  }

  while (!pending.empty()) {
    auto [temporary, path] = std::move(pending.front());
    pending.pop_front();
    if (Error error = temporary.keep(path))
      return createFileError(path, std::move(error));
  }
  return Error::success();
}
