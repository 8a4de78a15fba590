//===- Storage.cpp - Bytes in memory or on disk ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Support/Storage.h"
#include "QuantOpt/Support/Files.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/xxhash.h"

#include <atomic>
#include <malloc.h>
#include <mutex>
#include <sys/mman.h>

using namespace llvm;
using namespace mlir::quantopt;
namespace fs = llvm::sys::fs;

static constexpr size_t kMaxBytesInMemory = 128 << 20;
static constexpr size_t kMinMappedBytes = 128 << 10;

namespace {

struct Registry {
  std::mutex mutex;
  DenseMap<const void *, std::weak_ptr<const Storage>> byAddress;
  std::atomic<size_t> bytesInMemory = 0;
};

} // namespace

/// It is never destroyed, as a model may outlive any static variable.
static Registry &getRegistry() {
  static auto *registry = new Registry;
  return *registry;
}

/// Gives an empty region if there is no room on disk.
static fs::mapped_file_region mapCopy(StringRef bytes) {
  int descriptor = 0;
  SmallString<128> path;
  if (fs::createTemporaryFile("quantopt", "", descriptor, path))
    return {};
  std::ignore = fs::remove(path);
  raw_fd_ostream stream(descriptor, /*shouldClose=*/true, /*unbuffered=*/true);
  stream << bytes;
  std::error_code error = stream.error();
  stream.clear_error();
  if (error)
    return {};
  return {fs::convertFDToNativeFile(descriptor),
          fs::mapped_file_region::readonly, bytes.size(), /*offset=*/0, error};
}

/// The region's own `dontNeed` makes the POSIX call, which glibc ignores.
static void evict(const fs::mapped_file_region &region) {
  madvise(const_cast<char *>(region.const_data()), region.size(),
          MADV_DONTNEED);
}

/// Reserves addresses that take no memory and cannot be read. Given an
/// `address`, it discards the pages that are there.
static char *reserve(const char *address, size_t size) {
  void *start = mmap(const_cast<char *>(address), size, PROT_NONE,
                     MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0),
                     /*fd=*/-1, /*offset=*/0);
  if (start == MAP_FAILED)
    report_bad_alloc_error("out of memory");
  return static_cast<char *>(start);
}

std::unique_ptr<WritableMemoryBuffer> Storage::allocate(size_t size) {
  auto buffer = WritableMemoryBuffer::getNewUninitMemBuffer(
      size, "", Align(kResourceAlignment));
  if (!buffer)
    report_bad_alloc_error("out of memory");
  return buffer;
}

std::shared_ptr<const Storage>
Storage::adopt(std::unique_ptr<MemoryBuffer> buffer) {
  Registry &registry = getRegistry();
  std::shared_ptr<Storage> storage(new Storage);
  size_t size = buffer->getBufferSize();
  if (size >= kMinMappedBytes && !isSmall(registry.bytesInMemory + size))
    storage->region = mapCopy(buffer->getBuffer());
  if (storage->region) {
    storage->bytes = {storage->region.const_data(), size};
  } else {
    storage->bytes = {buffer->getBufferStart(), size};
    storage->buffer = std::move(buffer);
    registry.bytesInMemory += size;
  }
  return enlist(std::move(storage));
}

std::shared_ptr<const Storage> Storage::defer(size_t size, Fill fill) {
  std::shared_ptr<Storage> storage(new Storage);
  storage->bytes = {reserve(nullptr, size), size};
  storage->fill = std::move(fill);
  return enlist(std::move(storage));
}

bool Storage::isSmall(size_t size) { return size <= kMaxBytesInMemory; }

std::shared_ptr<const Storage>
Storage::enlist(std::shared_ptr<Storage> storage) {
  Registry &registry = getRegistry();
  std::scoped_lock lock(registry.mutex);
  registry.byAddress[storage->bytes.data()] = storage;
  return storage;
}

Storage::~Storage() {
  Registry &registry = getRegistry();
  registry.bytesInMemory -= buffer ? bytes.size() : 0;
  std::scoped_lock lock(registry.mutex);
  registry.byAddress.erase(bytes.data());
  if (isDeferred())
    munmap(const_cast<char *>(bytes.data()), bytes.size());
}

std::shared_ptr<const Storage> Storage::find(const void *address) {
  Registry &registry = getRegistry();
  std::scoped_lock lock(registry.mutex);
  return registry.byAddress.lookup(address).lock();
}

void Storage::addReader() const {
  std::scoped_lock lock(mutex);
  if (numReaders == 0 && isDeferred()) {
    MutableArrayRef<char> pages(const_cast<char *>(bytes.data()), bytes.size());
    if (mprotect(pages.data(), pages.size(), PROT_READ | PROT_WRITE) != 0)
      report_bad_alloc_error("out of memory");
    // Faulting small pages in would take longer than filling them.
    madvise(pages.data(), pages.size(), MADV_HUGEPAGE);
    fill(pages);
  }
  ++numReaders;
}

void Storage::removeReader() const {
  std::scoped_lock lock(mutex);
  if (--numReaders == 0 && isDeferred())
    reserve(bytes.data(), bytes.size());
  if (region)
    evict(region);
}

std::shared_ptr<const void> Storage::borrow(ArrayRef<char> bytes) {
  std::shared_ptr<const Storage> storage = find(bytes.data());
  if (!storage)
    return nullptr;
  storage->addReader();
  return {bytes.data(), [storage](const void *) { storage->removeReader(); }};
}

uint64_t Storage::getHash() const {
  std::call_once(isHashed, [&] {
    std::shared_ptr<const void> reading = borrow(bytes);
    hash = xxh3_64bits(toStringRef(bytes));
  });
  return hash;
}

void Storage::returnIdleMemory() {
  std::vector<std::shared_ptr<const Storage>> all;
  {
    Registry &registry = getRegistry();
    std::scoped_lock lock(registry.mutex);
    for (auto &[address, storage] : registry.byAddress)
      all.push_back(storage.lock());
  }
  for (const std::shared_ptr<const Storage> &storage : all)
    if (storage && storage->region)
      evict(storage->region);
  malloc_trim(0);
}
