//===- Resources.cpp - The lifetime of large constants --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Dialect/Resources.h"
#include "QuantOpt/Support/Files.h"
#include "QuantOpt/Support/Storage.h"
#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/IR/AttrTypeSubElements.h"
#include "mlir/IR/BuiltinDialect.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/xxhash.h"

#include <mutex>
#include <thread>

using namespace mlir;
using namespace mlir::quantopt;

using Entry = DialectResourceBlobManager::BlobEntry;

namespace {

/// The resources that are to be freed, with the scopes that made them.
struct Temporaries {
  std::mutex mutex;
  DenseMap<Entry *, std::pair<TemporaryResources *, std::thread::id>> owners;
};

} // namespace

static Temporaries &getTemporaries() {
  static Temporaries temporaries;
  return temporaries;
}

static thread_local TemporaryResources *currentScope = nullptr;

static DialectResourceBlobManager &getBlobs(MLIRContext *context) {
  return DenseResourceElementsHandle::getManagerInterface(context)
      .getBlobManager();
}

static AsmResourceBlob makeBlob(const std::shared_ptr<const Storage> &storage,
                                size_t alignment = kResourceAlignment) {
  return {storage->getBytes(), alignment, [storage](void *, size_t, size_t) {},
          /*dataIsMutable=*/false};
}

/// Finds the resource that is named by `hash`, if its data `isWanted`, or else
/// makes one of the storage that `store` gives.
static ElementsAttr
findOrInsert(ShapedType type, uint64_t hash,
             function_ref<bool(ArrayRef<char>)> isWanted,
             function_ref<std::shared_ptr<const Storage>()> store) {
  MLIRContext *context = type.getContext();
  std::string name = "data_" + llvm::utohexstr(hash);
  auto &[mutex, owners] = getTemporaries();
  std::scoped_lock lock(mutex);
  Entry *entry = getBlobs(context).lookup(name);
  AsmResourceBlob *blob = entry ? entry->getBlob() : nullptr;
  if (!blob || !isWanted(blob->getData())) {
    if (!blob || !blob->getData().empty())
      entry = &getBlobs(context).insert(name);
    entry->setBlob(makeBlob(store()));
    if (currentScope)
      owners[entry] = {currentScope, std::this_thread::get_id()};
  } else if (owners.lookup(entry).second != std::this_thread::get_id()) {
    owners.erase(entry);
  }
  return DenseResourceElementsAttr::get(
      type, {entry, context->getLoadedDialect<BuiltinDialect>()});
}

ElementsAttr
quantopt::makeResource(ShapedType type,
                       std::unique_ptr<llvm::MemoryBuffer> buffer) {
  StringRef bytes = buffer->getBuffer();
  return findOrInsert(
      type, llvm::xxh3_64bits(bytes),
      [&](ArrayRef<char> stored) {
        std::shared_ptr<const void> reading = Storage::borrow(stored);
        return llvm::toStringRef(stored) == bytes;
      },
      [&] { return Storage::adopt(std::move(buffer)); });
}

ElementsAttr quantopt::makeResource(ShapedType type, uint64_t hash,
                                    std::shared_ptr<const Storage> storage) {
  return findOrInsert(
      type, hash,
      [&](ArrayRef<char> stored) {
        return stored.size() == storage->getBytes().size();
      },
      [&] { return std::move(storage); });
}

ElementsAttr quantopt::makeResource(ShapedType type, ArrayRef<char> bytes) {
  return makeResource(type, copyAligned(llvm::toStringRef(bytes), ""));
}

static ArrayRef<char> getBytes(DenseResourceElementsAttr resource) {
  AsmResourceBlob *blob = resource.getRawHandle().getBlob();
  return blob ? blob->getData() : ArrayRef<char>();
}

std::shared_ptr<const Storage> quantopt::findStorage(Attribute attr) {
  auto resource = dyn_cast_if_present<DenseResourceElementsAttr>(attr);
  return resource ? Storage::find(getBytes(resource).data()) : nullptr;
}

static void walkResources(Operation *root,
                          function_ref<void(DenseResourceElementsAttr)> visit) {
  AttrTypeWalker walker;
  walker.addWalk([&](DenseResourceElementsAttr resource) { visit(resource); });
  root->walk([&](Operation *op) { walker.walk(op->getAttrDictionary()); });
}

std::vector<std::shared_ptr<const void>>
quantopt::borrowResources(Operation *root) {
  std::vector<std::shared_ptr<const void>> borrowed;
  walkResources(root, [&](DenseResourceElementsAttr resource) {
    borrowed.push_back(Storage::borrow(getBytes(resource)));
  });
  return borrowed;
}

namespace {

/// Upstream's bytecode writer keeps only the address of each resource, until it
/// passes the whole resource to the stream.
struct BorrowingStream : llvm::raw_ostream {
  explicit BorrowingStream(std::string &target)
      : raw_ostream(/*unbuffered=*/true), target(target) {}

  void write_impl(const char *data, size_t size) override {
    std::shared_ptr<const void> reading = Storage::borrow({data, size});
    target.append(data, size);
  }
  uint64_t current_pos() const override { return target.size(); }
  void reserveExtraSpace(uint64_t size) override {
    target.reserve(target.size() + size);
  }

  std::string &target;
};

} // namespace

void quantopt::writeBytecode(Operation *root, StringRef producer,
                             std::string &bytecode) {
  BorrowingStream stream(bytecode);
  // This fails only for old versions.
  (void)writeBytecodeToFile(root, stream, BytecodeWriterConfig(producer));
}

llvm::StringSet<> quantopt::listResources(Operation *root) {
  llvm::StringSet<> names;
  walkResources(root, [&](DenseResourceElementsAttr resource) {
    names.insert(resource.getRawHandle().getKey());
  });
  return names;
}

/// The resources of `context` that have data.
static SmallVector<Entry *> listEntries(MLIRContext *context) {
  SmallVector<StringRef> names;
  getBlobs(context).getBlobMap([&](const auto &entries) {
    for (const auto &[name, entry] : entries)
      if (entry.getBlob() && !entry.getBlob()->getData().empty())
        names.push_back(name);
  });
  return llvm::map_to_vector(
      names, [&](StringRef name) { return getBlobs(context).lookup(name); });
}

void quantopt::storeResources(MLIRContext *context) {
  for (Entry *entry : listEntries(context))
    if (AsmResourceBlob *blob = entry->getBlob();
        !Storage::find(blob->getData().data()))
      entry->setBlob(makeBlob(
          Storage::adopt(copyAligned(llvm::toStringRef(blob->getData()), "")),
          std::min(blob->getDataAlignment(), kResourceAlignment)));
}

void quantopt::freeResources(MLIRContext *context,
                             function_ref<bool(StringRef)> isUnused) {
  for (Entry *entry : listEntries(context))
    if (isUnused(entry->getKey()))
      entry->setBlob({});
}

TemporaryResources::TemporaryResources()
    : outer(std::exchange(currentScope, this)) {}

TemporaryResources::~TemporaryResources() {
  currentScope = outer;
  auto &[mutex, owners] = getTemporaries();
  std::scoped_lock lock(mutex);
  for (auto [entry, owner] : llvm::to_vector(owners)) {
    if (owner.first == this) {
      entry->setBlob({});
      owners.erase(entry);
    }
  }
}
