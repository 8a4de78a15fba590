//===- PackOp.cpp - The pack op -------------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Dialect/QuantOptOps.h"
#include "QuantOpt/Support/Parallel.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::quantopt;

Type PackOp::getPanelElementType(EncodingAttr weightParams) {
  for (unsigned bits : {8, 16}) {
    auto fits = [&](int64_t zeroPoint) {
      return llvm::isIntN(bits, weightParams.getMin() - zeroPoint) &&
             llvm::isIntN(bits, weightParams.getMax() - zeroPoint);
    };
    if (llvm::all_of(weightParams.getZeroPoints(), fits))
      return IntegerType::get(weightParams.getContext(), bits);
  }
  return {};
}

static bool hasConsistentShapes(PackOp op) {
  RankedTensorType weights = op.getWeights().getType();
  RankedTensorType panels = op.getPanels().getType();
  int64_t batchRank = op.getBatchRank();
  if (batchRank < 0 || weights.getRank() < batchRank + 2 ||
      panels.getRank() != weights.getRank() + 3)
    return false;
  PanelLayout layout = op.getLayout();
  int64_t groups = layout.getGroups();
  int64_t columns = weights.getShape().back();
  if (groups <= 0 || layout.getWidth() <= 0 || layout.getDepth() <= 0 ||
      (groups > 1 && (columns <= 0 || columns % groups != 0)))
    return false;
  SmallVector<int64_t> offsets(weights.getShape().take_front(batchRank));
  offsets.push_back(columns);
  return PanelLayout::get(weights.getShape(), batchRank, groups,
                          layout.getWidth(), layout.getDepth(),
                          panels.getElementType())
                 .type == panels &&
         op.getOffsets().getType().getShape() == ArrayRef(offsets) &&
         (!op.getBias() || succeeded(verifyCompatibleShape(
                               op.getBias().getType().getShape(), columns)));
}

LogicalResult PackOp::verify() {
  // pack_c1
  if (!hasConsistentShapes(*this))
    return emitOpError("expected weights [B..., K..., C, N], a bias [N], "
                       "offsets [B..., N] and panels that tile the weights");
  // pack_c2
  Type panel = getElementTypeOrSelf(getPanels());
  Type offset = getElementTypeOrSelf(getOffsets());
  bool isFloat = getElementTypeOrSelf(getWeights()).isF32();
  if (panel.isF32() != isFloat || offset.isF32() != isFloat ||
      (getBias() && getElementTypeOrSelf(getBias()) != offset))
    return emitOpError("expected f32 or integers throughout, and a bias of "
                       "the offsets' type");
  // pack_c3
  EncodingAttr params = getWeightParamsAttr();
  if (failed(detail::verifyWeightParams(*this, getWeights().getType(), params)))
    return failure();
  // pack_c4
  if (!params)
    return success();
  Type narrowest = getPanelElementType(params);
  if (!narrowest ||
      narrowest.getIntOrFloatBitWidth() > panel.getIntOrFloatBitWidth())
    return emitOpError("cannot hold every code less its zero point in ")
           << panel;
  return success();
}

LogicalResult PackOp::reifyResultShapes(OpBuilder &builder,
                                        ReifiedRankedShapedTypeDims &shapes) {
  PanelLayout layout = getLayout();
  SmallVector<OpFoldResult> sizes =
      tensor::getMixedSizes(builder, getLoc(), getWeights());
  auto countTiles = [&](OpFoldResult size, int64_t tileSize) {
    return affine::makeComposedFoldedAffineApply(
        builder, getLoc(), builder.getAffineSymbolExpr(0).ceilDiv(tileSize),
        {size});
  };
  OpFoldResult columns = sizes.pop_back_val();
  OpFoldResult channels = sizes.pop_back_val();

  SmallVector<OpFoldResult> panels(sizes.begin(),
                                   sizes.begin() + getBatchRank());
  SmallVector<OpFoldResult> offsets = panels;
  offsets.push_back(columns);
  panels.push_back(builder.getIndexAttr(layout.getGroups()));
  panels.push_back(countTiles(columns, layout.getGroups() * layout.getWidth()));
  llvm::append_range(panels, llvm::drop_begin(sizes, getBatchRank()));
  panels.push_back(countTiles(channels, layout.getDepth()));
  panels.push_back(builder.getIndexAttr(layout.getWidth()));
  panels.push_back(builder.getIndexAttr(layout.getDepth()));
  shapes.append({panels, offsets});
  return success();
}

