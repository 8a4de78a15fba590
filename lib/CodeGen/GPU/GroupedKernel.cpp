//===- GroupedKernel.cpp - Weights in groups on the tensor cores ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// A warp takes a tile of the result through the whole depth, so the groups add
// up in the order that the op prescribes. The packed weights go from memory
// straight to registers, and one `mma.sync` multiplies one bundle.
//
// The order of a bundle's channels does not change their sum. So a lane takes 8
// neighbouring channels of both operands, which for 4 bits is one word of the
// weights.

#include "Emit/GroupedFrame.h"
#include "Kernels.h"
#include "TensorCores.h"

#include "QuantOpt/Conversion/BlockCodec.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::quantopt;
using namespace mlir::quantopt::gpu_kernels;

using Values = Emitter::Values;

static constexpr int64_t kLaneCodes = kBundle / Fragment::kLanesPerRow;
/// The warps of a block have the same rows, which they share in the L1 cache.
static constexpr int64_t kGroupedWarps = 4;
/// Enough rounds to cover the memory's latency.
static constexpr int64_t kRoundsAhead = 4;
/// Multiplying a byte by this repeats it throughout a word.
static constexpr int64_t kEachByte = 0x01010101;

namespace {

/// The tile of one warp, in a layer of up to `maxRows` rows.
struct Tiling {
  int64_t maxRows, rows, columns;
  /// The bundles of a *round*, whose loads can be under way together.
  int64_t roundBundles;
  bool prefetches;
};

/// Few rows wait for memory, and need many warps. Many rows wait for the
/// arithmetic, and use each unpacked weight twice.
constexpr Tiling kTilings[] = {
    {8, 8, 8, 8, true}, {64, 16, 8, 8, true}, {INT64_MAX, 32, 32, 1, false}};

class GroupedKernel : GroupedFrame {
public:
  GroupedKernel(KernelEmitter &e, MatmulOp layer)
      : GroupedFrame(e, layer), e(e), word(e.getI32Type()),
        instruction(TensorCoreInstruction::get(NVVM::WGMMATypes::s8,
                                               format.hasZeroPoints()
                                                   ? NVVM::WGMMATypes::u8
                                                   : NVVM::WGMMATypes::s8)) {}
  void emit() {
    emitChoice(kTilings);
    replaceLayer();
  }

private:
  /// What one lane works on. It has two sums for each of its rows and each
  /// fragment's columns. Past the result's edge, it repeats the last of either.
  struct Lane {
    /// `lane / 4` and `lane % 4`.
    Value quad, inQuad;
    Values rows, fragmentColumns;
  };

  Value locate(const View &table, Value step, Value column);
  Value readCodes(const Lane &lane, Value bundle, Value column, int64_t half);
  Value toLevels(Value codes);
  Values loadInputs(const Lane &lane, Value group, Value bundle);
  void prefetch(const Lane &lane, const View &table, Value first, int64_t count,
                int64_t total);
  void prefetchWeights(const Lane &lane, const Tiling &tiling, Value bundle);
  int64_t countRoundGroups(const Tiling &tiling) const {
    return std::max<int64_t>(tiling.roundBundles * kBundle / getWindow(kBundle),
                             1);
  }
  /// Whether some window has channels outside of its group.
  bool isRagged() const {
    return groupSize % kBundle != 0 || depth % groupSize != 0;
  }
  Values addProducts(ValueRange inputs, ValueRange weights, ValueRange sums);
  Values sumGroup(const Lane &lane, const Tiling &tiling, Value group);
  Values addGroup(const Lane &lane, const Tiling &tiling, Value group,
                  Values totals);
  void emitTile(const Tiling &tiling, Value row, Value column, Value thread);
  void emitChoice(ArrayRef<Tiling> tilings);

  KernelEmitter &e;
  Type word;
  const TensorCoreInstruction &instruction;
};

} // namespace

/// Runs `body` for each number below `count`, in rounds of `size` without a
/// branch. `prepare` gets the first number of each whole round.
static Values loopInRounds(Emitter &e, int64_t count, int64_t size,
                           Values carried,
                           function_ref<Values(Value, ValueRange)> body,
                           function_ref<void(Value)> prepare) {
  auto runRound = [&](Value first, ValueRange start) {
    prepare(first);
    Values values = start;
    for (int64_t i = 0; i < size; ++i)
      values = body(e.add(first, i), values);
    return values;
  };
  int64_t whole = count / size * size;
  if (whole > 0)
    carried = e.loop(e.index(0), e.index(whole), size, carried, runRound);
  if (whole < count)
    carried = e.loop(e.index(whole), e.index(count), 1, carried, body);
  return carried;
}

