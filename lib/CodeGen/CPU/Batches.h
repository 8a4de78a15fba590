//===- Batches.h - Layers that take the rows of several calls ---*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CODEGEN_CPU_BATCHES_H
#define QUANTOPT_LIB_CODEGEN_CPU_BATCHES_H

#include "Emit/Runtime.h"

namespace mlir::quantopt::cpu {

/// Emits the protocol of `Runtime/CPU/Batch.h` around layers.
class RowPooling {
public:
  explicit RowPooling(Runtime &runtime) : runtime(runtime) {}

  /// Takes neighbouring layers of one input. It leaves them as they are unless
  /// each row of their results follows from constants and the same row of their
  /// operands.
  void pool(ArrayRef<Operation *> layers, Value context);

private:
  Runtime &runtime;
  int64_t numPooled = 0;
};

/// Adds the function that `EntryPoint::batchSymbol` describes. `entry` has its
/// calling convention.
void addBatchFunction(func::FuncOp entry, Runtime &runtime);

} // namespace mlir::quantopt::cpu

#endif // QUANTOPT_LIB_CODEGEN_CPU_BATCHES_H
