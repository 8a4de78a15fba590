//===- LayerKernel.cpp - The kernel for matmuls and convolutions ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// A task is a block of rows, which stays in the L2 cache, times a band of a few
// panels. Each tile of rows crosses the band, one panel at a time, and leaves
// its sums on the stack. The epilogue then runs along those rows.

#include "DotProduct.h"
#include "Emit/LayerFrame.h"
#include "Kernels.h"
#include "Outliers.h"

#include "QuantOpt/Dialect/Constants.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <numeric>

using namespace mlir;
using namespace mlir::quantopt;
using namespace mlir::quantopt::cpu;

using Values = Emitter::Values;

/// Less than the L2 cache of any AVX2 core, with room for panels and results.
static constexpr int64_t kRowBlockBytes = 192 << 10;
/// More tiles per block would spread the results over too many cache lines.
static constexpr int64_t kMaxTilesPerBlock = 32;
static constexpr int64_t kMinTilesPerBlock = 4;
/// Half of the L1 cache.
static constexpr int64_t kBandBytes = 16 << 10;
static constexpr int64_t kMaxBandColumns = 256;
/// One idle row in this many is not worth more code.
static constexpr int64_t kNegligibleShare = 64;

/// Four registers of sums narrow to one of bytes. A long epilogue would run out
/// of registers on that many.
static int64_t getEpilogueLanes(LayerOpInterface layer, const Target &target) {
  bool isShort = layer.getEpilogue().getOps<math::ErfOp>().empty() &&
                 layer.getEpilogue().getOps<math::TanhOp>().empty();
  return (isShort ? 2 : 1) * target.getLoopLanes();
}

namespace {

class LayerKernel : LayerFrame {
public:
  LayerKernel(Emitter &e, LayerOpInterface layer, const Target &target,
              const Strategy &strategy, Outliers &outliers);
  void emit();

private:
  /// Where a tile lies.
  struct Place {
    Slice slice;
    Value row, rowEnd;
    Value panel, panelEnd;
  };

  int64_t chooseBandPanels(int64_t depth) const;
  Value getStepOffset(Value step);
  View multiplyOutliers();
  void subtractRowTerms(const Pairing &own);
  void emitTasks(int64_t tileRows);
  Value locateUpcoming(const Place &place, int64_t tileRows, Value offset);
  void emitSums(const Place &place, int64_t tileRows);
  void emitTile(const Place &place, int64_t tileRows);
  void prefetchEpilogue(const Place &place, int64_t tileRows);
  void emitEpilogue(const Place &place, int64_t tileRows);
  Value locateSum(const Place &place, Value rowInTile, Value column);

  std::optional<Pairing> pairing;
  /// For paired products, what the sums of each row start from.
  Value rowStarts;
  DotProduct dot;
  Outliers &outliers;
  /// Has no pointer if the tiles add the outliers themselves.
  View outlierSums;
  int64_t epilogueLanes;
  /// The sums of a tile across the band, and the distance between their rows.
  Value sums;
  int64_t pitch = 0;
  /// The rows of a tile in pairs, or null if they are read in place.
  Value joined;
};

} // namespace

LayerKernel::LayerKernel(Emitter &e, LayerOpInterface layer,
                         const Target &target, const Strategy &strategy,
                         Outliers &outliers)
    : LayerFrame(e, layer),
      pairing(strategy.isPaired ? std::optional(Pairing(layer)) : std::nullopt),
      dot(e, target, strategy.instruction,
          {input.elementType, isInputSigned(), panels.elementType, sumType,
           layout.getWidth(), strategy.runs.steps, pairing}),
      outliers(outliers), epilogueLanes(getEpilogueLanes(layer, target)) {}

Value LayerKernel::locateSum(const Place &place, Value rowInTile,
                             Value column) {
  Value inBand = e.sub(column, e.mul(place.panel, layout.getWidth()));
  return e.advance(sums, sumType, e.add(e.mul(rowInTile, pitch), inBand));
}

