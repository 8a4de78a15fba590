//===- Layers.h - Getting layers ready for their kernels ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CODEGEN_SELECT_LAYERS_H
#define QUANTOPT_LIB_CODEGEN_SELECT_LAYERS_H

#include "QuantOpt/CodeGen/Target.h"
#include "QuantOpt/Dialect/QuantOptOps.h"
#include "mlir/IR/PatternMatch.h"

namespace mlir::quantopt {

/// Whether `target` has a kernel for a layer as it is packed.
bool hasKernel(LayerOpInterface layer, const Target &target);

/// The same for a cast of blocks or a `rotate`; false for any other op.
bool hasBlockKernel(Operation *op, const Target &target);

/// Joins neighbouring groups of a convolution with constant integer weights,
/// with zeros between them, until each has about `minColumns` output channels.
void mergeGroups(RewriterBase &rewriter, ConvOp layer, int64_t minColumns);

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_CODEGEN_SELECT_LAYERS_H
