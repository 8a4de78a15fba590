//===- Strategy.cpp - The fastest exact kernel for a layer ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Strategy.h"

#include "Outliers.h"
#include "Pairing.h"
#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Numerics/BitPlanes.h"
#include "QuantOpt/Numerics/Winograd.h"
#include "QuantOpt/Support/Parallel.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/FormatVariadic.h"

#include <numeric>

using namespace mlir;
using namespace mlir::quantopt;
using namespace mlir::quantopt::cpu;

/// The depthwise kernel unrolls its window.
static constexpr int64_t kMaxDepthwiseTaps = 128;

/// A single row reads this many dense weights in the time of one outlier.
static constexpr double kBytesPerOutlier = 24;
// Cycles for each weight and row, as measured on Zen 3.
static constexpr double kWordCost = 1.25 / 32;
static constexpr double kRunCosts[Runs::kMaxSteps] = {1.0 / 32, 0.8 / 32};

static bool isByteLayer(LayerOpInterface layer) {
  return layer.getInputParamsAttr() &&
         getElementTypeOrSelf(layer.getInput()).isInteger(8) &&
         layer.getAccumulatorType().isInteger(32);
}

/// Takes a plain layer.
static bool hasByteOperands(LayerOpInterface layer) {
  return isByteLayer(layer) &&
         PackOp::getPanelElementType(layer.getWeightParamsAttr()).isInteger(8);
}

/// The instruction for panels of bytes that are `depth` deep, if there is one.
static const DotInstruction *findByteInstruction(const Target &target,
                                                 int64_t depth) {
  for (const DotInstruction &instruction : target.instructions)
    if (instruction.isBytes() && instruction.depth == depth)
      return &instruction;
  return nullptr;
}

static bool hasConstantWeights(LayerOpInterface layer) {
  return ConstantData::isReadable(layer.getWeights()) &&
         (!layer.getBias() || ConstantData::isReadable(layer.getBias()));
}

static int64_t getChannels(LayerOpInterface layer) {
  return layer.getInput().getType().getShape().back();
}

static int64_t getColumns(LayerOpInterface layer) {
  return layer.getOutput().getType().getShape().back();
}

/// The instruction that takes any codes of the layer's types.
static DotInstruction getGeneralInstruction(LayerOpInterface layer,
                                            const Target &target) {
  // Panels never need more than 16 bits, but an unsigned input may.
  EncodingAttr input = layer.getInputParamsAttr();
  unsigned bits = input && input.getCodeType().max() <= INT16_MAX ? 16 : 32;
  return target.selectInstruction(layer.getAccumulatorType(), bits);
}

bool cpu::isDepthwise(LayerOpInterface layer, const Target &target) {
  LayerGeometry geometry = layer.getGeometry();
  return geometry.groups == getColumns(layer) &&
         geometry.groups == getChannels(layer) &&
         geometry.groups >= target.getLoopLanes() &&
         llvm::product_of(geometry.taps) <= kMaxDepthwiseTaps &&
         getGeneralInstruction(layer, target).operandBits == 16 &&
         hasConstantWeights(layer);
}

/// The instruction for a depthwise layer whose weights are bytes, if that beats
/// the one on words. It does on Arm, which has none that adds pairs of those.
static const DotInstruction *getDepthwiseBytes(LayerOpInterface layer,
                                               const Target &target) {
  const DotInstruction *bytes = target.getByteInstruction();
  return bytes && !bytes->takesUnsigned && isByteLayer(layer) &&
                 getColumns(layer) >= target.vectorBits / 8
             ? bytes
             : nullptr;
}

/// Adds up what `count` makes of the weights of each output channel, less their
/// zero point. Those of each tap are padded to whole steps.
static int64_t sumOverColumns(LayerOpInterface layer,
                              function_ref<int64_t(ArrayRef<int32_t>)> count) {
  ConstantData weights = *ConstantData::get(layer.getWeights());
  ArrayRef<int64_t> shape = weights.getType().getShape();
  int64_t taps = llvm::product_of(layer.getGeometry().taps);
  int64_t channels = shape.drop_back().back();
  int64_t columns = shape.back();
  int64_t pitch =
      llvm::divideCeilSigned(channels, Runs::kStepDepth) * Runs::kStepDepth;
  SmallVector<Grid> grids = layer.getWeightParamsAttr().getGrids();
  bool isSigned = layer.getWeightParamsAttr().getIsSigned();

  // Neighbouring columns share their cache lines, so they are read together.
  constexpr int64_t kStrip = 16;
  std::atomic<int64_t> total = 0;
  auto countStrip = [&](int64_t strip) {
    int64_t first = strip * kStrip, width = std::min(kStrip, columns - first);
    std::vector<std::vector<int32_t>> own(width,
                                          std::vector<int32_t>(taps * pitch));
    for (int64_t row = 0; row * columns < weights.size();) {
      for (int64_t tap = 0; tap < taps; ++tap)
        for (int64_t c = 0; c < channels; ++c, ++row)
          for (int64_t n = first; n < first + width; ++n)
            own[n - first][tap * pitch + c] = static_cast<int32_t>(
                weights.getInteger(row * columns + n, isSigned) -
                grids[grids.size() > 1 ? n : 0].zeroPoint);
      for (ArrayRef<int32_t> column : own)
        total += count(column);
    }
  };
  forEachInParallel(llvm::divideCeilSigned(columns, kStrip), countStrip,
                    weights.size());
  return total;
}

