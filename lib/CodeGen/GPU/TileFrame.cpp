//===- TileFrame.cpp - A layer as tiles for the tensor cores --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "TileFrame.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <numeric>

using namespace mlir;
using namespace mlir::quantopt;
using namespace mlir::quantopt::gpu_kernels;

using Values = Emitter::Values;

/// Blocks go down this many tiles before they go across, so that those which
/// run together share rows and panels in the L2 cache.
static constexpr int64_t kTilesPerBand = 8;
static constexpr int64_t kSlabRows = Fragment::kHalfRows;
static constexpr int64_t kMaxSlabColumns = 128;
/// Spreads the rows of a slab over the banks.
static constexpr int64_t kSlabPadding = 8;
static constexpr int64_t kSumBytes = 4;

static_assert(Stage::kRowBytes == MatmulOp::kGroupSize,
              "FP8 sums are scaled once for each stage");

Value Stage::locateInput(Emitter &e, Value row, Value chunk) {
  Value place = arith::XOrIOp::create(e, chunk, e.rem(row, kChunks));
  return e.add(e.mul(row, kRowBytes), e.mul(place, kAccessBytes));
}

WarpTile::WarpTile(KernelEmitter &e, Value thread, int64_t rows,
                   int64_t columns)
    : rows(rows), columns(columns), lane(e.rem(thread, kWarpSize)),
      warp(e.getWarp(thread)),
      firstRow(e.mul(e.rem(warp, Stage::kRows / rows), rows)),
      firstColumn(e.mul(e.div(warp, Stage::kRows / rows), columns)) {
  for (int64_t row = 0; row < rows; row += Fragment::kRows)
    for (int64_t column = 0; column < columns; column += Fragment::kColumns)
      for (int64_t i = 0; i < Fragment::kSumsPerLane; ++i)
        offsets.push_back({row + i / 2 * kSlabRows, column + i % 2});
}

const TensorCoreInstruction &TileFrame::selectInstruction() {
  using enum NVVM::WGMMATypes;
  if (!layer.getInputParamsAttr())
    return TensorCoreInstruction::get(tf32, tf32);
  return layer.isFP8()
             ? TensorCoreInstruction::get(e4m3, e4m3)
             : TensorCoreInstruction::get(isInputSigned() ? s8 : u8, s8);
}

TileFrame::TileFrame(KernelEmitter &e, LayerOpInterface layer)
    : LayerFrame(e, layer, /*needsContiguousResult=*/true), e(e),
      width(layout.getWidth()), instruction(selectInstruction()),
      numSteps(e.product(depthSizes)),
      numRounds(e.ceilDiv(numSteps, Stage::kChunks)), tileSizes(batchSizes) {
  for (Value tensor : layer.getScales())
    scaleViews.push_back(e.getView(e.getBuffer(tensor)));
  Value rowTiles = e.ceilDiv(numRows, Stage::kRows);
  int64_t band =
      std::gcd(kTilesPerBand, getConstantIntValue(rowTiles).value_or(1));
  tileSizes.append({e.index(geometry.groups), e.div(rowTiles, band), numPanels,
                    e.index(band)});
  numTiles = e.product(tileSizes);
}

TileFrame::Tile TileFrame::locateTile(Value number) {
  Values batch = e.delinearize(number, tileSizes);
  Value inBand = batch.pop_back_val();
  Value panel = batch.pop_back_val();
  Value band = batch.pop_back_val();
  Value group = batch.pop_back_val();
  Slice slice{batch, group};
  Value rowTile = e.add(e.mul(band, tileSizes.back()), inBand);
  return {slice, e.mul(rowTile, Stage::kRows), e.mul(panel, width),
          getPanelPointer(slice, panel)};
}

Values TileFrame::getZeros(const WarpTile &part) {
  return Values(part.offsets.size(),
                arith::ConstantOp::create(e, e.getZeroAttr(sumType)));
}

//===----------------------------------------------------------------------===//
// Copies
//===----------------------------------------------------------------------===//

