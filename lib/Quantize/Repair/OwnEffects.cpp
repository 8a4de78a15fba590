//===- OwnEffects.cpp - What quantizing a layer does to its own sums ------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Effects.h"

#include "QuantOpt/Dialect/Resources.h"
#include "QuantOpt/Execution/Steps.h"
#include "QuantOpt/Support/Parallel.h"
#include "QuantOpt/Transforms/Patterns.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::quantopt;

/// Gives the users of `layer` a copy of it, which will stay in float.
static Value splitOffFloatCopy(const Layer &layer) {
  OpBuilder builder(layer.contraction.op);
  IRMapping copies;
  // Padding and reshapes may lie between a mark and the contraction.
  for (auto [use, marked] :
       {std::pair(layer.contraction.input.use, layer.input),
        std::pair(layer.contraction.weights.use, layer.weights)}) {
    SmallVector<Operation *> between;
    for (; use != marked; use = &between.back()->getOpOperand(0))
      between.push_back(use->get().getDefiningOp());
    for (Operation *op : llvm::reverse(between))
      builder.clone(*op, copies);
  }
  Value exact = builder.clone(*layer.contraction.op, copies)->getResult(0);
  layer.contraction.getResult().replaceAllUsesWith(exact);
  return exact;
}

/// Adds the float and the quantized sums of each layer as results, and has its
/// input observed under its index.
static void instrument(FunctionCopy &copy, ArrayRef<LayerPlanAttr> plans) {
  SmallVector<Value> inputs;
  for (auto [layer, plan] :
       llvm::zip_equal(Layer::find(copy.function), plans)) {
    copy.addResults({splitOffFloatCopy(layer), layer.contraction.getResult()});
    inputs.push_back(layer.apply(plan));
  }
  eraseMarks(copy.function);
  for (auto [index, input] : llvm::enumerate(inputs)) {
    // A mark without a user would be dropped.
    OpBuilder builder(input.getContext());
    builder.setInsertionPointAfterValue(input);
    auto mark = CalibrateOp::create(builder, input.getLoc(), input,
                                    std::to_string(index));
    input.replaceAllUsesExcept(mark, mark);
  }
}

namespace {

/// The energies of a layer's sums, and of their error.
struct Energies {
  void add(ArrayRef<float> exact, ArrayRef<float> actual) {
    for (auto [want, got] : llvm::zip_equal(exact, actual)) {
      if (!std::isfinite(want))
        continue;
      double gap = double{want} - got;
      signal += double{want} * want;
      error += gap * gap;
    }
  }

  double signal = 0, error = 0;
};

} // namespace

FailureOr<std::vector<OwnEffect>>
quantopt::measureOwnEffects(func::FuncOp annotated,
                            ArrayRef<LayerPlanAttr> plans,
                            ArrayRef<Sample> samples, KernelCache &cache) {
  std::vector<OwnEffect> effects(plans.size());
  if (plans.empty())
    return effects;
  TemporaryResources resources;
  FunctionCopy copy = copyFunction(annotated);
  instrument(copy, plans);
  std::unique_ptr<Runner> runner =
      Runner::create(copy.function, cache, Hooks::Observe);
  if (!runner)
    return failure();

  auto observe = [&](StringRef name) -> Histogram & {
    return effects[std::stoul(name.str())].input;
  };
  std::vector<Energies> energies(plans.size());
  for (auto [number, sample] : llvm::enumerate(samples)) {
    FailureOr<Results> results = runner->run(sample, observe);
    if (failed(results) || failed(reportProgress(annotated.getContext(),
                                                 number + 1, samples.size())))
      return failure();
    ArrayRef<HostTensor> sums = ArrayRef(*results).take_back(2 * plans.size());
    forEachInParallel(std::ssize(plans), [&](int64_t layer) {
      energies[layer].add(getFloats(sums[2 * layer]),
                          getFloats(sums[2 * layer + 1]));
    });
  }
  for (auto [effect, own] : llvm::zip_equal(effects, energies))
    effect.error = boundRatio(own.error == 0 ? 0 : own.error / own.signal);
  return effects;
}