bool cpu::favoursWinograd(const LayerGeometry &geometry, int64_t channels,
                          ArrayRef<int64_t> result, bool hasVnni) {
  constexpr int64_t kOnes[] = {1, 1}, kTaps[] = {3, 3};
  if (geometry.groups != 1 || geometry.taps != ArrayRef(kTaps) ||
      geometry.strides != ArrayRef(kOnes) ||
      geometry.dilations != ArrayRef(kOnes))
    return false;
  // The products saved have to outweigh the transforms, and the time to read
  // weights that are eight times the size.
  constexpr int64_t kMinSide = 6, kMinChannels = 32;
  int64_t minPositions = hasVnni ? 512 : 192;
  auto side = [&](int dim) { return estimateProduct(result[dim]); };
  return std::min(side(1), side(2)) >= kMinSide &&
         std::max<int64_t>(1, result[0]) * side(1) * side(2) >= minPositions &&
         std::min(channels, result.back()) >= kMinChannels;
}

static bool suitsWinograd(LayerOpInterface layer, const Target &target) {
  const DotInstruction *bytes = target.getByteInstruction();
  // Arm multiplies bytes four times as fast as words.
  if (bytes && !bytes->takesUnsigned)
    return false;
  return isByteLayer(layer) && hasConstantWeights(layer) &&
         favoursWinograd(layer.getGeometry(), getChannels(layer),
                         layer.getOutput().getType().getShape(),
                         /*hasVnni=*/bytes && !bytes->saturates());
}

bool cpu::favoursPairing(const LayerGeometry &geometry, int64_t channels,
                         int64_t columns) {
  // In a smaller layer, the terms of the rows and the epilogue take the gain.
  constexpr int64_t kMinSize = 128;
  return geometry.groups == 1 && geometry.batchRank == 0 && channels > 0 &&
         channels % Pairing::kPeriodChannels == 0 && columns >= kMinSize &&
         channels * llvm::product_of(geometry.taps) >= kMinSize;
}

/// Leaves the range of the weights to the caller.
static bool suitsPairing(LayerOpInterface layer, const Target &target) {
  return target.hasSparePipes && ConstantData::isReadable(layer.getWeights()) &&
         (layer.isGrouped() || hasConstantWeights(layer)) &&
         Pairing(layer).allows(1) &&
         favoursPairing(layer.getGeometry(), getChannels(layer),
                        getColumns(layer));
}

/// Cycles for each weight and row, if `share` of the weights are outliers.
static double getOutlierCost(LayerOpInterface layer, double share) {
  if (share == 0)
    return 0;
  LayerGeometry geometry = layer.getGeometry();
  auto inner = [&](TypedValue<RankedTensorType> tensor) {
    return estimateProduct(
        tensor.getType().getShape().drop_front(geometry.batchRank).drop_back());
  };
  auto depth = static_cast<double>(inner(layer.getWeights()));
  auto columns = static_cast<double>(getColumns(layer)) /
                 static_cast<double>(geometry.groups);
  auto passRows =
      static_cast<double>(Outliers::getRowsPerPass(inner(layer.getOutput())));
  double rows =
      std::min(passRows, static_cast<double>(inner(layer.getOutput())));
  // A pass pays for each outlier, for each column and for transposing its rows.
  // Each sum is then transposed back.
  double pass = share * passRows / 7 + 15 / depth + passRows / 4 / columns;
  return pass / rows + 1.5 / depth;
}

int64_t cpu::countFewestRows(LayerOpInterface layer) {
  ArrayRef<int64_t> shape = layer.getOutput().getType().getShape();
  return llvm::product_of(llvm::make_filter_range(
      shape.drop_front(layer.getGeometry().batchRank).drop_back(),
      ShapedType::isStatic));
}

