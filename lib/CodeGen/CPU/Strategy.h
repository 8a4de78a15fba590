//===- Strategy.h - The fastest exact kernel for a layer ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CODEGEN_CPU_STRATEGY_H
#define QUANTOPT_LIB_CODEGEN_CPU_STRATEGY_H

#include "QuantOpt/CodeGen/Target.h"
#include "QuantOpt/Dialect/QuantOptOps.h"
#include "QuantOpt/Numerics/Runs.h"

namespace mlir::quantopt::cpu {

/// How a layer runs. Packing chooses it, and notes on the layer what its panels
/// do not show. The kernels prove again all that they rely on, so a note that
/// is wrong, or is for another target, costs only time.
struct Strategy {
  enum class Kernel : uint8_t { Loops, Panels, Depthwise, Winograd };

  Kernel kernel = Kernel::Panels;
  DotInstruction instruction = {};
  /// That of the panels.
  int64_t width = 0;
  /// For an instruction that saturates. Weights that break the runs' bound, or
  /// need more than `denseBits`, are added on their own.
  Runs runs = {};
  unsigned denseBits = 8;
  /// Why `choose` chose it.
  std::string reason = {};

  std::string getName() const;
  /// Whether the kernel would widen each byte of its input for each panel.
  bool readsWords() const {
    return kernel == Kernel::Panels && !instruction.isBytes();
  }

  /// Takes a plain layer.
  static Strategy choose(LayerOpInterface layer, const Target &target,
                         unsigned denseBits);
  void note(LayerOpInterface layer) const;
  /// Takes a packed layer.
  static Strategy recall(LayerOpInterface layer, const Target &target);
};

bool isDepthwise(LayerOpInterface layer, const Target &target);

} // namespace mlir::quantopt::cpu

#endif // QUANTOPT_LIB_CODEGEN_CPU_STRATEGY_H
