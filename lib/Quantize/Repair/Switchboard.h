//===- Switchboard.h - A float model whose layers can be quantized --------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_QUANTIZE_REPAIR_SWITCHBOARD_H
#define QUANTOPT_LIB_QUANTIZE_REPAIR_SWITCHBOARD_H

#include "LayerBlocks.h"
#include "Measure.h"
#include "QuantOpt/Dialect/Constants.h"

namespace mlir::quantopt {

/// A block in float, compiled once, in which each layer can be switched to
/// its fake-quantized form for a call. Packed weights are arguments, so a
/// switch costs nothing and a call is about as fast as the plain function's.
class Switchboard {
public:
  /// Takes a plan for each layer of the `block`, which must outlive the result.
  static std::unique_ptr<Switchboard>
  create(LayerBlock &block, ArrayRef<LayerPlanAttr> plans, KernelCache &cache);

  /// Runs the block with its layers of these numbers quantized.
  FailureOr<Results> run(const BlockCall &call, ArrayRef<size_t> quantized);

  Runner &getRunner() { return *runner; }

private:
  /// A layer's weights, as they are and as they have been rounded.
  struct Weights {
    size_t layer;
    ConstantData exact, rounded;
  };

  LogicalResult passWeights(func::FuncOp function,
                            ArrayRef<LayerPlanAttr> plans);

  int64_t numLayers = 0;
  std::vector<Weights> weights;
  std::unique_ptr<Runner> runner;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_QUANTIZE_REPAIR_SWITCHBOARD_H
