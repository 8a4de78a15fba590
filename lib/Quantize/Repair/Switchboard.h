//===- Switchboard.h - A float model whose layers can be quantized --------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_QUANTIZE_REPAIR_SWITCHBOARD_H
#define QUANTOPT_LIB_QUANTIZE_REPAIR_SWITCHBOARD_H

#include "Measure.h"
#include "Plan/Layer.h"
#include "QuantOpt/Dialect/Constants.h"

namespace mlir::quantopt {

/// The float function, compiled once, in which each layer can be switched to
/// its fake-quantized form for a call. Packed weights are arguments, so a
/// switch costs nothing and a call is about as fast as the plain function's.
class Switchboard {
public:
  /// It uses resources that are made here, for as long as it lives.
  static std::unique_ptr<Switchboard> create(func::FuncOp annotated,
                                             ArrayRef<LayerPlanAttr> plans,
                                             KernelCache &cache);

  /// Runs `sample` with the layers of these numbers quantized.
  FailureOr<Results> run(const Sample &sample, ArrayRef<size_t> quantized);

  Runner &getRunner() { return *runner; }

private:
  /// The two forms of an argument.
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