/// A product that can have a single row, as when a model decodes, is taken to
/// spend half of its time on such calls. If the weights outgrow the L2 cache,
/// those slow down by the `excess` over reading a byte for each weight.
static double getSingleRowFactor(LayerOpInterface layer, double excess) {
  constexpr int64_t kMaxCachedWeights = 1 << 20;
  if (estimateProduct(layer.getWeights().getType().getShape()) <=
      kMaxCachedWeights)
    return 1;
  bool canBeSingle =
      layer.getGeometry().taps.empty() && countFewestRows(layer) == 1;
  return canBeSingle ? 1 + excess / 2 : 1;
}

/// Switches to `bytes`, which saturates, if the weights keep some length of run
/// exact with few enough outliers.
static void considerRuns(Strategy &strategy, LayerOpInterface layer,
                         const DotInstruction &bytes) {
  RankedTensorType type = layer.getWeights().getType();
  int64_t maxSteps = Runs::getLongest(type.getShape().drop_back().back()).steps;
  // An explicit width for the dense weights asks for the split.
  double best = strategy.denseBits < 8
                    ? HUGE_VAL
                    : kWordCost * getSingleRowFactor(layer, /*excess=*/1);
  for (Runs runs{maxSteps}; runs.steps > 0; --runs.steps) {
    if (kRunCosts[runs.steps - 1] >= best)
      break;
    auto outliers = static_cast<double>(
        sumOverColumns(layer, [&](ArrayRef<int32_t> column) {
          std::vector<int8_t> dense(column.begin(), column.end());
          return std::ssize(runs.split(dense, strategy.denseBits));
        }));
    double share =
        outliers / std::max(1.0, static_cast<double>(type.getNumElements()));
    double cost = (kRunCosts[runs.steps - 1] + getOutlierCost(layer, share)) *
                  getSingleRowFactor(layer, share * kBytesPerOutlier);
    std::string proof =
        outliers == 0
            ? "no input can overflow them"
            : llvm::formatv("{0:P} of the weights are outliers", share).str();
    if (cost >= best) {
      if (!strategy.instruction.isBytes())
        strategy.reason = "in 16-bit runs, " + proof;
      continue;
    }
    best = cost;
    strategy.instruction = bytes;
    strategy.runs = runs;
    strategy.reason = proof;
  }
}

/// Whether the plain weights of `layer` allow paired products.
static bool areNarrow(LayerOpInterface layer) {
  Pairing pairing(layer);
  return sumOverColumns(layer, [&](ArrayRef<int32_t> column) {
           return llvm::count_if(
               column, [&](int32_t weight) { return !pairing.allows(weight); });
         }) == 0;
}

static void considerBytes(Strategy &strategy, LayerOpInterface layer,
                          const Target &target) {
  const DotInstruction *bytes = target.getByteInstruction();
  if (!bytes) {
    strategy.reason = "the target does not multiply bytes";
  } else if (!hasByteOperands(layer)) {
    strategy.reason = "the codes or the sums are too wide for bytes";
  } else if (!bytes->saturates()) {
    // A deeper instruction would spend half its time on an image's padding.
    int64_t channels =
        layer.getWeights().getType().getShape().drop_back().back();
    const DotInstruction *matrix = target.getMatrixInstruction();
    strategy.instruction = matrix && channels > bytes->depth ? *matrix : *bytes;
    strategy.isPaired = suitsPairing(layer, target) && areNarrow(layer);
    strategy.reason = strategy.isPaired
                          ? "an input plus a weight fits in a byte"
                          : "the instruction never saturates";
  } else if (!hasConstantWeights(layer)) {
    strategy.reason = "a proof needs constant weights";
  } else {
    considerRuns(strategy, layer, *bytes);
  }
}

/// A pair holds the weights of two steps, which leaves no room for a wider
/// tile.
static int64_t getPairedWidth(const Target &target) {
  return 2 * target.vectorBits / 32;
}

/// Tiles of a few registers across make the best use of their loads.
static int64_t choosePanelWidth(LayerOpInterface layer, const Target &target,
                                const DotInstruction &instruction) {
  int64_t lanes = target.vectorBits / instruction.sumBits;
  int64_t usual = target.numVectorRegisters / 8;
  if (ShapedType::isDynamic(getColumns(layer)))
    return usual * lanes;
  int64_t vectors = llvm::divideCeilSigned(getColumns(layer),
                                           layer.getGeometry().groups * lanes);
  if (vectors <= usual + 1)
    return std::max<int64_t>(1, vectors) * lanes;
  // Another width is a little slower, so it has to save a tenth of the columns.
  for (int64_t width : {usual + 1, usual - 1})
    if (usual > 2 &&
        10 * llvm::alignTo(vectors, width) < 9 * llvm::alignTo(vectors, usual))
      return width * lanes;
  return usual * lanes;
}

