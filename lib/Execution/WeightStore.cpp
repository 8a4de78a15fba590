//===- WeightStore.cpp - The constants of a library, each stored once -----===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "WeightStore.h"

#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Dialect/LayerGeometry.h"
#include "QuantOpt/Numerics/Winograd.h"
#include "QuantOpt/Support/Files.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/xxhash.h"

using namespace mlir;
using namespace mlir::quantopt;

/// Smaller panels are not worth a recipe and its tables.
static constexpr size_t kMinDerivedBytes = 1024;
static constexpr int64_t kWindow = winograd::kTaps * winograd::kTaps;

/// What each tap of a window adds to each of Winograd's weights.
static std::vector<int32_t> getWinogradMixture() {
  using namespace winograd;
  std::vector<int32_t> mixture(kProducts * kWindow);
  for (int64_t tap = 0; tap < kWindow; ++tap)
    transformSquare(
        transformWeights<int32_t>,
        [&](int64_t row, int64_t column) {
          return row * kTaps + column == tap;
        },
        [&](int64_t row, int64_t column, int32_t value) {
          mixture[(row * kPatch + column) * kWindow + tap] = value;
        });
  return mixture;
}

WeightStore::WeightStore(ModuleOp module) : stored(sizeof(uint64_t), 0) {
  // Growing would hold two copies at once, and unused room takes no memory.
  stored.reserve(countConstantBytes(module) / 4 * 5);
  winogradMixture = storeTable(getWinogradMixture());
  module.walk([&](arith::ConstantOp op) {
    auto type = dyn_cast<RankedTensorType>(op.getType());
    if (type && type.getRank() >= 2 && type.getElementType().isInteger(8))
      if (std::optional<ConstantData> data = ConstantData::get(op.getValue()))
        plainWeights.push_back(std::move(*data));
  });
}

/// Hashes keep their top bit clear, as the map reserves the largest keys.
static uint64_t hashBytes(ArrayRef<char> bytes) {
  return llvm::xxh3_64bits(llvm::toStringRef(bytes)) >> 1;
}

/// Gives 0 if they are not there. A trial that is taken back leaves its hash.
int64_t WeightStore::find(ArrayRef<char> bytes) const {
  int64_t offset = offsets.lookup(hashBytes(bytes));
  return StringRef(stored).substr(offset, bytes.size()) ==
                 llvm::toStringRef(bytes)
             ? offset
             : 0;
}

int64_t WeightStore::store(ArrayRef<char> bytes) {
  if (int64_t known = find(bytes))
    return known;
  stored.resize(llvm::alignTo(stored.size(), kResourceAlignment));
  int64_t offset = offsets[hashBytes(bytes)] = std::ssize(stored);
  stored.append(bytes.data(), bytes.size());
  return offset;
}

/// Whether the two are as large, but for the padding of either.
static bool haveSameMatrix(const Panels &a, const Panels &b) {
  auto agree = [](int64_t count, int64_t unit, int64_t other,
                  int64_t otherUnit) {
    return (count - 1) * unit < other * otherUnit &&
           (other - 1) * otherUnit < count * unit;
  };
  return agree(a.panels, a.width, b.panels, b.width) &&
         agree(a.steps, a.depth, b.steps, b.depth) &&
         (a.taps == b.taps ||
          (a.taps == kWindow && b.taps == winograd::kProducts));
}

/// Whether most of the first step comes out right, which is quick to see.
static bool startsRight(Recipe recipe, const char *stored,
                        ArrayRef<char> bytes) {
  Panels whole = recipe.to;
  recipe.groups = recipe.to.panels = recipe.to.steps = 1;
  int64_t size = getTapSize(&recipe.to), numWrong = 0;
  std::vector<char> start(size * whole.taps * whole.elementSize);
  followRecipe(&recipe, stored, start.data());
  for (int64_t i = 0; i < size; ++i)
    numWrong += loadElement(start.data(), whole.elementSize, i) !=
                loadElement(bytes.data(), whole.elementSize, i);
  return 2 * numWrong < size;
}

bool WeightStore::tryRecipe(Recipe recipe, ArrayRef<char> bytes) {
  if (!startsRight(recipe, stored.data(), bytes))
    return false;
  // Where whole steps just move, one element can stand for each.
  if (int64_t step = recipe.to.depth * recipe.to.elementSize;
      !recipe.shifts && !recipe.mixture && step <= 4 &&
      recipe.from.depth == recipe.to.depth &&
      recipe.from.elementSize == recipe.to.elementSize) {
    recipe.from.elementSize = recipe.to.elementSize = step;
    recipe.from.depth = recipe.to.depth = 1;
  }
  std::vector<char> made(bytes.size());
  followRecipe(&recipe, stored.data(), made.data());
  int64_t size = recipe.to.elementSize;
  std::vector<Patch> patches;
  for (int64_t i = 0; i < std::ssize(bytes) / size; ++i) {
    int32_t wanted = loadElement(bytes.data(), size, i);
    if (loadElement(made.data(), size, i) == wanted)
      continue;
    patches.push_back({static_cast<uint32_t>(i), wanted});
    if (i > UINT32_MAX || 2 * patches.size() * sizeof(Patch) > bytes.size())
      return false;
  }
  recipe.numPatches = std::ssize(patches);
  recipe.patches = patches.empty() ? 0 : storeTable(patches);
  recipe.to.offset = numDerived;
  recipes.push_back(recipe);
  numDerived +=
      static_cast<int64_t>(llvm::alignTo(bytes.size(), kResourceAlignment));
  return true;
}

