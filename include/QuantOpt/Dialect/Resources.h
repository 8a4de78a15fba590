//===- Resources.h - The lifetime of large constants ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_DIALECT_RESOURCES_H
#define QUANTOPT_DIALECT_RESOURCES_H

#include "mlir/IR/BuiltinAttributes.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/MemoryBuffer.h"

// A context would keep its resources for good. These free them by emptying
// them, and making one again fills it again.

namespace mlir::quantopt {

class Storage;

/// Names the resource by its content, so that equal inputs give equal modules.
/// Takes a buffer from `Storage::allocate`.
ElementsAttr makeResource(ShapedType type,
                          std::unique_ptr<llvm::MemoryBuffer> buffer);

/// Makes a resource of `bytes`, however few they are.
ElementsAttr makeResource(ShapedType type, ArrayRef<char> bytes);

/// Makes a resource of deferred `storage`. Equal hashes must mean equal bytes.
ElementsAttr makeResource(ShapedType type, uint64_t hash,
                          std::shared_ptr<const Storage> storage);

/// The storage of `attr` if it is a resource that has one, or else null.
std::shared_ptr<const Storage> findStorage(Attribute attr);

/// Keeps all the resources of `root` readable, as printing it needs.
std::vector<std::shared_ptr<const void>> borrowResources(Operation *root);

/// Appends `root` to `bytecode`, and borrows one resource at a time.
void writeBytecode(Operation *root, StringRef producer, std::string &bytecode);

/// The names of the resources that `root` and its ops use.
llvm::StringSet<> listResources(Operation *root);

/// Copies the resources that a parser has made into `Storage`.
void storeResources(MLIRContext *context);

void freeResources(MLIRContext *context,
                   function_ref<bool(StringRef name)> isUnused);

/// Frees the resources that this thread makes while it lives, unless another
/// thread has made them too. Only their `Storage` may be used afterwards.
class TemporaryResources {
public:
  TemporaryResources();
  TemporaryResources(const TemporaryResources &) = delete;
  TemporaryResources &operator=(const TemporaryResources &) = delete;
  ~TemporaryResources();

private:
  TemporaryResources *outer;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_DIALECT_RESOURCES_H
