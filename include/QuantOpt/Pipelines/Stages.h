//===- Stages.h - The pipelines that run no code --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_PIPELINES_STAGES_H
#define QUANTOPT_PIPELINES_STAGES_H

// These are a library of their own, beneath `Execution`, because the passes
// that run a model have to lower it first.

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/PassManager.h"

namespace mlir::quantopt {

using BuildPassesFn = function_ref<void(OpPassManager &)>;

/// Adds passes that run only on a module that meets the `condition` by then.
void buildIf(OpPassManager &pm, StringRef name, bool (*condition)(ModuleOp),
             BuildPassesFn build);
/// Adds passes that see none of a module's `ForeignParts`, and so leave those
/// as they are.
void buildAsGuest(OpPassManager &pm, BuildPassesFn build);
/// A handler that gives the location `file` to diagnostics that name no file,
/// such as those on an option or on an imported op.
DiagnosticEngine::HandlerTy reportUnlocatedAt(Location file);

/// Migrates an old module, and reads upstream's quantized types.
void buildImport(OpPassManager &pm);
/// The same, and then the forms that all later passes match.
void buildNormalize(OpPassManager &pm);
/// Leaves one normalized linalg function for each entry point, from TOSA,
/// upstream quantized types and calls.
void buildFrontEnd(OpPassManager &pm);
/// The same for a module that is to be run, and so loses its foreign ops.
void buildRunnable(OpPassManager &pm);

struct ToIntegerOptions {
  bool integerIO = false;
  bool integerOnly = false;
};

void buildToInteger(OpPassManager &pm, ToIntegerOptions options = {});
/// Runs `buildToInteger` only on a module that another tool has quantized.
void buildToIntegerIfPrequantized(OpPassManager &pm,
                                  ToIntegerOptions options = {});
void buildToFP8(OpPassManager &pm);
void buildToFakeQuant(OpPassManager &pm);
/// With `quantTypes`, layers become float contractions of `quant.dcast`.
void buildLowerToLinalg(OpPassManager &pm, bool quantTypes = false);

struct PackOptions {
  std::string target = "host";
  unsigned denseBits = 8;
  bool remarks = false;
};

void buildPack(OpPassManager &pm, const PackOptions &options);

struct BackEndOptions {
  std::string target = "host";
  std::string name = "model";
  bool observe = false;
  bool profile = false;
  bool batches = true;
};

/// Reduces a module to ops that each become one kernel.
void buildSelectKernels(OpPassManager &pm, const BackEndOptions &options);
/// From the result of `buildSelectKernels` to kernels and the functions that
/// call them.
void buildEmitCode(OpPassManager &pm, const BackEndOptions &options);

} // namespace mlir::quantopt

#endif // QUANTOPT_PIPELINES_STAGES_H