Value LayerKernel::getStepOffset(Value step) {
  return e.dot(e.delinearize(step, depthSizes), inputSteps);
}

View LayerKernel::multiplyOutliers() {
  Values sliceSizes = batchSizes;
  sliceSizes.push_back(e.index(geometry.groups));
  auto getRow = [&](Value slice, Value row) {
    Values indices = e.delinearize(slice, sliceSizes);
    Value group = indices.pop_back_val();
    return getRowPointer({indices, group}, row);
  };
  return outliers.multiply({e.product(sliceSizes), numRows, getRow,
                            [&](Value step) { return getStepOffset(step); }});
}

/// Fills `rowStarts` in tasks of its own, since all bands need the same.
void LayerKernel::subtractRowTerms(const Pairing &own) {
  rowStarts =
      e.getView(e.allocate(RankedTensorType::get(ShapedType::kDynamic, sumType),
                           {numRows}))
          .pointer;
  Value channels = e.mul(depthSizes.back(), layout.getDepth());
  int64_t lanes = std::gcd(estimateSize(channels), kCacheLineBytes);
  int64_t chunk = llvm::divideCeilSigned(kElementsPerTask,
                                         estimateSize(e.product(depthSizes)) *
                                             layout.getDepth());
  e.chunks(numRows, chunk, 1, [&](Value row) {
    Value first = getRowPointer({{}, e.index(0)}, row);
    Value zeros = e.splat(arith::ConstantIntOp::create(e, 0, 32),
                          lanes / Pairing::kPeriod);
    Values sums = e.loopNest(
        ArrayRef(depthSizes).drop_back(), zeros,
        [&](ArrayRef<Value> tap, ValueRange outer) {
          return e.loop(
              e.index(0), channels, lanes, outer,
              [&](Value channel, ValueRange inner) -> Values {
                Value address =
                    e.advance(first, input.elementType,
                              e.add(e.dot(tap, inputSteps), channel));
                Value codes = e.load(address, input.elementType, lanes);
                return {e.sub(inner[0],
                              own.getRowTerms(e, codes, /*areSigned=*/false))};
              });
        });
    e.store(vector::ReductionOp::create(e, vector::CombiningKind::ADD, sums[0]),
            e.advance(rowStarts, sumType, row));
  });
}

/// The first tile of a task would wait for the band's weights to come from
/// memory. So each tile fetches a part of the next band while it computes. This
/// is how far it has come at an `offset` into its own band.
Value LayerKernel::locateUpcoming(const Place &place, int64_t tileRows,
                                  Value offset) {
  if (tileRows == 1)
    return {};
  Value part = e.rem(e.div(place.row, tileRows), kFetchingTiles);
  Value band =
      e.mul(panels.strides[layout.getPanelDim()], pitch / layout.getWidth());
  return e.advance(getPanelPointer(place.slice, place.panelEnd),
                   panels.elementType,
                   e.div(e.add(e.mul(part, band), offset), kFetchingTiles));
}

