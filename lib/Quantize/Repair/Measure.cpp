//===- Measure.cpp - Running modules on the host --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Measure.h"

#include "QuantOpt/Dialect/Constants.h"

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

FunctionCopy::FunctionCopy(func::FuncOp original)
    : module(original->getParentOfType<ModuleOp>().clone()),
      function(module->lookupSymbol<func::FuncOp>(original.getName())) {}

void FunctionCopy::addResults(ValueRange values) {
  for (Value value : values) {
    (void)function.insertResult(function.getNumResults(), value.getType(), {});
    cast<func::ReturnOp>(function.front().getTerminator())
        .getOperandsMutable()
        .append(value);
  }
}

ArrayRef<float> quantopt::getFloats(const HostTensor &tensor) {
  return {reinterpret_cast<const float *>(tensor.getBytes().data()),
          static_cast<size_t>(tensor.type.getNumElements())};
}

std::vector<float> quantopt::toFloats(TensorRef tensor, const Port &port) {
  RankedTensorType type = port.type.clone(tensor.shape);
  if (type.getElementType().isF32())
    return ArrayRef(static_cast<const float *>(tensor.data),
                    type.getNumElements());
  StringRef bytes = getBytes(tensor, port);
  ConstantData data(type, {bytes.data(), bytes.size()});
  std::vector<float> values(data.size());
  for (int64_t i = 0; i < data.size(); ++i)
    values[i] = isa<FloatType>(type.getElementType())
                    ? data.getFloat(i)
                    : static_cast<float>(data.getInteger(i, !port.isUnsigned));
  return values;
}