Strategy Strategy::choose(LayerOpInterface layer, const Target &target,
                          unsigned denseBits) {
  Strategy strategy{.instruction = getGeneralInstruction(layer, target),
                    .denseBits = denseBits};
  EncodingAttr params = layer.getWeightParamsAttr();
  if (isDepthwise(layer, target) && PackOp::getPanelElementType(params)) {
    strategy.kernel = KernelKind::Depthwise;
    if (const DotInstruction *bytes = getDepthwiseBytes(layer, target);
        bytes && hasByteOperands(layer))
      strategy.instruction = *bytes;
    strategy.width = strategy.instruction.depth = 1;
    strategy.reason = "each group has one channel";
    return strategy;
  }
  int64_t groups = layer.getGeometry().groups;
  if (layer.isFP8() || (params ? !PackOp::getPanelElementType(params)
                               : groups > 1 && groups == getColumns(layer))) {
    strategy.kernel = std::nullopt;
    strategy.reason = "no kernel takes these weights";
    return strategy;
  }

  strategy.reason = "the layer is not quantized";
  auto overflows = [](ArrayRef<int32_t> column) {
    return !winograd::isExact(column);
  };
  if (suitsWinograd(layer, target) && denseBits >= 8 &&
      sumOverColumns(layer, overflows) == 0) {
    strategy.kernel = KernelKind::Winograd;
    strategy.reason = "every sum fits in 26 bits";
  } else if (params) {
    considerBytes(strategy, layer, target);
  }
  strategy.width = strategy.isPaired
                       ? getPairedWidth(target)
                       : choosePanelWidth(layer, target, strategy.instruction);
  return strategy;
}

Strategy Strategy::chooseForGroups(LayerOpInterface layer,
                                   const Target &target) {
  auto [lowest, highest] =
      layer.getWeightParamsAttr().getBlockFormat().getLevelRange();
  int64_t span = int64_t{highest} - lowest;
  Strategy strategy{
      .kernel = KernelKind::Groups,
      .instruction =
          target.selectInstruction(IntegerType::get(layer.getContext(), 32),
                                   span <= UINT8_MAX ? 16 : 32),
      .reason = "no instruction multiplies these weights exactly as bytes"};
  // With the top bit set, two products could saturate, or be read as signed.
  if (const DotInstruction *bytes = target.getByteInstruction();
      bytes &&
      span <= (bytes->saturates() || !bytes->takesUnsigned ? INT8_MAX
                                                           : UINT8_MAX)) {
    strategy.instruction = *bytes;
    strategy.reason = "no input can overflow them";
    // A bundle of weights must lie within one group.
    int64_t depth = getChannels(layer);
    int64_t groupSize = layer.getWeightParamsAttr().getBlockShape(
        {depth, getColumns(layer)})[0];
    strategy.isPaired =
        std::gcd(depth, std::min(depth, groupSize)) % BitPlanes::kBundle == 0 &&
        !layer.getWeightParamsAttr().getBlockFormat().hasZeroPoints() &&
        suitsPairing(layer, target) && Pairing(layer).allows(span);
  }
  strategy.width = choosePanelWidth(layer, target, strategy.instruction);
  return strategy;
}

std::string Strategy::getName() const {
  if (isPaired)
    return kernel == KernelKind::Groups ? "paired groups" : "paired products";
  if (kernel == KernelKind::Groups)
    return instruction.isBytes() ? "groups of bytes" : "widened groups";
  if (!kernel)
    return "loops";
  if (kernel != KernelKind::Panels)
    return kernel == KernelKind::Depthwise ? "depthwise" : "Winograd";
  if (instruction.saturates())
    return "16-bit runs of " + std::to_string(runs.getLength());
  if (instruction.isFloat)
    return "float";
  if (instruction.rows > 1)
    return "byte matrix products";
  return instruction.isBytes() ? "byte dot products" : "widened operands";
}

void Strategy::write(LayerOpInterface layer) const {
  bool hasRuns = instruction.saturates() && kernel != KernelKind::Groups;
  layer->setAttr(
      QuantOptDialect::kKernelAttr,
      KernelAttr::get(layer.getContext(), kernel.value_or(KernelKind::Panels),
                      instruction.operandBits, hasRuns ? runs.steps : 0,
                      hasRuns ? denseBits : 8, products, isPaired));
}

