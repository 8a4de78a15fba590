//===- OwnEffects.cpp - What quantizing a layer does to its own sums ------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Effects.h"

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

/// Adds the float and the quantized sums of the layers of these `numbers` as
/// results, and has their inputs observed under those numbers.
static void instrument(LayerBlock &block, ArrayRef<size_t> numbers,
                       ArrayRef<LayerPlanAttr> plans) {
  FunctionCopy &copy = block.copy;
  SmallVector<Value> inputs;
  for (size_t number : numbers) {
    const Layer &layer = block.layers[number - block.firstLayer];
    copy.addResults({splitOffFloatCopy(layer), layer.contraction.getResult()});
    inputs.push_back(layer.apply(plans[number]));
  }
  eraseMarks(copy.function);
  for (auto [number, input] : llvm::zip_equal(numbers, inputs)) {
    // A mark without a user would be dropped.
    OpBuilder builder(input.getContext());
    builder.setInsertionPointAfterValue(input);
    auto mark = CalibrateOp::create(builder, input.getLoc(), input,
                                    std::to_string(number));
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
quantopt::measureOwnEffects(LayerBlocks &blocks, ArrayRef<LayerPlanAttr> plans,
                            ArrayRef<Sample> samples) {
  std::vector<OwnEffect> effects(plans.size());
  std::vector<Energies> energies(plans.size());
  std::vector<BlockCall> calls(samples.begin(), samples.end());
  auto measure = [&](LayerBlock &block) {
    SmallVector<size_t> numbers;
    for (auto [index, layer] : llvm::enumerate(block.layers))
      if (layer.isReturnable())
        numbers.push_back(block.firstLayer + index);
    size_t count = numbers.size();
    instrument(block, numbers, plans);
    std::unique_ptr<Runner> runner =
        Runner::create(block.copy.function, blocks.getCache(), Hooks::Observe);
    if (!runner)
      return failure();
    auto observe = [&](StringRef name) -> Histogram & {
      return effects[std::stoul(name.str())].input;
    };
    for (auto [number, call] : llvm::enumerate(calls)) {
      FailureOr<Results> results = runner->run(call.getArguments(), observe);
      if (failed(results) ||
          failed(block.reportProgress(number + 1, calls.size())))
        return failure();
      ArrayRef<HostTensor> sums = ArrayRef(*results).take_back(2 * count);
      forEachInParallel(static_cast<int64_t>(count), [&](int64_t layer) {
        energies[numbers[layer]].add(getFloats(sums[2 * layer]),
                                     getFloats(sums[2 * layer + 1]));
      });
      if (!block.isLast())
        call.advance(MutableArrayRef(*results).drop_back(2 * count));
    }
    return success();
  };
  if (!plans.empty() && failed(blocks.forEach(measure)))
    return failure();
  for (auto [effect, own] : llvm::zip_equal(effects, energies))
    effect.error = boundRatio(own.error == 0 ? 0 : own.error / own.signal);
  return effects;
}