/// Eight threads copy one row. The rows past the end repeat the last one.
Values TileFrame::getInputRows(const Tile &tile, Value thread,
                               int64_t threads) {
  Value first = e.add(tile.firstRow, e.div(thread, Stage::kChunks));
  Values rows;
  for (int64_t row = 0; row < Stage::kRows; row += threads / Stage::kChunks)
    rows.push_back(getRowPointer(tile.slice, clampRow(e.add(first, row))));
  return rows;
}

void TileFrame::copyInput(Value stage, ValueRange rows, Value round,
                          Value thread) {
  Type byte = e.getI8Type();
  Value chunk = e.rem(thread, Stage::kChunks);
  Value step = e.add(e.mul(round, Stage::kChunks), chunk);
  Value offset = e.dot(e.delinearize(step, depthSizes), inputSteps);
  Value place = Stage::locateInput(e, e.div(thread, Stage::kChunks), chunk);
  for (Value row : rows) {
    Value target = e.advance(stage, byte, place);
    copyChunk(target, e.advance(row, input.elementType, offset), step);
    place = e.add(place, Stage::kInputBytes / std::ssize(rows));
  }
}

void TileFrame::copyChunk(Value target, Value source, Value step) {
  Value all = e.word(kAccessBytes), none = e.word(0);
  Value bytes = arith::SelectOp::create(e, e.less(step, numSteps), all, none);
  NVVM::CpAsyncOp::create(e, target,
                          e.inSpace(source, NVVM::NVVMMemorySpace::Global),
                          kAccessBytes, NVVM::LoadCacheModifierKind::CG, bytes);
}

//===----------------------------------------------------------------------===//
// Scales
//===----------------------------------------------------------------------===//

Values TileFrame::loadScales(const Tile &tile, const WarpTile &part,
                             Value round) {
  Values scales;
  Value first = e.add(tile.firstRow, part.firstRow);
  first = e.add(first, e.div(part.lane, Fragment::kLanesPerRow));
  for (int64_t row = 0; row < part.rows; row += kSlabRows) {
    Values indices = e.delinearize(clampRow(e.add(first, row)), rowSizes);
    indices.push_back(round);
    scales.push_back(e.load(scaleViews[0], indices, {}));
  }
  Value last = e.add(groupColumns, -1);
  for (int64_t column = 0; column < width; column += MatmulOp::kGroupSize) {
    Value block = e.div(e.min(e.add(tile.firstColumn, column), last),
                        MatmulOp::kGroupSize);
    scales.push_back(e.load(scaleViews[1], {round, block}, {}));
  }
  return scales;
}

void TileFrame::addScaled(MutableArrayRef<Value> sums, size_t first,
                          ValueRange products, const WarpTile &part,
                          ValueRange scales) {
  ValueRange weightScales = scales.drop_front(part.rows / kSlabRows);
  for (auto [product, sum, offset] :
       llvm::zip_first(products, sums.drop_front(first),
                       ArrayRef(part.offsets).drop_front(first))) {
    Value factor = arith::MulFOp::create(
        e, scales[offset.row / kSlabRows],
        weightScales[offset.column / MatmulOp::kGroupSize]);
    sum = math::FmaOp::create(e, product, factor, sum);
  }
}

//===----------------------------------------------------------------------===//
// The epilogue
//===----------------------------------------------------------------------===//

// A warp's sums change lanes through shared memory, a *slab* of 8 rows at a
// time, so that the epilogue runs along the rows of the result.

int64_t TileFrame::getEpilogueBytes(int64_t columns) {
  return WarpTile::kWarps * kSlabRows * kSumBytes *
         (std::min(columns, kMaxSlabColumns) + kSlabPadding);
}

/// Splitting a row into its indices takes divisions, which is needless if all
/// that the epilogue touches has its rows evenly spaced.
Values TileFrame::getResultIndices(const Slice &slice, Value row,
                                   Value column) {
  auto isEven = [&](const View &view) {
    ArrayRef<Value> strides =
        ArrayRef(view.strides).drop_front(geometry.batchRank);
    return llvm::all_of(llvm::seq<size_t>(1, rowSizes.size()), [&](size_t dim) {
      return isEqualConstantIntOrValue(strides[dim - 1],
                                       e.mul(strides[dim], rowSizes[dim]));
    });
  };
  if (rowSizes.empty() || !isEven(output) ||
      !llvm::all_of(epilogueInputs, isEven))
    return getIndices(slice, row, column);
  Values indices = getIndices(slice, e.index(0), column);
  llvm::fill(
      MutableArrayRef(indices).slice(geometry.batchRank, rowSizes.size()),
      e.index(0));
  indices[indices.size() - 2] = row;
  return indices;
}