Strategy Strategy::read(LayerOpInterface layer, const Target &target) {
  auto attr = layer->getAttrOfType<KernelAttr>(QuantOptDialect::kKernelAttr);
  // The sums of each group are integers, and only their total is a float.
  Type sums = layer.isGrouped() ? IntegerType::get(layer.getContext(), 32)
                                : layer.getAccumulatorType();
  Strategy strategy{.kernel = attr.getKind(),
                    .instruction =
                        target.selectInstruction(sums, attr.getOperandBits()),
                    .runs = {std::max<int64_t>(attr.getRunSteps(), 1)},
                    .denseBits = attr.getDenseBits(),
                    .products = attr.getProducts(),
                    .isPaired = attr.getPaired()};
  if (layer.isGrouped())
    return strategy;
  int64_t depth = layer.getWeights().getType().getShape().back();
  // Portable ops take panels of any depth.
  if (strategy.instruction.operandBits == strategy.instruction.sumBits)
    strategy.instruction.depth = depth;
  else if (const DotInstruction *bytes = findByteInstruction(target, depth);
           bytes && strategy.instruction.isBytes())
    strategy.instruction = *bytes;
  return strategy;
}

/// `winograd::isExact` for packed weights.
static bool arePanelsExact(const ConstantData &panels, PanelLayout layout) {
  int64_t stepSize = layout.getWidth() * layout.getDepth();
  int64_t panelSize = stepSize * llvm::product_of(layout.getTaps()) *
                      layout.type.getDimSize(layout.getStepDim());
  for (int64_t first = 0; first < panels.size(); first += panelSize) {
    std::vector<std::vector<int32_t>> columns(layout.getWidth());
    for (int64_t i = 0; i < panelSize; ++i)
      columns[i % stepSize / layout.getDepth()].push_back(
          static_cast<int32_t>(panels.getInteger(first + i)));
    if (!llvm::all_of(columns, winograd::isExact))
      return false;
  }
  return true;
}

Strategy Strategy::fitToPanels(LayerOpInterface layer, const Target &target) {
  PanelLayout layout{layer.getWeights().getType(),
                     layer.getGeometry().batchRank};
  auto claim = layer->getAttrOfType<KernelAttr>(QuantOptDialect::kKernelAttr);
  Strategy strategy{.instruction = getGeneralInstruction(layer, target),
                    .products = claim ? claim.getProducts() : 0};
  if (isDepthwise(layer, target) && layout.getWidth() == 1 &&
      layout.getDepth() == 1) {
    strategy.kernel = KernelKind::Depthwise;
    if (const DotInstruction *bytes = getDepthwiseBytes(layer, target);
        bytes && layout.type.getElementType().isInteger(8) &&
        layer.getInputParamsAttr().getIsSigned())
      strategy.instruction = *bytes;
    return strategy;
  }

  unsigned runSteps = claim ? claim.getRunSteps() : 0;
  bool isUnsigned =
      isByteLayer(layer) && !layer.getInputParamsAttr().getIsSigned();
  const DotInstruction *bytes = findByteInstruction(target, layout.getDepth());
  if (bytes && isByteLayer(layer) && isUnsigned == bytes->takesUnsigned &&
      layout.type.getElementType().isInteger(8) &&
      (!bytes->saturates() || (hasConstantWeights(layer) && runSteps > 0))) {
    strategy.instruction = *bytes;
    strategy.denseBits = claim ? claim.getDenseBits() : 8;
    if (bytes->saturates() && runSteps > 1)
      strategy.runs = Runs::getLongest(
          layout.type.getDimSize(layout.getStepDim()) * layout.getDepth());
  }

  DotInstruction &instruction = strategy.instruction;
  int64_t lanes = target.vectorBits / instruction.sumBits;
  if (instruction.depth != layout.getDepth() || layout.getWidth() % lanes != 0)
    return {.instruction = {instruction.isFloat, instruction.sumBits,
                            instruction.sumBits, layout.getDepth()},
            .products = strategy.products};
  if (claim && claim.getKind() == KernelKind::Winograd && isUnsigned &&
      !instruction.isBytes() && suitsWinograd(layer, target) &&
      arePanelsExact(*ConstantData::get(layer.getWeights()), layout))
    strategy.kernel = KernelKind::Winograd;
  if (claim && claim.getPaired() && instruction.isBytes() &&
      suitsPairing(layer, target)) {
    ConstantData panels = *ConstantData::get(layer.getWeights());
    strategy.isPaired = llvm::all_of(
        panels.getBytes(), [pairing = Pairing(layer)](char weight) {
          return pairing.allows(static_cast<int8_t>(weight));
        });
  }
  return strategy;
}
