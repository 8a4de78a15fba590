//===- Handles.h - What the C API's handles hold --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CAPI_HANDLES_H
#define QUANTOPT_LIB_CAPI_HANDLES_H

#include "QuantOpt/CAPI/QuantOpt.h"
#include "QuantOpt/Dialect/Resources.h"
#include "QuantOpt/Numerics/Statistics.h"
#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/Error.h"

#include <memory>
#include <mutex>

namespace mlir::quantopt {

/// Notes that weights could not be read from their file any more. Reading a
/// constant cannot fail, so the call that needed them fails when it ends.
class FileChanges {
public:
  void note(StringRef file);
  /// Null if nothing has been noted since the last call.
  QuantOptError *takeError();

private:
  std::mutex mutex;
  std::string path;
};

/// The context that a loaded module shares with all that is made from it. The
/// weights live here.
struct Workspace {
  Workspace();

  /// Runs `action` alone in the context, and turns its diagnostics into an
  /// error if it fails. Appends those of a success to `warnings`. Then frees
  /// the resources that no module uses.
  QuantOptError *run(function_ref<LogicalResult()> action,
                     std::string *warnings = nullptr);

  MLIRContext context;
  std::mutex mutex;
  std::shared_ptr<FileChanges> changes = std::make_shared<FileChanges>();
  /// The resources of each module, by name.
  std::vector<std::weak_ptr<const llvm::StringSet<>>> uses;
  /// A planner holds resources that no module uses, so none is freed meanwhile.
  size_t numPlanners = 0;
};

QuantOptError *wrapError(llvm::Error error);

} // namespace mlir::quantopt

struct QuantOptError {
  std::string message;
};

struct QuantOptStatistics {
  mlir::quantopt::Statistics value;
};

struct QuantOptModule {
  std::shared_ptr<mlir::quantopt::Workspace> workspace;
  /// After the workspace, so that it is destroyed first.
  mlir::OwningOpRef<mlir::ModuleOp> op;
  std::string warnings;
  std::shared_ptr<const llvm::StringSet<>> resources = {};

  mlir::ModuleOp get() const { return op.get(); }

  /// Gives null if `context` refuses it.
  mlir::OwningOpRef<mlir::ModuleOp> copyInto(mlir::MLIRContext *context) const;

  /// Makes a handle for what `build` returns, which is null on failure.
  static QuantOptError *
  create(const std::shared_ptr<mlir::quantopt::Workspace> &workspace,
         llvm::function_ref<mlir::OwningOpRef<mlir::ModuleOp>()> build,
         QuantOptModule **result);
};

#endif // QUANTOPT_LIB_CAPI_HANDLES_H
