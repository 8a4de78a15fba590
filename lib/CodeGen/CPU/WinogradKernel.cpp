//===- WinogradKernel.cpp - 3x3 convolutions in 4x4 tiles -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// One set of tasks transforms the 6x6 patch of each tile. Each of the 36 places
// in a patch is then a matrix product of its own, whose rows are tiles. A task
// of the second set computes all 36 for a few tiles and one panel, transforms
// them back, and runs the epilogue.
//
//   patches  [group of tiles][36][tile][channel]
//   weights  [panel][36][steps][width][2]

#include "DotProduct.h"
#include "Emit/LayerFrame.h"
#include "Kernels.h"

#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Numerics/Winograd.h"
#include "QuantOpt/Support/Parallel.h"

using namespace mlir;
using namespace mlir::quantopt;
using namespace mlir::quantopt::cpu;
using namespace mlir::quantopt::winograd;

using Values = Emitter::Values;

/// Tiles that share each pass over a panel. Their products are on the stack.
static constexpr int64_t kTilesPerTask = 18;

namespace {

/// Lets the transforms emit their arithmetic.
struct Register {
  Emitter *e = nullptr;
  Value value;

  Register operator+(Register other) const {
    return {e, e->add(value, other.value)};
  }
  Register operator-(Register other) const {
    return {e, e->sub(value, other.value)};
  }
  Register operator<<(int bits) const {
    return {e, arith::ShLIOp::create(*e, value, e->constantLike(value, bits))};
  }
};

class WinogradKernel : LayerFrame {
public:
  WinogradKernel(Emitter &e, LayerOpInterface layer, const Target &target,
                 DotInstruction instruction);
  void emit();

private:
  Value transformPanels();
  /// The image, and the first row and column, of a tile.
  Values locate(Value tile);
  Value locatePatch(Value group, Value place, Value tileInGroup);
  void transformPatch(Value group, Value tileInGroup);
  void multiply(Value firstGroup, Value endGroup, Value panel, Value products);
  void finishTile(Value tile, Value panel, Value products, Value sums);

  Type word;
  int64_t lanes, width, channels;
  DotProduct dot;
  Values tileCounts;
  Value numTiles;
  int64_t groupTiles, taskGroups;
  Value weights, patches;
};

} // namespace

WinogradKernel::WinogradKernel(Emitter &e, LayerOpInterface layer,
                               const Target &target, DotInstruction instruction)
    : LayerFrame(e, layer), word(e.getI16Type()), lanes(target.vectorBits / 32),
      width(layout.getWidth()),
      channels(layer.getInput().getType().getShape().back()),
      dot(e, target, instruction,
          {word, /*isInputSigned=*/true, word, sumType, width}),
      tileCounts{rowSizes[0], e.ceilDiv(rowSizes[1], kTile),
                 e.ceilDiv(rowSizes[2], kTile)},
      numTiles(e.product(tileCounts)),
      groupTiles(dot.chooseTileRows(numTiles)) {
  // A smaller group is slower, so it has to save a twentieth of the rows.
  if (int64_t tiles = getConstantIntValue(numTiles).value_or(0))
    for (int64_t size = groupTiles - 1; size >= 4; --size)
      if (llvm::alignTo(tiles, size) * 21 <
          llvm::alignTo(tiles, groupTiles) * 20)
        groupTiles = size;
  taskGroups = llvm::divideCeilSigned(kTilesPerTask, groupTiles);
}

Value WinogradKernel::transformPanels() {
  ConstantData plain = *ConstantData::get(layer.getWeights());
  int64_t tapSize = channels * width;
  int64_t count = plain.size() / (kTaps * kTaps * tapSize);
  std::vector<int16_t> result(count * kProducts * tapSize);
  auto transformPanel = [&](int64_t panel) {
    for (int64_t i = 0; i < tapSize; ++i)
      transformSquare(
          transformWeights<int64_t>,
          [&](int64_t row, int64_t column) {
            int64_t tap = (panel * kTaps + row) * kTaps + column;
            return plain.getInteger(tap * tapSize + i);
          },
          [&](int64_t row, int64_t column, int64_t value) {
            int64_t place = (panel * kPatch + row) * kPatch + column;
            result[place * tapSize + i] = static_cast<int16_t>(value);
          });
  };
  forEachInParallel(count, transformPanel, plain.size());
  SmallVector<int64_t> shape(layout.type.getShape());
  shape[layout.getPanelDim() + 1] = shape[layout.getPanelDim() + 2] = kPatch;
  return e.getTable(RankedTensorType::get(shape, word), result.data());
}

Values WinogradKernel::locate(Value tile) {
  Values indices = e.delinearize(tile, tileCounts);
  return {indices[0], e.mul(indices[1], kTile), e.mul(indices[2], kTile)};
}

Value WinogradKernel::locatePatch(Value group, Value place, Value tileInGroup) {
  Value row = e.mul(e.add(e.mul(group, kProducts), place), groupTiles);
  return e.advance(patches, word, e.mul(e.add(row, tileInGroup), channels));
}

