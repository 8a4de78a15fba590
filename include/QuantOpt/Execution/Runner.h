//===- Runner.h - A function that a pass runs -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_EXECUTION_RUNNER_H
#define QUANTOPT_EXECUTION_RUNNER_H

#include "QuantOpt/Execution/Executable.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::quantopt {

using Results = SmallVector<HostTensor>;

/// One function, compiled for the host. Failures become diagnostics.
class Runner {
public:
  static std::unique_ptr<Runner>
  create(func::FuncOp function, KernelCache &cache, Hooks hooks = Hooks::None);
  /// Whether each call goes on from the state that the last one left.
  bool isStream() const { return executable.carriesState(); }
  /// Comes before each pass over the samples.
  void restart() { session.reset(); }
  FailureOr<Results> run(ArrayRef<TensorRef> inputs,
                         Observer observer = nullptr);
  void recycle(MutableArrayRef<HostTensor> spent) { session.recycle(spent); }
  const EntryPoint &getEntryPoint() const { return entry; }
  MLIRContext *getContext() const { return context; }

private:
  Runner(Executable compiled, func::FuncOp function);

  MLIRContext *context;
  Executable executable;
  const EntryPoint &entry;
  Session session;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_EXECUTION_RUNNER_H