/// Fills one panel from `weights`, and adds up its columns. Floats have no zero
/// points, so they pass through here as their bits.
template <typename Weight, typename Packed>
static void packPanel(const ConstantData &weights, PanelLayout layout,
                      int64_t number, ArrayRef<int64_t> zeroPoints,
                      char *panels, uint64_t *sums) {
  ArrayRef<int64_t> shape = weights.getType().getShape();
  int64_t channels = shape.drop_back().back(), columns = shape.back();
  int64_t taps = ShapedType::getNumElements(layout.getTaps());
  int64_t width = layout.getWidth(), depth = layout.getDepth();
  int64_t steps = layout.type.getDimSize(layout.getStepDim());
  int64_t groupColumns = columns / layout.getGroups();
  int64_t groupPanels = layout.type.getDimSize(layout.getPanelDim());

  int64_t slice = number / groupPanels, batch = slice / layout.getGroups();
  int64_t inGroup = number % groupPanels * width;
  int64_t first = slice % layout.getGroups() * groupColumns + inGroup;
  int64_t count = std::min(width, groupColumns - inGroup);
  const char *plain = weights.getBytes().data();
  SmallVector<uint64_t, 64> own(count);
  for (int64_t tap = 0; tap < taps; ++tap) {
    for (int64_t c = 0; c < channels; ++c) {
      int64_t from = ((batch * taps + tap) * channels + c) * columns + first;
      int64_t to = ((number * taps + tap) * steps + c / depth) * width * depth +
                   c % depth;
      for (int64_t i = 0; i < count; ++i) {
        Weight weight;
        std::memcpy(&weight, plain + (from + i) * sizeof(Weight),
                    sizeof(Weight));
        auto packed = static_cast<Packed>(weight - zeroPoints[first + i]);
        std::memcpy(panels + (to + i * depth) * sizeof(Packed), &packed,
                    sizeof(Packed));
        own[i] += packed;
      }
    }
  }
  llvm::copy(own, sums + batch * columns + first);
}

SmallVector<uint64_t> quantopt::packPanels(const ConstantData &weights,
                                           EncodingAttr params,
                                           PanelLayout layout,
                                           MutableArrayRef<char> panels) {
  ArrayRef<int64_t> shape = weights.getType().getShape();
  SmallVector<int64_t> zeroPoints(shape.back());
  for (int64_t column = 0; params && column < shape.back(); ++column)
    zeroPoints[column] = params.getGrid(column).zeroPoint;

  auto forWeights = [&]<typename Packed>(Packed) {
    if (params.getBits() > 8)
      return params.getIsSigned() ? packPanel<int16_t, Packed>
                                  : packPanel<uint16_t, Packed>;
    return params.getIsSigned() ? packPanel<int8_t, Packed>
                                : packPanel<uint8_t, Packed>;
  };
  auto *pack = !params ? packPanel<int32_t, int32_t>
               : layout.type.getElementType().isInteger(8)
                   ? forWeights(int8_t{})
                   : forWeights(int16_t{});
  SmallVector<uint64_t> sums(
      ShapedType::getNumElements(shape.take_front(layout.batchRank)) *
      shape.back());
  int64_t count = ShapedType::getNumElements(
      layout.type.getShape().take_front(layout.getPanelDim() + 1));
  forEachInParallel(
      count,
      [&](int64_t number) {
        pack(weights, layout, number, zeroPoints, panels.data(), sums.data());
      },
      weights.size());
  return sums;
}

LogicalResult PackOp::fold(FoldAdaptor adaptor,
                           SmallVectorImpl<OpFoldResult> &results) {
  std::optional<ConstantData> bias = ConstantData::get(adaptor.getBias());
  if (!ConstantData::isReadable(adaptor.getWeights()) || (getBias() && !bias))
    return failure();

  EncodingAttr params = getWeightParamsAttr();
  RankedTensorType type = getOffsets().getType();
  SmallVector<uint64_t> sums(type.getNumElements());
  // The offsets of floats need no sums, so their panels can be deferred.
  if (params)
    results.push_back(
        makeConstant(getPanels().getType(), [&](MutableArrayRef<char> bytes) {
          sums = packPanels(*ConstantData::get(adaptor.getWeights()), params,
                            getLayout(), bytes);
        }));
  else
    results.push_back(
        deriveConstant(getPanels().getType(), adaptor.getWeights(),
                       "pack " + Twine(getBatchRank()),
                       [layout = getLayout()](const ConstantData &weights,
                                              MutableArrayRef<char> bytes) {
                         packPanels(weights, /*params=*/{}, layout, bytes);
                       }));

  // Unsigned, as only the final sum has to fit and parts of it may wrap.
  uint64_t inputZeroPoint = params ? getInputZeroPoint() : 0;
  results.push_back(makeConstant(type, [&](MutableArrayRef<char> bytes) {
    for (int64_t i = 0; i < type.getNumElements(); ++i) {
      uint64_t start = bias ? bias->getInteger(i % type.getShape().back()) : 0;
      setInteger(bytes, type.getElementType(), i,
                 static_cast<int64_t>(start - inputZeroPoint * sums[i]));
    }
  }));
  return success();
}