void LayerKernel::emitSums(const Place &place, int64_t tileRows) {
  Values rows, starts;
  for (int64_t i = 0; i < tileRows; ++i) {
    // Rows past the end repeat the last, so that a tail needs no code.
    Value row = e.min(e.add(place.row, i), e.add(place.rowEnd, -1));
    rows.push_back(getRowPointer(place.slice, row));
    if (rowStarts)
      starts.push_back(e.advance(rowStarts, sumType, row));
  }
  ArrayRef<Value> taps = ArrayRef(depthSizes).drop_back();
  auto getInputs = [&](ArrayRef<Value> tap) {
    Value offset = e.dot(tap, inputSteps);
    return llvm::map_to_vector(rows, [&](Value row) {
      return e.advance(row, input.elementType, offset);
    });
  };
  if (joined)
    e.loopNest(taps, joined, [&](ArrayRef<Value> tap, ValueRange next) {
      return Values{dot.join(getInputs(tap), depthSizes.back(), next[0])};
    });
  e.loop(place.panel, place.panelEnd, 1, [&](Value panel) {
    Value weights = getPanelPointer(place.slice, panel);
    Value inBand =
        e.mul(e.sub(panel, place.panel), panels.strides[layout.getPanelDim()]);
    Values tile = rowStarts ? dot.loadStarts(starts) : dot.getZeros(tileRows);
    if (joined)
      tile = dot.accumulateJoined(tile, joined, weights,
                                  estimateSize(e.product(depthSizes)));
    else
      tile =
          e.loopNest(taps, tile, [&](ArrayRef<Value> tap, ValueRange carried) {
            Values inputs = getInputs(tap);
            Value offset = e.dot(tap, panelSteps);
            Value first = e.advance(weights, panels.elementType, offset);
            return dot.accumulate(
                carried, inputs, first, depthSizes.back(),
                locateUpcoming(place, tileRows, e.add(inBand, offset)));
          });
    Value column = e.mul(panel, layout.getWidth());
    Value own = locateSum(place, e.index(0), column);
    dot.store(tile, tileRows, own, pitch);
    if (outliers && !outlierSums.pointer)
      outliers.addToRow(
          rows.front(), [&](Value step) { return getStepOffset(step); },
          e.add(e.mul(getSliceNumber(place.slice), numPanels), panel), own);
  });
}

/// A band takes a short piece of each row of the result and of a skip
/// connection, which the hardware's prefetcher does not follow.
void LayerKernel::prefetchEpilogue(const Place &place, int64_t tileRows) {
  if (estimateSize(groupColumns) <= pitch)
    return;
  SmallVector<View> views = {output};
  for (const View &view : epilogueInputs)
    if (isOneInteger(view.strides.back()) &&
        !llvm::all_of(ArrayRef(view.strides).drop_back(), isZeroInteger))
      views.push_back(view);
  Value column = e.mul(place.panel, layout.getWidth());
  for (int64_t i = 0; i < tileRows; ++i) {
    Values indices = getIndices(place.slice, e.add(place.row, i), column);
    for (const View &view : views) {
      Value address = e.getAddress(view, indices);
      auto bytes =
          pitch * static_cast<int64_t>(getElementSize(view.elementType));
      for (int64_t offset = 0; offset < bytes; offset += kCacheLineBytes)
        e.prefetch(address, offset);
    }
  }
}

void LayerKernel::emitEpilogue(const Place &place, int64_t tileRows) {
  Value begin = e.mul(place.panel, layout.getWidth());
  Value end = e.min(e.mul(place.panelEnd, layout.getWidth()), groupColumns);
  Value rowEnd = e.min(e.add(place.row, tileRows), place.rowEnd);
  e.loop(place.row, rowEnd, 1, [&](Value row) {
    e.forEachVector(
        begin, end, groupColumns, epilogueLanes,
        [&](Value column, int64_t count) {
          Values indices = getIndices(place.slice, row, column);
          Value address = locateSum(place, e.sub(row, place.row), column);
          Value values = e.load(address, sumType, count);
          if (outlierSums.pointer)
            values =
                e.add(values, e.load(outlierSums,
                                     {getSliceNumber(place.slice), row, column},
                                     {2, count}));
          finish(values, loadEpilogueInputs(indices, count), indices, count);
        });
  });
}

/// If repeating rows would waste much of the layer's time, the last tile gets
/// code of its own height.
void LayerKernel::emitTile(const Place &place, int64_t tileRows) {
  prefetchEpilogue(place, tileRows);
  int64_t total = getConstantIntValue(numRows).value_or(0);
  int64_t rest = total % tileRows;
  if (rest == 0 || (tileRows - rest) * kNegligibleShare < total)
    emitSums(place, tileRows);
  else
    e.branch(
        e.less(place.row, e.index(total - rest)),
        [&] { emitSums(place, tileRows); }, [&] { emitSums(place, rest); });
  emitEpilogue(place, tileRows);
}