//===----------------------------------------------------------------------===//
// The operands
//===----------------------------------------------------------------------===//

/// `table` is the weights, their scales or their zero points, all in panels.
Value GroupedKernel::locate(const View &table, Value step, Value column) {
  int64_t width = layout.getWidth();
  return e.getAddress(
      table, {e.index(0), e.div(column, width), step, e.rem(column, width)});
}

/// Gives four of the lane's eight codes, each in a byte.
Value GroupedKernel::readCodes(const Lane &lane, Value bundle, Value column,
                               int64_t half) {
  BitPlanes planes{format.type.bits};
  Value codes = e.word(0);
  for (BitPlanes::Plane plane : planes.getPlanes()) {
    // Both steps of a lane lie in one word, unless each fills a word.
    Value first = e.mul(lane.inQuad, kLaneCodes / kStep);
    Value step = e.add(e.div(first, plane.getStepsPerWord()),
                       e.add(e.mul(bundle, planes.bits), plane.getWord(half)));
    Value shift =
        e.add(e.mul(e.rem(lane.inQuad,
                          std::max<int64_t>(plane.getStepsPerWord() / 2, 1)),
                    2 * plane.width),
              plane.getShift(half));
    Value field = e.createOrFold<arith::ShRUIOp>(
        e.load(locate(panels, step, column), word, 1), e.word(shift));
    field = e.createOrFold<arith::AndIOp>(field,
                                          e.word(plane.getMask() * kEachByte));
    codes = e.createOrFold<arith::OrIOp>(
        codes, e.createOrFold<arith::ShLIOp>(field, e.word(plane.first)));
  }
  return codes;
}

Value GroupedKernel::toLevels(Value codes) {
  if (format.hasZeroPoints())
    return codes;
  if (format.element.isInteger()) {
    // This extends each sign, and no byte carries into the next.
    constexpr int64_t kSign = 0x80;
    int64_t sign = -format.getLevelRange().first;
    codes = arith::XOrIOp::create(e, codes, e.word(sign * kEachByte));
    codes = e.add(codes, e.word((kSign - sign) * kEachByte));
    return arith::XOrIOp::create(e, codes, e.word(kSign * kEachByte));
  }
  Type bytes = Emitter::withLanes(e.getI8Type(), kStep);
  Value levels = BlockCodec(e, e.getLoc(), format)
                     .toLevels(LLVM::BitcastOp::create(e, bytes, codes));
  return LLVM::BitcastOp::create(e, word, e.resize(levels, e.getI8Type()));
}

/// Gives two words for each row, which are zeros outside of `group`.
Values GroupedKernel::loadInputs(const Lane &lane, Value group, Value bundle) {
  Value channel = e.add(e.mul(bundle, kBundle), e.mul(lane.inQuad, kLaneCodes));
  Value isInside;
  if (isRagged()) {
    Value begin = e.mul(group, groupSize);
    isInside = arith::AndIOp::create(
        e, e.less(begin, e.add(channel, 1)),
        e.less(channel, e.min(e.add(begin, groupSize), depth)));
    channel = e.min(channel, depth - kLaneCodes);
  }
  Values words;
  for (Value row : lane.rows) {
    Value offset = e.add(e.mul(row, depth), channel);
    Value pair =
        e.load(e.advance(input.pointer, e.getI8Type(), offset), word, 2);
    for (int64_t half : {0, 1}) {
      Value own = vector::ExtractOp::create(e, pair, half);
      words.push_back(isInside
                          ? arith::SelectOp::create(e, isInside, own, e.word(0))
                          : own);
    }
  }
  return words;
}

/// Asks the L2 cache for a later round of `table`, which has `total` steps.
/// This round has `count` steps from `first` on. The lanes share them out.
void GroupedKernel::prefetch(const Lane &lane, const View &table, Value first,
                             int64_t count, int64_t total) {
  Value number = e.add(e.mul(lane.quad, Fragment::kLanesPerRow), lane.inQuad);
  Value step = e.add(e.add(first, kRoundsAhead * count),
                     e.div(e.mul(number, count), kWarpSize));
  for (Value column : lane.fragmentColumns)
    e.prefetchToL2(locate(table, e.min(step, total - 1), column));
}