/// A lane that would fall outside the result repeats the work of another.
void TileFrame::finishSlab(const Slice &slice, Value firstRow,
                           Value firstColumn, Value slab, int64_t columns,
                           Value lane) {
  int64_t count = std::gcd(kAccessBytes / kSumBytes,
                           getConstantIntValue(groupColumns).value_or(1));
  int64_t across = std::min(columns / count, kWarpSize);
  Value lastRow = e.min(e.add(e.sub(numRows, firstRow), -1), kSlabRows - 1);
  Value lastColumn = e.add(e.sub(groupColumns, firstColumn), -count);
  e.loop(e.index(0), e.index(columns), across * count, [&](Value start) {
    Value column = e.add(start, e.mul(e.rem(lane, across), count));
    column = e.min(column, lastColumn);
    // All loads go ahead of all stores, which LLVM cannot know to be safe.
    SmallVector<std::tuple<Value, Values, Values>> points;
    for (int64_t down = 0; down < kSlabRows; down += kWarpSize / across) {
      Value row = e.min(e.add(e.div(lane, across), down), lastRow);
      Value resultRow = e.add(firstRow, row);
      Values indices =
          getResultIndices(slice, resultRow, e.add(firstColumn, column));
      points.emplace_back(e.add(e.mul(row, columns + kSlabPadding), column),
                          loadEpilogueInputs(indices, count), indices);
    }
    for (const auto &[offset, values, indices] : points)
      finish(e.load(e.advance(slab, sumType, offset), sumType, count), values,
             indices, count);
  });
}

void TileFrame::emitEpilogue(const Tile &tile, const WarpTile &part,
                             ValueRange sums, Value memory) {
  int64_t columns = std::min(part.columns, kMaxSlabColumns);
  int64_t pitch = columns + kSlabPadding;
  int64_t down = part.rows / kSlabRows;
  int64_t numSlabs = down * (part.columns / columns);
  Value slab = e.advance(memory, sumType, e.mul(part.warp, kSlabRows * pitch));
  Value own = e.mul(e.div(part.lane, Fragment::kLanesPerRow), pitch);
  own = e.add(own, e.mul(e.rem(part.lane, Fragment::kLanesPerRow), 2));
  auto spill = [&](int64_t number) {
    for (size_t i = 0; i < sums.size(); i += 2) {
      auto [row, column] = part.offsets[i];
      if (column / columns * down + row / kSlabRows != number)
        continue;
      Value pair = vector::FromElementsOp::create(
          e, VectorType::get(2, sumType), sums.slice(i, 2));
      e.store(pair, e.advance(slab, sumType, e.add(own, column % columns)));
    }
  };

  // Registers cannot be indexed, but the epilogue, which may be long, is there
  // only once.
  e.loop(e.index(0), e.index(numSlabs), 1, [&](Value number) {
    Value row = e.add(tile.firstRow, part.firstRow);
    row = e.add(row, e.mul(e.rem(number, down), kSlabRows));
    Value column = e.add(tile.firstColumn, part.firstColumn);
    column = e.add(column, e.mul(e.div(number, down), columns));
    Value isInside = e.less(row, numRows);
    isInside = arith::AndIOp::create(e, isInside, e.less(column, groupColumns));
    e.branch(isInside, [&] {
      for (int64_t i = 0; i < numSlabs; ++i)
        e.branch(e.equal(number, i), [&] { spill(i); });
      e.syncWarp();
      finishSlab(tile.slice, row, column, slab, columns, part.lane);
      e.syncWarp();
    });
  });
  // Unrolled, the loop makes the widest FP8 tiles spill.
  e.keepRolled();
}
