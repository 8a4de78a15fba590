//===- Measure.h - Running modules on the host ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_QUANTIZE_REPAIR_MEASURE_H
#define QUANTOPT_LIB_QUANTIZE_REPAIR_MEASURE_H

#include "QuantOpt/Quantize/KeptSamples.h"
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
  const EntryPoint &getEntryPoint() const { return entry; }
  MLIRContext *getContext() const { return context; }

private:
  Runner(Executable compiled, func::FuncOp function);

  MLIRContext *context;
  Executable executable;
  const EntryPoint &entry;
  Session session;
};

/// A function in a copy of its module.
struct FunctionCopy {
  explicit FunctionCopy(func::FuncOp original);
  /// Has the function return `values` after its own results.
  void addResults(ValueRange values);

  OwningOpRef<ModuleOp> module;
  func::FuncOp function;
};

/// The elements of an `f32` tensor.
ArrayRef<float> getFloats(const HostTensor &tensor);

/// Copies a tensor of any type, which is for `port`, as floats.
std::vector<float> toFloats(TensorRef tensor, const Port &port);

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_QUANTIZE_REPAIR_MEASURE_H
