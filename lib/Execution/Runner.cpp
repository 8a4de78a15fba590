//===- Runner.cpp - A function that a pass runs ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Execution/Runner.h"

using namespace mlir;
using namespace mlir::quantopt;

std::unique_ptr<Runner> Runner::create(func::FuncOp function,
                                       KernelCache &cache, Hooks hooks) {
  FailureOr<Executable> executable = Executable::compile(
      function->getParentOfType<ModuleOp>(), "host", hooks, &cache);
  if (failed(executable))
    return nullptr;
  return std::unique_ptr<Runner>(new Runner(std::move(*executable), function));
}

Runner::Runner(Executable compiled, func::FuncOp function)
    : context(function.getContext()), executable(std::move(compiled)),
      entry(executable.getEntryPoint(function.getName())),
      session(executable, /*threads=*/0) {}

FailureOr<Results> Runner::run(ArrayRef<TensorRef> inputs, Observer observer) {
  Results results;
  if (failed(
          diagnose(session.runSample(entry, inputs, observer).moveInto(results),
                   context)))
    return failure();
  return results;
}
