//===- Files.cpp - Reading inputs, and writing outputs safely -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Support/Files.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/raw_ostream.h"

#include <list>
#include <mutex>
#include <set>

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

namespace {

/// The files that the process has read, once they are protected. They go by
/// their identities, which links and other spellings of a path share.
struct Inputs {
  std::mutex mutex;
  bool areProtected = false;
  std::set<fs::UniqueID> files;
};

} // namespace

static Inputs &getInputs() {
  static Inputs inputs;
  return inputs;
}

void mlir::quantopt::protectInputs() { getInputs().areProtected = true; }

void mlir::quantopt::noteInput(StringRef path) {
  Inputs &inputs = getInputs();
  fs::UniqueID identity;
  if (!inputs.areProtected || fs::getUniqueID(path, identity))
    return;
  std::scoped_lock lock(inputs.mutex);
  inputs.files.insert(identity);
}

static bool isInput(StringRef path) {
  Inputs &inputs = getInputs();
  fs::UniqueID identity;
  if (!inputs.areProtected || fs::getUniqueID(path, identity))
    return false;
  std::scoped_lock lock(inputs.mutex);
  return inputs.files.contains(identity);
}

Expected<std::unique_ptr<MemoryBuffer>>
mlir::quantopt::readFile(StringRef path) {
  noteInput(path);
  auto buffer = MemoryBuffer::getFileOrSTDIN(path);
  if (!buffer)
    return createFileError(path, buffer.getError());
  if (StringRef text = (*buffer)->getBuffer();
      text.consume_front("\xEF\xBB\xBF"))
    return copyAligned(text, (*buffer)->getBufferIdentifier());
  // Large files are mapped, and so start on a page.
  if (isAddrAligned(Align(kResourceAlignment), (*buffer)->getBufferStart()))
    return std::move(*buffer);
  return copyAligned((*buffer)->getBuffer(), (*buffer)->getBufferIdentifier());
}

static Error writeTo(raw_fd_ostream &stream, const OutputFile &file) {
  stream << file.contents;
  // A file system may report a full disk only on closing.
  if (file.path == "-")
    stream.flush();
  else
    stream.close();
  std::error_code error = stream.error();
  stream.clear_error();
  return error ? createFileError(file.path, error) : Error::success();
}

/// Whether `path` is a device, a pipe or an open descriptor such as
/// `/dev/stdout`. Renaming cannot replace those.
static bool isStream(StringRef path) {
  if (path == "-" || (fs::exists(path) && !fs::is_regular_file(path)))
    return true;
  SmallString<128> folder;
  return fs::is_symlink_file(path) &&
         !fs::real_path(sys::path::parent_path(path), folder) &&
         (folder == "/dev" || folder.starts_with("/proc/"));
}

static Error writeInPlace(const OutputFile &file) {
  std::error_code error;
  raw_fd_ostream stream(file.path, error);
  return error ? createFileError(file.path, error) : writeTo(stream, file);
}

Error mlir::quantopt::writeFiles(ArrayRef<OutputFile> files) {
  // `fs::TempFile` would take over the signal handlers of the host program.
  std::list<std::pair<SmallString<128>, std::string>> pending;
  scope_exit discard([&] {
    for (auto &[temporary, path] : pending)
      std::ignore = fs::remove(temporary);
  });

  for (const OutputFile &file : files) {
    if (isStream(file.path)) {
      if (Error error = writeInPlace(file))
        return error;
      continue;
    }
    if (!file.mayReplaceInput && isInput(file.path))
      return createStringError(
          "'" + file.path + "' is an input; choose another name to write to");
    // The rename replaces a link, and leaves the link's target as it was.
    ErrorOr<fs::perms> existing = fs::getPermissions(file.path);
    fs::perms mode = existing ? *existing : fs::all_read | fs::all_write;
    if (file.isExecutable)
      mode |= fs::owner_exe;
    int descriptor = 0;
    SmallString<128> temporary;
    if (std::error_code error = fs::createUniqueFile(
            file.path + ".tmp%%%%%%", descriptor, temporary, fs::OF_None, mode))
      return createFileError(file.path, error);
    pending.emplace_back(temporary, file.path);
    raw_fd_ostream stream(descriptor, /*shouldClose=*/true);
    // The umask has applied, and is only meant for new files. Some file systems
    // have no permissions.
    if (existing)
      std::ignore = fs::setPermissions(descriptor, mode);
    if (Error error = writeTo(stream, file))
      return error;
  }

  for (; !pending.empty(); pending.pop_front())
    if (auto &[temporary, path] = pending.front();
        std::error_code error = fs::rename(temporary, path))
      return createFileError(path, error);
  return Error::success();
}
