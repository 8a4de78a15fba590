//===- Assemble.cpp - Modules whose weights are given apart ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Handles.h"

#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Support/Files.h"
#include "QuantOpt/Support/Storage.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/xxhash.h"

using namespace mlir;
using namespace mlir::quantopt;
namespace fs = llvm::sys::fs;

/// Smaller constants, such as biases, are read too often to be deferred.
static constexpr size_t kMinDeferredBytes = 128 << 10;

void FileChanges::note(StringRef file) {
  std::scoped_lock lock(mutex);
  path = file;
}

QuantOptError *FileChanges::takeError() {
  std::scoped_lock lock(mutex);
  if (path.empty())
    return nullptr;
  return new QuantOptError{"'" + std::exchange(path, "") +
                           "' no longer holds the weights that were imported "
                           "from it; import the model again"};
}

namespace {

/// A file of weights. It is read and not mapped, as a mapping would crash the
/// process if the file were cut short.
class Checkpoint {
public:
  explicit Checkpoint(StringRef path)
      : path(path),
        file(llvm::expectedToOptional(fs::openNativeFileForRead(path))) {}
  Checkpoint(const Checkpoint &) = delete;
  Checkpoint &operator=(const Checkpoint &) = delete;
  ~Checkpoint() {
    if (file)
      std::ignore = fs::closeFile(*file);
  }

  /// Fills `bytes` from `offset` on, and says whether they then have `hash`.
  bool read(uint64_t offset, MutableArrayRef<char> bytes, uint64_t hash) const;

  const std::string path;

private:
  std::optional<fs::file_t> file;
};

class Assembler {
public:
  Assembler(ArrayRef<QuantOptBytes> constants,
            std::shared_ptr<FileChanges> changes);

  /// Gives a constant or a global its data, if it stands for one of the
  /// constants.
  LogicalResult fill(Operation *op);

private:
  ElementsAttr store(ShapedType type, const QuantOptBytes &constant);
  Storage::Fill findInFile(const QuantOptBytes &constant, uint64_t hash);

  ArrayRef<QuantOptBytes> constants;
  std::shared_ptr<FileChanges> changes;
  llvm::StringMap<std::shared_ptr<const Checkpoint>> files;
  bool isSmallModel;
};

} // namespace

bool Checkpoint::read(uint64_t offset, MutableArrayRef<char> bytes,
                      uint64_t hash) const {
  for (size_t done = 0; done < bytes.size();) {
    std::optional<size_t> count;
    if (file)
      count = llvm::expectedToOptional(fs::readNativeFileSlice(
          *file, bytes.drop_front(done), offset + done));
    if (count.value_or(0) == 0)
      return false;
    done += *count;
  }
  return llvm::xxh3_64bits(StringRef(bytes.data(), bytes.size())) == hash;
}

Assembler::Assembler(ArrayRef<QuantOptBytes> constants,
                     std::shared_ptr<FileChanges> changes)
    : constants(constants), changes(std::move(changes)),
      isSmallModel(Storage::isSmall(llvm::sum_of(
          llvm::map_range(constants, [](const QuantOptBytes &constant) {
            return constant.size;
          })))) {}

/// Gives null unless the file holds the data. A private mapping of a file
/// differs from it once it has been written to.
Storage::Fill Assembler::findInFile(const QuantOptBytes &constant,
                                    uint64_t hash) {
  if (!constant.file)
    return nullptr;
  std::shared_ptr<const Checkpoint> &file = files[constant.file];
  if (!file)
    file = std::make_shared<Checkpoint>(constant.file);
  uint64_t offset = constant.fileOffset;
  if (!file->read(offset, Storage::allocate(constant.size)->getBuffer(), hash))
    return nullptr;
  return [file, offset, hash, changes = changes](MutableArrayRef<char> bytes) {
    if (file->read(offset, bytes, hash))
      return;
    changes->note(file->path);
    // These bits are NaN in each float type, which ends a long call early.
    llvm::fill(bytes, ~0);
  };
}

ElementsAttr Assembler::store(ShapedType type, const QuantOptBytes &constant) {
  StringRef data(static_cast<const char *>(constant.data), constant.size);
  if (!isSmallModel && data.size() >= kMinDeferredBytes &&
      (constant.file || constant.storedType) &&
      isa<FloatType>(type.getElementType())) {
    uint64_t hash = llvm::xxh3_64bits(data);
    Storage::Fill fill = findInFile(constant, hash);
    if (!fill)
      fill = [copy = Storage::adopt(copyAligned(data, ""))](
                 MutableArrayRef<char> bytes) {
        std::shared_ptr<const void> reading = Storage::borrow(copy->getBytes());
        llvm::copy(copy->getBytes(), bytes.begin());
      };
    return makeResource(type, hash,
                        Storage::defer(data.size(), std::move(fill)));
  }
  return makeConstant(type, [&](MutableArrayRef<char> bytes) {
    llvm::copy(data, bytes.begin());
  });
}

/// Gives null if `constant` names a type that does not widen to `element`.
static Type getStoredType(const QuantOptBytes &constant, Type element) {
  if (!constant.storedType)
    return element;
  Builder builder(element.getContext());
  return StringSwitch<Type>(element.isF32() ? constant.storedType : "")
      .Case("f16", builder.getF16Type())
      .Case("bf16", builder.getBF16Type())
      .Default({});
}

LogicalResult Assembler::fill(Operation *op) {
  auto resource = op->getAttrOfType<DenseResourceElementsAttr>("value");
  if (!resource)
    return success();
  ShapedType type = resource.getType();
  StringRef key = resource.getRawHandle().getKey();
  size_t index = 0;
  Type stored;
  if (!key.drop_front().getAsInteger(10, index) && index < constants.size())
    stored = getStoredType(constants[index], type.getElementType());
  if (!stored ||
      constants[index].size != type.getNumElements() * getElementSize(stored))
    return emitError(op->getLoc(), "no data of the right size was given for '")
           << key << "'";
  ElementsAttr value = store(type.clone(stored), constants[index]);
  op->setAttr("value",
              constants[index].storedType ? widenConstant(value) : value);
  return success();
}

QuantOptError *quantoptModuleAssemble(const char *text, size_t size,
                                      const QuantOptBytes *constants,
                                      size_t numConstants,
                                      QuantOptModule **result) {
  auto workspace = std::make_shared<Workspace>();
  auto assemble = [&]() -> OwningOpRef<ModuleOp> {
    OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(
        std::string(text, size), &workspace->context, "<text>");
    Assembler assembler({constants, numConstants}, workspace->changes);
    auto fill = [&](Operation *op) -> WalkResult { return assembler.fill(op); };
    if (!module || module->walk(fill).wasInterrupted())
      return {};
    return module;
  };
  return QuantOptModule::create(workspace, assemble, result);
}
