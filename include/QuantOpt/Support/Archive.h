//===- Archive.h - Sending objects to another process ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_SUPPORT_ARCHIVE_H
#define QUANTOPT_SUPPORT_ARCHIVE_H

#include "QuantOpt/Support/Storage.h"
#include "llvm/ADT/STLExtras.h"

#include <string>
#include <vector>

namespace mlir::quantopt {

/// Writes objects as bytes, or reads them back. A class lists its members once,
/// in a method `transfer(Archive &)` that serves both ways. The bytes are for
/// the same build of QuantOpt, and are no format to store.
class Archive {
public:
  Archive() = default;
  explicit Archive(llvm::StringRef bytes) : isReading(true), unread(bytes) {}

  template <typename... Ts>
  void operator()(Ts &...objects) {
    (transfer(objects), ...);
  }

  /// Whether the reads so far took all the bytes, and wanted no more.
  bool isReadWhole() const { return !isShort && unread.empty(); }
  std::string take() { return std::move(written); }

  const bool isReading = false;

private:
  void transferBytes(void *data, size_t size) {
    isShort |= isReading && size > unread.size();
    if (!isReading)
      written.append(static_cast<const char *>(data), size);
    else if (!isShort)
      llvm::copy(unread.take_front(size), static_cast<char *>(data));
    unread = unread.substr(size);
  }

  /// Every element takes at least one byte, which bounds a damaged count.
  size_t transferCount(size_t count) {
    transfer(count);
    isShort |= isReading && count > unread.size();
    return isShort ? 0 : count;
  }

  template <typename T>
  void transfer(T &object) {
    if constexpr (std::is_trivially_copyable_v<T>)
      transferBytes(&object, sizeof(T));
    else
      object.transfer(*this);
  }

  template <typename T>
  void transfer(std::vector<T> &values) {
    values.resize(transferCount(values.size()));
    if constexpr (std::is_trivially_copyable_v<T>)
      transferBytes(values.data(), values.size() * sizeof(T));
    else
      for (T &value : values)
        transfer(value);
  }

  void transfer(std::shared_ptr<const Storage> &storage) {
    size_t size = transferCount(storage ? storage->getBytes().size() : 0);
    if (!isReading)
      return transferBytes(
          const_cast<char *>(storage ? storage->getBytes().data() : ""), size);
    auto buffer = Storage::allocate(size);
    transferBytes(buffer->getBufferStart(), size);
    storage = Storage::adopt(std::move(buffer));
  }

  llvm::StringRef unread;
  std::string written;
  bool isShort = false;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_SUPPORT_ARCHIVE_H
