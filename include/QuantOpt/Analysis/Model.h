//===- Model.h - Entry points, names and constants ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_ANALYSIS_MODEL_H
#define QUANTOPT_ANALYSIS_MODEL_H

#include "QuantOpt/Dialect/QuantOptOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

#include <string>

namespace mlir::quantopt {

/// The public functions that have a body.
SmallVector<func::FuncOp> getEntryPoints(ModuleOp module);

/// The entry points, less the helpers that work on buffers, unless all do.
SmallVector<func::FuncOp> getModelFunctions(ModuleOp module);

/// Finds the entry point called `name`, or reports why there is none. An empty
/// name stands for the only entry point, or else for `main`.
FailureOr<func::FuncOp> findEntryPoint(ModuleOp module, StringRef name);

/// The location for a message on the whole of `module`. It has no line, which
/// a tool would quote.
Location getFileLocation(ModuleOp module);

/// The name that data binds to: the recorded one, or `arg0`, `arg1` and so on.
std::string getArgumentName(func::FuncOp function, unsigned index);

/// The name of a layer, from `quantopt.name` or its location; may be empty.
StringRef getLayerName(Operation *op);

/// Among the plans of the functions, the error that is largest; null if none
/// has been measured.
MeasurementAttr findWorstMeasurement(ModuleOp module);

/// The size of the constants that are not uniform.
int64_t countConstantBytes(ModuleOp module);

/// Whether `root`, or an op in it, is one of `OpTys`.
template <typename... OpTys>
bool containsOp(Operation *root) {
  auto visit = [](Operation *op) {
    return isa<OpTys...>(op) ? WalkResult::interrupt() : WalkResult::advance();
  };
  return root->walk(visit).wasInterrupted();
}

/// Whether the results of `op` depend on nothing but its operands and the
/// values that its regions capture.
bool isEvaluable(Operation *op);

/// The operands of `op`, and the values that its regions capture.
SetVector<Value> getDependencies(Operation *op);

/// Whether a few ops compute `value` from constants alone.
bool isKnownAtCompileTime(Value value);

/// Whether `value` is known at compile time and has not been quantized, so
/// that a pass is free to rescale it.
bool isPlainConstant(Value value);

} // namespace mlir::quantopt

#endif // QUANTOPT_ANALYSIS_MODEL_H