void GroupedKernel::prefetchWeights(const Lane &lane, const Tiling &tiling,
                                    Value bundle) {
  BitPlanes planes{format.type.bits};
  prefetch(lane, panels, e.mul(bundle, planes.bits),
           tiling.roundBundles * planes.bits, planes.countBytes(depth) / kStep);
}

//===----------------------------------------------------------------------===//
// The sums
//===----------------------------------------------------------------------===//

// A lane's sums are in the order `[fragment's columns][row][2 columns]`.

/// `weights` has two words for each fragment's columns.
Values GroupedKernel::addProducts(ValueRange inputs, ValueRange weights,
                                  ValueRange sums) {
  // A tile of 8 rows leaves the lower half of its fragment unused.
  Value zero = e.word(0);
  Values upper = inputs, results;
  upper.resize(llvm::alignTo(inputs.size(), 4), zero);
  for (size_t across = 0; across < weights.size(); across += 2) {
    for (size_t down = 0; down < inputs.size(); down += 4) {
      size_t used = std::min<size_t>(inputs.size(), Fragment::kSumsPerLane);
      Values own = sums.slice(results.size(), used);
      own.resize(Fragment::kSumsPerLane, zero);
      own = instruction.multiply(
          e, {upper[down], upper[down + 2], upper[down + 1], upper[down + 3]},
          weights.slice(across, 2), own);
      results.append(own.begin(), own.begin() + used);
    }
  }
  return results;
}

Values GroupedKernel::sumGroup(const Lane &lane, const Tiling &tiling,
                               Value group) {
  // The products with the zero points are a second set of sums.
  size_t count = 2 * lane.rows.size() * lane.fragmentColumns.size();
  Values zeroPoints;
  if (format.hasZeroPoints())
    for (Value column : lane.fragmentColumns) {
      Value address = locate(tables[1], group, e.add(column, lane.quad));
      Value point = e.resize(e.load(address, e.getI8Type(), 1), word,
                             /*isSigned=*/false);
      zeroPoints.append(2, e.mul(point, e.word(kEachByte)));
    }

  Value first = e.div(e.mul(group, groupSize), kBundle);
  auto addBundle = [&](Value number, ValueRange sums) {
    Value bundle = e.add(first, number);
    Values inputs = loadInputs(lane, group, bundle), weights;
    if (isRagged())
      bundle = e.min(bundle, (depth - 1) / kBundle);
    for (Value column : lane.fragmentColumns)
      for (int64_t half : {0, 1})
        weights.push_back(
            toLevels(readCodes(lane, bundle, e.add(column, lane.quad), half)));
    weights.append(zeroPoints);
    return addProducts(inputs, weights, sums);
  };
  int64_t bundles = getWindow(kBundle) / kBundle;
  Values sums =
      loopInRounds(e, bundles, std::min(bundles, tiling.roundBundles),
                   Values(zeroPoints.empty() ? count : 2 * count, e.word(0)),
                   addBundle, [&](Value number) {
                     if (tiling.prefetches && countRoundGroups(tiling) == 1)
                       prefetchWeights(lane, tiling, e.add(first, number));
                   });
  for (auto [sum, offset] : llvm::zip(sums, ArrayRef(sums).drop_front(count)))
    sum = e.sub(sum, offset);
  sums.truncate(count);
  return sums;
}

Values GroupedKernel::addGroup(const Lane &lane, const Tiling &tiling,
                               Value group, Values totals) {
  Type f32 = e.getF32Type();
  Values rowScales;
  for (Value row : isPerRow ? Values() : lane.rows) {
    Value offset = e.add(e.mul(row, getNumGroups()), group);
    rowScales.push_back(e.load(e.advance(inputScales, f32, offset), f32, 1));
  }
  Values columnScales = llvm::map_to_vector(lane.fragmentColumns, [&](Value c) {
    Value address = locate(tables[0], group, e.add(c, e.mul(lane.inQuad, 2)));
    return decodeScales(e.load(address, tables[0].elementType, 2), 2);
  });
  Values sums = sumGroup(lane, tiling, group);
  for (auto [number, sum] : llvm::enumerate(sums)) {
    size_t pair = number / 2;
    Value scale =
        vector::ExtractOp::create(e, columnScales[pair / lane.rows.size()],
                                  static_cast<int64_t>(number % 2));
    Value term =
        arith::MulFOp::create(e, arith::SIToFPOp::create(e, f32, sum), scale);
    if (!isPerRow)
      term = arith::MulFOp::create(e, term, rowScales[pair % lane.rows.size()]);
    totals[number] = arith::AddFOp::create(e, totals[number], term);
  }
  return totals;
}

