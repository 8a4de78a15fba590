//===- Twins.h - Emitting the kernels of repeated blocks once -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CODEGEN_EMIT_TWINS_H
#define QUANTOPT_LIB_CODEGEN_EMIT_TWINS_H

#include "mlir/IR/BuiltinOps.h"

#include <map>
#include <vector>

namespace mlir::quantopt {

/// Ops are *twins* if they differ only in their names and in the tensors that
/// they take, as in the blocks of a transformer. Once the first has become
/// calls to its kernels, the others need only copies of those calls.
class Twins {
public:
  /// Replaces `op`. `emit` has to do that for the first of its kind, from the
  /// types of the operands alone. `finish` then gets each op that this has
  /// left.
  void replace(Operation *op, function_ref<void()> emit,
               function_ref<void(Operation *)> finish);
  /// Has to come after the last op.
  void clear();

private:
  /// What an op has become. Casts that change nothing stand at both ends, so
  /// that none of it folds into the ops around.
  struct Code {
    SmallVector<UnrealizedConversionCastOp> inputs;
    SmallVector<Operation *> ops;
    UnrealizedConversionCastOp results;
  };
  /// The addresses of all attributes and types that an op consists of.
  using Key = std::vector<const void *>;

  std::map<Key, Code> known;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_CODEGEN_EMIT_TWINS_H