/// Past the edge, tiles and inputs repeat the last. No result that is kept
/// depends on them.
void WinogradKernel::transformPatch(Value group, Value tileInGroup) {
  Value tile = e.add(e.mul(group, groupTiles), tileInGroup);
  Values corner = locate(e.min(tile, e.add(numTiles, -1)));
  auto clamp = [&](size_t dim, int64_t offset) {
    Value index = e.add(corner[dim], offset);
    if (offset < kTaps || isZeroInteger(e.rem(rowSizes[dim], kTile)))
      return index;
    return e.min(index, e.add(rowSizes[dim], kTaps - 2));
  };
  Value size = e.index(channels);
  auto emitVector = [&](Value channel, int64_t count) {
    transformSquare(
        transformInputs<Register>,
        [&](int64_t row, int64_t column) {
          Values indices = {corner[0], clamp(1, row), clamp(2, column),
                            channel};
          Value codes = e.load(input, indices, {3, count});
          return Register{&e, e.resize(codes, word, /*isSigned=*/false)};
        },
        [&](int64_t row, int64_t column, Register result) {
          Value place = e.index(row * kPatch + column);
          e.store(
              result.value,
              e.advance(locatePatch(group, place, tileInGroup), word, channel));
        });
  };
  e.forEachVector(e.index(0), size, size, 2 * lanes, emitVector);
}

/// Writes the products as `[tile][36][width]`.
void WinogradKernel::multiply(Value firstGroup, Value endGroup, Value panel,
                              Value products) {
  e.loop(e.index(0), e.index(kProducts), 1, [&](Value place) {
    Value offset =
        e.mul(e.add(e.mul(panel, kProducts), place), channels * width);
    e.loop(firstGroup, endGroup, 1, [&](Value group) {
      auto rows = llvm::map_to_vector(llvm::seq(groupTiles), [&](int64_t tile) {
        return locatePatch(group, place, e.index(tile));
      });
      Values sums = dot.accumulate(dot.getZeros(groupTiles), rows,
                                   e.advance(weights, word, offset),
                                   e.index(channels / layout.getDepth()));
      Value first = e.mul(e.sub(group, firstGroup), groupTiles * kProducts);
      dot.store(sums, groupTiles,
                e.advance(products, sumType, e.mul(e.add(first, place), width)),
                kProducts * width);
    });
  });
}

void WinogradKernel::finishTile(Value tile, Value panel, Value products,
                                Value sums) {
  auto at = [&](Value buffer, Value place, Value column) {
    return e.advance(buffer, sumType, e.add(e.mul(place, width), column));
  };
  e.loop(e.index(0), e.index(width), lanes, [&](Value first) {
    transformSquare(
        transformProducts<Register>,
        [&](int64_t row, int64_t column) {
          Value address = at(products, e.index(row * kPatch + column), first);
          return Register{&e, e.load(address, sumType, lanes)};
        },
        [&](int64_t row, int64_t column, Register result) {
          Value sum =
              e.mul(result.value, e.constantLike(result.value, kInverse));
          sum = arith::ShRSIOp::create(e, sum, e.constantLike(sum, kShift));
          e.store(sum, at(sums, e.index(row * kTile + column), first));
        });
  });

  Values corner = locate(tile);
  Values extents = {e.min(e.sub(rowSizes[1], corner[1]), kTile)};
  extents.push_back(e.min(e.sub(rowSizes[2], corner[2]), kTile));
  Value begin = e.mul(panel, width);
  auto emitVector = [&](Value column, int64_t count) {
    e.loopNest(extents, {}, [&](ArrayRef<Value> inTile, ValueRange) {
      Values indices = {corner[0], e.add(corner[1], inTile[0]),
                        e.add(corner[2], inTile[1]), column};
      Value place = e.add(e.mul(inTile[0], kTile), inTile[1]);
      Value values =
          e.load(at(sums, place, e.sub(column, begin)), sumType, count);
      finish(values, loadEpilogueInputs(indices, count), indices, count);
      return Values();
    });
  };
  e.forEachVector(begin, e.min(e.add(begin, width), groupColumns), groupColumns,
                  width, emitVector);
}

void WinogradKernel::emit() {
  weights = transformPanels();
  Value numGroups = e.ceilDiv(numTiles, groupTiles);
  auto type = MemRefType::get(
      {ShapedType::kDynamic, kProducts * groupTiles * channels}, word);
  patches = e.getView(memref::AllocOp::create(e, type, numGroups)).pointer;
  e.tasks(numGroups, [&](ArrayRef<Value> task) {
    e.loop(e.index(0), e.index(groupTiles), 1,
           [&](Value tile) { transformPatch(task[0], tile); });
  });

  // A task's results fill cache lines, which threads must not share.
  int64_t taskPanels = llvm::divideCeilSigned(kCacheLineBytes, width);
  Values sizes = {e.ceilDiv(numGroups, taskGroups),
                  e.ceilDiv(numPanels, taskPanels)};
  e.tasks(sizes, [&](ArrayRef<Value> task) {
    Value products =
        e.reserveInTask(sumType, taskGroups * groupTiles * kProducts * width);
    Value sums = e.reserveInTask(sumType, kTile * kTile * width);
    Value firstGroup = e.mul(task[0], taskGroups);
    Value endGroup = e.min(e.add(firstGroup, taskGroups), numGroups);
    Value firstTile = e.mul(firstGroup, groupTiles);
    Value endTile = e.min(e.mul(endGroup, groupTiles), numTiles);
    Value firstPanel = e.mul(task[1], taskPanels);
    Value endPanel = e.min(e.add(firstPanel, taskPanels), numPanels);
    e.loop(firstPanel, endPanel, 1, [&](Value panel) {
      multiply(firstGroup, endGroup, panel, products);
      e.loop(firstTile, endTile, 1, [&](Value tile) {
        Value offset = e.mul(e.sub(tile, firstTile), kProducts * width);
        finishTile(tile, panel, e.advance(products, sumType, offset), sums);
      });
    });
  });
  replaceLayer();
}

void cpu::emitWinogradLayer(LayerOpInterface layer, const Target &target,
                            const Strategy &strategy) {
  Emitter e(layer);
  WinogradKernel(e, layer, target, strategy.instruction).emit();
}