/// Targets differ in which zero points they take out of their panels. The first
/// weight of each column shows by how much.
std::vector<int32_t> WeightStore::findShifts(const Recipe &recipe,
                                             ArrayRef<char> bytes) {
  const Panels &from = recipe.from, &to = recipe.to;
  int32_t factor =
      recipe.mixture ? loadElement(&stored[recipe.mixture], 4, 0) : 1;
  int64_t columns = to.panels * to.width;
  std::vector<int32_t> shifts(recipe.groups * columns);
  for (int64_t group = 0; group < recipe.groups; ++group)
    for (int64_t n = 0; n < std::min(columns, from.panels * from.width); ++n)
      shifts[group * columns + n] =
          loadElement(bytes.data(), to.elementSize,
                      locateColumn(&to, group, n)) /
              factor -
          loadSource(&recipe, stored.data(), locateColumn(&from, group, n));
  return shifts;
}

bool WeightStore::derive(const Matrix &source, const Matrix &wanted,
                         ArrayRef<char> bytes) {
  if (source.groups != wanted.groups ||
      !haveSameMatrix(source.layout, wanted.layout))
    return false;
  bool mixes = source.layout.taps != wanted.layout.taps;
  Recipe recipe = {};
  recipe.from = source.layout;
  recipe.to = wanted.layout;
  recipe.groups = wanted.groups;
  recipe.mixture = mixes ? winogradMixture : 0;
  if (mixes && recipe.from.elementSize > 2)
    return false;
  if (tryRecipe(recipe, bytes))
    return true;
  if (recipe.from.elementSize != 1 || recipe.to.elementSize != 2)
    return false;
  for (int64_t signBit : {0, INT8_MIN}) {
    size_t before = stored.size();
    recipe.signBit = signBit;
    recipe.shifts = storeTable(findShifts(recipe, bytes));
    if (tryRecipe(recipe, bytes))
      return true;
    stored.resize(before);
  }
  return false;
}

bool WeightStore::deriveFromPlain(const Matrix &wanted, ArrayRef<char> bytes) {
  for (const ConstantData &plain : plainWeights) {
    ArrayRef<int64_t> shape = plain.getType().getShape();
    Matrix source{1,
                  {.offset = 0,
                   .elementSize = 1,
                   .panels = 1,
                   .taps = llvm::product_of(shape.drop_back(2)),
                   .steps = shape.drop_back().back(),
                   .width = shape.back(),
                   .depth = 1}};
    if (!haveSameMatrix(source.layout, wanted.layout))
      continue;
    size_t before = stored.size();
    source.layout.offset = store(plain.getBytes());
    if (derive(source, wanted, bytes)) {
      sources.push_back(source);
      return true;
    }
    stored.resize(before);
  }
  return false;
}

WeightStore::Place WeightStore::add(ArrayRef<char> bytes, ShapedType panels) {
  auto elementSize = static_cast<int64_t>(
      panels ? getElementSize(panels.getElementType()) : 0);
  PanelLayout layout{panels, /*batchRank=*/0};
  if (!llvm::is_contained({1, 2, 4}, elementSize) ||
      bytes.size() < kMinDerivedBytes ||
      !llvm::isPowerOf2_64(layout.getDepth()))
    return {/*isDerived=*/false, store(bytes)};

  Matrix wanted{layout.getGroups(),
                {.offset = 0,
                 .elementSize = elementSize,
                 .panels = panels.getDimSize(layout.getPanelDim()),
                 .taps = llvm::product_of(layout.getTaps()),
                 .steps = panels.getDimSize(layout.getStepDim()),
                 .width = layout.getWidth(),
                 .depth = layout.getDepth()}};
  if (int64_t known = find(bytes))
    return {/*isDerived=*/false, known};
  auto isSource = [&](const Matrix &source) {
    return derive(source, wanted, bytes);
  };
  if (llvm::any_of(sources, isSource) ||
      (elementSize == 2 && deriveFromPlain(wanted, bytes)))
    return {/*isDerived=*/true, recipes.back().to.offset};
  wanted.layout.offset = store(bytes);
  sources.push_back(wanted);
  return {/*isDerived=*/false, wanted.layout.offset};
}

void WeightStore::finishTarget(Variant &variant) {
  variant.numRecipes = std::ssize(recipes);
  variant.recipes = storeTable(std::exchange(recipes, {}));
  mostDerived = std::max(mostDerived, std::exchange(numDerived, 0));
}

std::string WeightStore::take(uint64_t &fingerprint) {
  fingerprint = llvm::xxh3_64bits(stored);
  std::memcpy(stored.data(), &fingerprint, sizeof(fingerprint));
  return std::move(stored);
}