//===----------------------------------------------------------------------===//
// The kernel
//===----------------------------------------------------------------------===//

void GroupedKernel::emitTile(const Tiling &tiling, Value row, Value column,
                             Value thread) {
  Lane lane{e.div(e.rem(thread, kWarpSize), Fragment::kLanesPerRow),
            e.rem(thread, Fragment::kLanesPerRow),
            {},
            {}};
  row = e.add(row, lane.quad);
  for (int64_t down = 0; down < tiling.rows; down += Fragment::kHalfRows)
    lane.rows.push_back(e.min(e.add(row, down), e.add(numRows, -1)));
  Value last = e.add(e.mul(numPanels, layout.getWidth()), -Fragment::kColumns);
  for (int64_t i = 0; i < tiling.columns; i += Fragment::kColumns)
    lane.fragmentColumns.push_back(e.min(e.add(column, i), last));

  int64_t groups = countRoundGroups(tiling);
  auto prefetchRound = [&](Value group) {
    if (!tiling.prefetches)
      return;
    for (const View &table : tables)
      prefetch(lane, table, group, groups, getNumGroups());
    if (groups > 1)
      prefetchWeights(lane, tiling, e.div(e.mul(group, groupSize), kBundle));
  };
  Values totals = loopInRounds(
      e, getNumGroups(), groups,
      Values(tiling.rows * tiling.columns / kWarpSize,
             arith::ConstantOp::create(e, e.getF32FloatAttr(0))),
      [&](Value group, ValueRange own) {
        return addGroup(lane, tiling, group, own);
      },
      prefetchRound);

  // Registers cannot be indexed, but the epilogue, which may be long, is there
  // only once.
  column = e.add(column, e.mul(lane.inQuad, 2));
  e.loop(e.index(0), e.index(std::ssize(totals)), 1, [&](Value number) {
    Value total = totals[0];
    for (int64_t i = 1; i < std::ssize(totals); ++i)
      total = arith::SelectOp::create(e, e.equal(number, i), totals[i], total);
    Values place =
        e.delinearize(number, {e.index(std::ssize(lane.fragmentColumns)),
                               e.index(std::ssize(lane.rows)), e.index(2)});
    Value ownRow = e.add(row, e.mul(place[1], Fragment::kHalfRows));
    Value ownColumn =
        e.add(column, e.add(e.mul(place[0], Fragment::kColumns), place[2]));
    e.branch(arith::AndIOp::create(e, e.less(ownRow, numRows),
                                   e.less(ownColumn, groupColumns)),
             [&] { finishTotals(total, ownRow, ownColumn, 1); });
  });
}

/// Launches the first tiling that takes the rows.
void GroupedKernel::emitChoice(ArrayRef<Tiling> tilings) {
  const Tiling &tiling = tilings.front();
  auto launch = [&] {
    Values sizes = {e.ceilDiv(numRows, tiling.rows),
                    e.ceilDiv(groupColumns, kGroupedWarps * tiling.columns)};
    e.launch(e.product(sizes), kGroupedWarps * kWarpSize, /*sharedBytes=*/0,
             [&](Value block, Value thread) {
               Values tile = e.delinearize(block, sizes);
               Value across =
                   e.add(e.mul(tile[1], kGroupedWarps), e.getWarp(thread));
               emitTile(tiling, e.mul(tile[0], tiling.rows),
                        e.mul(across, tiling.columns), thread);
             });
  };
  auto tryNext = [&] { emitChoice(tilings.drop_front()); };
  std::optional<int64_t> rows = getConstantIntValue(numRows);
  if (rows || tilings.size() == 1)
    return rows.value_or(0) <= tiling.maxRows ? launch() : tryNext();
  e.branch(e.less(e.index(tiling.maxRows), numRows), tryNext, launch);
}

bool gpu_kernels::canRunGroups(MatmulOp layer, int64_t width) {
  Grouping grouping = Grouping::of(layer);
  auto [lowest, highest] =
      layer.getWeightParamsAttr().getBlockFormat().getLevelRange();
  return width % Fragment::kColumns == 0 && highest - lowest <= UINT8_MAX &&
         grouping.depth % kLaneCodes == 0 &&
         grouping.groupSize % kLaneCodes == 0;
}

void gpu_kernels::emitGroupedKernel(MatmulOp layer) {
  KernelEmitter e(layer);
  GroupedKernel(e, layer).emit();
}
