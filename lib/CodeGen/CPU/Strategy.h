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

/// How a layer runs on a CPU. Packing chooses it, and writes it on the layer as
/// a `KernelAttr`.
struct Strategy {
  /// Nothing for a layer that is left to plain loops.
  std::optional<KernelKind> kernel = KernelKind::Panels;
  DotInstruction instruction = {};
  /// That of the panels, for packing them.
  int64_t width = 0;
  /// For an instruction that saturates. Weights that break the runs' bound, or
  /// need more than `denseBits`, are added on their own.
  Runs runs = {};
  unsigned denseBits = 8;
  /// As in `KernelAttr`.
  uint64_t products = 0;
  bool isPaired = false;
  /// Why `choose` chose it.
  std::string reason = {};

  std::string getName() const;
  /// Whether the kernel would widen each byte of its input for each panel.
  bool readsWords() const {
    return kernel == KernelKind::Panels && !instruction.isBytes();
  }

  /// Takes a plain layer.
  static Strategy choose(LayerOpInterface layer, const Target &target,
                         unsigned denseBits);
  /// Takes a layer with weights in groups, plain or packed. Its format alone
  /// decides the instruction, which takes weights from 0 up and signed inputs.
  static Strategy chooseForGroups(LayerOpInterface layer, const Target &target);
  /// Takes a layer that was packed earlier, perhaps for another target. It
  /// proves again all that the layer's attribute claims, so one that is wrong
  /// costs only time.
  static Strategy fitToPanels(LayerOpInterface layer, const Target &target);

  /// These two convert to the attribute of a packed layer, and back.
  void write(LayerOpInterface layer) const;
  static Strategy read(LayerOpInterface layer, const Target &target);
};

/// Whether Winograd's algorithm applies, and is the faster way to a result of
/// this shape. VNNI multiplies bytes twice as fast as words, so there the
/// larger weights take more positions to pay off.
bool favoursWinograd(const LayerGeometry &geometry, int64_t channels,
                     ArrayRef<int64_t> result, bool hasVnni = false);

/// Whether a layer of this shape can pair its products, and is large enough to
/// gain from that.
bool favoursPairing(const LayerGeometry &geometry, int64_t channels,
                    int64_t columns);

bool isDepthwise(LayerOpInterface layer, const Target &target);

/// The rows of the layer's matrix product when all dynamic sizes are 1.
int64_t countFewestRows(LayerOpInterface layer);

} // namespace mlir::quantopt::cpu

#endif // QUANTOPT_LIB_CODEGEN_CPU_STRATEGY_H
