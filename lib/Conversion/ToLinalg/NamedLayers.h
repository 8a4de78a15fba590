//===- NamedLayers.h - Byte layers as named linalg ops --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CONVERSION_TOLINALG_NAMEDLAYERS_H
#define QUANTOPT_LIB_CONVERSION_TOLINALG_NAMEDLAYERS_H

#include "QuantOpt/Dialect/QuantOptOps.h"

namespace mlir::quantopt {

/// Builds the sums of a layer with its bias, in the form that the fast paths of
/// other compilers match: a named op on signed bytes without zero points. Gives
/// null, and builds nothing, for a layer that has no such form.
Value buildNamedSums(OpBuilder &builder, LayerOpInterface layer);

/// Builds the sums of an integer layer as a named op on its dequantized
/// operands, which starts from the float `bias`, if there is one. Returns null
/// if linalg has no such op.
Value buildNamedFloatSums(OpBuilder &builder, LayerOpInterface layer,
                          Value bias);

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_CONVERSION_TOLINALG_NAMEDLAYERS_H
