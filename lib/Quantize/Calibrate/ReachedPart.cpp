//===- ReachedPart.cpp - The part of a function that can run --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ReachedPart.h"

#include "QuantOpt/Analysis/ForeignOps.h"
#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Transforms/ForeignParts.h"

using namespace mlir;
using namespace mlir::quantopt;

/// The tensors that depend on a mark, and that an `unreached` op reads.
static SetVector<Value>
findLastValues(func::FuncOp function, const SetVector<Operation *> &unreached) {
  DenseSet<Operation *> affected;
  SetVector<Value> last;
  for (Operation &op : function.front()) {
    auto sources =
        llvm::filter_to_vector(getDependencies(&op), [&](Value value) {
          return affected.contains(value.getDefiningOp()) &&
                 isa<RankedTensorType>(value.getType()) &&
                 isPortElement(
                     cast<ShapedType>(value.getType()).getElementType());
        });
    if (unreached.contains(&op))
      last.insert_range(
          llvm::make_filter_range(sources, std::not_fn(isKnownAtCompileTime)));
    else if (!sources.empty() || containsOp<CalibrateOp>(&op))
      affected.insert(&op);
  }
  return last;
}

static void endAtOpaqueOps(FunctionCopy &copy) {
  SetVector<Operation *> unreached = findUnreachedOps(copy.function);
  if (unreached.empty())
    return;
  SetVector<Value> last = findLastValues(copy.function, unreached);
  Operation *terminator = copy.function.front().getTerminator();
  llvm::BitVector lost;
  for (Value result : terminator->getOperands())
    lost.push_back(unreached.contains(result.getDefiningOp()));
  terminator->eraseOperands(lost);
  (void)copy.function.eraseResults(lost);
  copy.addResults(last.getArrayRef());
  for (Operation *op : llvm::reverse(unreached))
    op->erase();
}

FailureOr<FunctionCopy> quantopt::copyReachedPart(func::FuncOp function) {
  FunctionCopy copy = copyFunction(function);
  endAtOpaqueOps(copy);
  if (failed(callReferences(copy.function)))
    return failure();
  keepOnly(*copy.module, copy.function);
  return copy;
}
