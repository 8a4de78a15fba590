//===- QuantOptOps.h - The quantopt dialect -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_DIALECT_QUANTOPTOPS_H
#define QUANTOPT_DIALECT_QUANTOPTOPS_H

#include "QuantOpt/Dialect/BlockLayout.h"
#include "QuantOpt/Dialect/LayerGeometry.h"
#include "QuantOpt/Numerics/BlockFormat.h"
#include "QuantOpt/Numerics/Grid.h"
#include "QuantOpt/Numerics/Histogram.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/ControlFlowInterfaces.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "llvm/ADT/StringMap.h"

#include "QuantOpt/Dialect/QuantOptDialect.h.inc"
#include "QuantOpt/Dialect/QuantOptEnums.h.inc"

namespace mlir::quantopt {
struct LayerPlan;
} // namespace mlir::quantopt

#define GET_ATTRDEF_CLASSES
#include "QuantOpt/Dialect/QuantOptAttrs.h.inc"

#include "QuantOpt/Dialect/QuantOptInterfaces.h.inc"

#define GET_OP_CLASSES
#include "QuantOpt/Dialect/QuantOptOps.h.inc"

namespace mlir::quantopt {

/// The parts of a `LayerPlanAttr`.
struct LayerPlan {
  StringAttr name;
  EncodingAttr input = {}, weights = {};
  ElementsAttr shift = {}, factor = {};
  int64_t rotation = 0;
  ElementsAttr codes = {}, scales = {}, zeroPoints = {}, bias = {};
  bool sharesInput = false, isTied = false;
  FloatAttr leastFill = {};
  bool isPromoted = false;
  ElementsAttr rowMeans = {};
};

/// The elements of a kind other than integers.
ByteFormat getByteFormat(ElementKind kind);
StringRef stringifyScaleKind(ScaleKind kind);

inline Ties getTies(Rounding rounding) {
  return rounding == Rounding::HalfEven ? Ties::ToEven : Ties::AwayFromZero;
}

/// Whether `op` can stand in an epilogue: it is pure, and works on scalars.
bool isEpilogueOp(Operation *op);
/// Whether `op` is an integer division by anything but a positive constant.
bool mayTrap(Operation *op);

class ConstantData;
/// Writes `weights` less their zero points over the zeros in `panels`, as
/// `quantopt.pack` does. Floats have no `params`. Returns the sum of each
/// column.
SmallVector<uint64_t> packPanels(const ConstantData &weights,
                                 EncodingAttr params, PanelLayout layout,
                                 MutableArrayRef<char> panels);

/// Applies `quantopt.encode` to a constant. Returns the codes, the scales and,
/// if the format has them, the zero points.
SmallVector<ElementsAttr, 3> encodeBlocks(EncodingAttr params,
                                          const BlockLayout &layout,
                                          const ConstantData &floats);

/// Applies `quantopt.decode` to constants. `zeroPoints` may be null.
void decodeBlocks(EncodingAttr params, const BlockLayout &layout,
                  const ConstantData &codes, const ConstantData &scales,
                  const ConstantData *zeroPoints,
                  function_ref<void(int64_t, float)> store);

/// Applies `quantopt.unpack` to a constant, for `rows` codes in each column.
std::vector<char> unpackCodes(EncodingAttr params, const ConstantData &packed,
                              int64_t rows);
/// The inverse.
ElementsAttr packCodes(EncodingAttr params, const ConstantData &codes);

/// What a plan would say of an integer `layer` whose input and bias are as the
/// float model has them.
LayerPlanAttr describeLayer(LayerOpInterface layer);

namespace detail {
LogicalResult verifyCast(QuantCastOpInterface op);
LogicalResult verifyBlockCast(BlockCastOpInterface op);
LogicalResult reifyOperandShape(Operation *op, OpBuilder &builder,
                                ReifiedRankedShapedTypeDims &shapes);
/// Checks that integer `weights`, and only they, have a valid encoding.
LogicalResult verifyWeightParams(Operation *op, ShapedType weights,
                                 EncodingAttr params);
} // namespace detail

} // namespace mlir::quantopt

#endif // QUANTOPT_DIALECT_QUANTOPTOPS_H
