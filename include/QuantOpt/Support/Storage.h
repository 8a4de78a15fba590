//===- Storage.h - Bytes in memory or on disk -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_SUPPORT_STORAGE_H
#define QUANTOPT_SUPPORT_STORAGE_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"

#include <functional>
#include <memory>
#include <mutex>

namespace mlir::quantopt {

/// Bytes that never change, such as weights. Once the process holds a small
/// model's worth, further ones go to temporary files without names, and are
/// mapped from there. Those take memory only while they are read.
///
/// Deferred storage has an address but no bytes, unless someone borrows it.
/// Reading it at any other time is a segmentation fault.
class Storage {
public:
  /// Memory that is aligned for resources, and not initialized.
  static std::unique_ptr<llvm::WritableMemoryBuffer> allocate(size_t size);
  static std::shared_ptr<const Storage>
  adopt(std::unique_ptr<llvm::MemoryBuffer> buffer);

  /// Writes the same bytes over zeros each time. Any thread may call it.
  using Fill = std::function<void(llvm::MutableArrayRef<char>)>;
  static std::shared_ptr<const Storage> defer(size_t size, Fill fill);

  /// Whether a model with `size` bytes of weights is small enough to be kept in
  /// memory whole.
  static bool isSmall(size_t size);

  /// The storage that starts at `address`, or null.
  static std::shared_ptr<const Storage> find(const void *address);

  /// Keeps `bytes` readable for as long as the result lives, if they start a
  /// storage. Mapped and deferred pages then go back to the system.
  static std::shared_ptr<const void> borrow(llvm::ArrayRef<char> bytes);

  /// Gives the system back all mapped pages, and the gaps in the heap. It is
  /// for the end of a long step, whose memory the next one has no use for.
  static void returnIdleMemory();

  Storage(const Storage &) = delete;
  Storage &operator=(const Storage &) = delete;
  ~Storage();

  llvm::ArrayRef<char> getBytes() const { return bytes; }
  bool isDeferred() const { return fill != nullptr; }
  /// The XXH3 hash of the bytes, which are read only the first time.
  uint64_t getHash() const;

private:
  Storage() = default;
  static std::shared_ptr<const Storage>
  enlist(std::shared_ptr<Storage> storage);
  void addReader() const;
  void removeReader() const;

  std::unique_ptr<llvm::MemoryBuffer> buffer;
  llvm::sys::fs::mapped_file_region region;
  llvm::ArrayRef<char> bytes;
  Fill fill;
  mutable std::mutex mutex;
  mutable size_t numReaders = 0;
  mutable std::once_flag isHashed;
  mutable uint64_t hash = 0;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_SUPPORT_STORAGE_H