/// A band is whole panels, and whole vectors of the epilogue.
int64_t LayerKernel::chooseBandPanels(int64_t depth) const {
  auto weightBytes = static_cast<int64_t>(getElementSize(panels.elementType));
  int64_t columns = std::clamp<int64_t>(kBandBytes / (depth * weightBytes),
                                        kMinBandColumns, kMaxBandColumns);
  int64_t total = std::max<int64_t>(1, estimateSize(groupColumns));
  columns =
      llvm::divideCeilSigned(total, llvm::divideCeilSigned(total, columns));
  int64_t unit =
      std::lcm(std::lcm(layout.getWidth(), epilogueLanes), kMinBandColumns);
  return llvm::divideCeilSigned(columns, unit) * unit / layout.getWidth();
}

void LayerKernel::emitTasks(int64_t tileRows) {
  outlierSums = outliers && tileRows > 1 ? multiplyOutliers() : View();
  int64_t depth = std::max<int64_t>(1, estimateSize(e.product(depthSizes)) *
                                           layout.getDepth());
  int64_t rowBytes =
      depth * static_cast<int64_t>(getElementSize(input.elementType));
  int64_t tiles = std::clamp<int64_t>(kRowBlockBytes / (rowBytes * tileRows),
                                      kMinTilesPerBlock, kMaxTilesPerBlock);
  // Blocks of equal size keep the threads equally busy.
  if (std::optional<int64_t> rows = getConstantIntValue(numRows); rows > 0)
    tiles = llvm::divideCeilSigned(
        *rows, tileRows * llvm::divideCeilSigned(*rows, tiles * tileRows));
  int64_t blockRows = tiles * tileRows;
  int64_t bandPanels = chooseBandPanels(depth);
  pitch = bandPanels * layout.getWidth();

  Values sizes = batchSizes;
  sizes.append({e.ceilDiv(numRows, blockRows), e.index(geometry.groups),
                e.ceilDiv(numPanels, bandPanels)});
  e.tasks(sizes, [&](ArrayRef<Value> task) {
    sums = e.reserveInTask(sumType, tileRows * pitch);
    int64_t joinedBytes =
        dot.getJoinedBytes(tileRows) *
        getConstantIntValue(e.product(depthSizes)).value_or(0);
    joined = joinedBytes > 0 && joinedBytes <= kRowBlockBytes
                 ? e.reserveInTask(input.elementType, joinedBytes)
                 : Value();
    ArrayRef<Value> block = task.take_back(3);
    Value rowBegin = e.mul(block[0], blockRows);
    Place place{.slice = {Values(task.drop_back(3)), block[1]},
                .row = {},
                .rowEnd = e.min(e.add(rowBegin, blockRows), numRows),
                .panel = e.mul(block[2], bandPanels),
                .panelEnd = {}};
    place.panelEnd = e.min(e.add(place.panel, bandPanels), numPanels);
    e.loop(rowBegin, place.rowEnd, tileRows, [&](Value row) {
      place.row = row;
      emitTile(place, tileRows);
    });
  });
}

void LayerKernel::emit() {
  if (pairing)
    subtractRowTerms(*pairing);
  int64_t tileRows = dot.chooseTileRows(numRows);
  if (getConstantIntValue(numRows) || 2 * countFewestRows(layer) >= tileRows) {
    emitTasks(tileRows);
  } else {
    // A dynamic batch of 1 should not pay for a full tile.
    e.branch(
        e.less(numRows, e.index(tileRows / 2)), [&] { emitTasks(1); },
        [&] { emitTasks(tileRows); });
  }
  replaceLayer();
}

void cpu::emitPanelLayer(LayerOpInterface layer, const Target &target,
                         const Strategy &strategy) {
  Emitter e(layer);
  Outliers outliers(e, layer, strategy);
  LayerKernel(e, layer, target, strategy, outliers).emit();
}
