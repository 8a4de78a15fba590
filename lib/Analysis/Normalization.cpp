//===- Normalization.cpp - Layer and RMS normalization --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Analysis/Normalization.h"

#include "QuantOpt/Analysis/Contraction.h"
#include "QuantOpt/Analysis/Elementwise.h"
#include "QuantOpt/Analysis/Model.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::quantopt;

/// Front ends take fewer ops than this from a tensor to its normalized form.
static constexpr size_t kMaxSteps = 16;

/// The tensors that `op` computes with, other than constants.
static SmallVector<Value> getVaryingInputs(Operation *op) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  return llvm::filter_to_vector(
      generic ? generic.getInputs() : op->getOperands().take_front(),
      [](Value input) {
        return isa<TensorType>(input.getType()) && !isKnownAtCompileTime(input);
      });
}

/// Goes back from `tensor` until all paths meet. Returns where they do, if one
/// of them has a reduction, and lists the `steps` that lie between.
static Value findSource(Value tensor, SmallVectorImpl<Operation *> &steps) {
  auto comesEarlier = [](Value lhs, Value rhs) {
    Operation *first = lhs.getDefiningOp(), *second = rhs.getDefiningOp();
    return second && (!first || first->isBeforeInBlock(second));
  };
  SetVector<Value> open;
  open.insert(tensor);
  bool reduces = false;
  do {
    Value last = *llvm::max_element(open, comesEarlier);
    Operation *op = last.getDefiningOp();
    auto generic = dyn_cast_if_present<linalg::GenericOp>(op);
    if (steps.size() == kMaxSteps ||
        (generic ? matchContraction(op).has_value() : !isReshape(op)))
      return {};
    reduces |= generic && generic.getNumReductionLoops() > 0;
    steps.push_back(op);
    open.remove(last);
    open.insert_range(getVaryingInputs(op));
  } while (open.size() > 1);
  return reduces && !open.empty() ? open.front() : Value();
}

template <typename... OpTys>
static bool computesOnly(Operation *op) {
  auto generic = dyn_cast_if_present<linalg::GenericOp>(op);
  return generic && isElementwise(generic) &&
         llvm::all_of(generic.getBody()->without_terminator(),
                      llvm::IsaPred<OpTys...>);
}

void quantopt::findNormalizationSteps(Value tensor, DenseSet<Value> &interior) {
  SmallVector<Operation *> steps, centering;
  Value source =
      computesOnly<arith::MulFOp, arith::DivFOp>(tensor.getDefiningOp())
          ? findSource(tensor, steps)
          : Value();
  if (!source || llvm::none_of(steps, containsOp<math::RsqrtOp, math::SqrtOp>))
    return;
  if (computesOnly<arith::SubFOp>(source.getDefiningOp()) &&
      findSource(source, centering))
    llvm::append_range(steps, centering);
  for (Operation *step : llvm::drop_begin(steps))
    interior.insert_range(step->getResults());
  while (tensor.hasOneUse()) {
    Operation *user = *tensor.user_begin();
    if (!computesOnly<arith::MulFOp, arith::AddFOp>(user) ||
        getVaryingInputs(user).size() != 1)
      break;
    interior.insert(std::exchange(tensor, user->getResult(0)));
  }
}
