//===- Depthwise.cpp - The kernel for depthwise convolutions --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Lanes are channels. The instruction adds two or four products to each, so the
// inputs of as many taps, a *bundle*, are interleaved:
//
//   inputs   [a0 b0 a1 b1 ...]      a and b are two taps
//   weights  [v0 w0 v1 w1 ...]  ->  [a0 v0 + b0 w0, a1 v1 + b1 w1, ...]
//
// One register of each tap thus fills several of sums, which are its *parts*.
// The kernel computes a strip of neighbouring positions at once. Their windows
// overlap, so most of the interleaved bundles serve several of them.

#include "Emit/LayerFrame.h"
#include "Kernels.h"
#include "RegisterTile.h"

#include "QuantOpt/Dialect/Constants.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <map>

using namespace mlir;
using namespace mlir::quantopt;
using namespace mlir::quantopt::cpu;

using Values = Emitter::Values;

/// Each position takes a register of sums for each part. Fewer sums would wait
/// for each other.
static constexpr int64_t kMinSums = 8;
/// Enough work to hide the cost of handing out a task.
static constexpr int64_t kResultsPerTask = 1 << 14;
/// CPUs interleave each 128 bits on their own, which hold this many sums.
static constexpr int64_t kSumsPerSegment = 4;

namespace {

class DepthwiseKernel : LayerFrame {
public:
  DepthwiseKernel(Emitter &e, LayerOpInterface layer, const Target &target,
                  DotInstruction instruction);
  void emit();

private:
  /// Taps, as indices into the window. The first few may be there only to fill
  /// the bundle, and then have no weight.
  struct Bundle {
    SmallVector<int64_t, 4> taps;
    int64_t numIdle = 0;
  };

  void bundleTaps();
  /// The channel in a lane of one of the registers of sums.
  int64_t getChannel(int64_t part, int64_t lane) const {
    return (lane / kSumsPerSegment * parts + part) * kSumsPerSegment +
           lane % kSumsPerSegment;
  }
  /// The last block overlaps the one before it.
  int64_t getFirstChannel(int64_t block) const {
    return std::min(block * blockSize, geometry.groups - blockSize);
  }
  Value packWeights();
  Value interleave(ArrayRef<Value> taps, int64_t part);
  Values emitSums(Value window, Value weights, Value bias);
  void emitStrip(Values indices, Value weights);

  DotInstruction instruction;
  Type operand;
  int64_t parts, blockSize, numBlocks, strip;
  SmallVector<Bundle> bundles;
  /// The strides of the input itself, where `input` has those of the windows.
  Values inputStrides;
};

} // namespace

DepthwiseKernel::DepthwiseKernel(Emitter &e, LayerOpInterface layer,
                                 const Target &target,
                                 DotInstruction instruction)
    : LayerFrame(e, layer), instruction(instruction),
      operand(e.getIntegerType(instruction.operandBits)),
      parts(instruction.depth),
      blockSize(target.vectorBits / instruction.operandBits),
      numBlocks(llvm::divideCeilSigned(geometry.groups, blockSize)),
      inputStrides(e.getView(e.getBuffer(layer.getInput())).strides) {
  int64_t width =
      std::max<int64_t>(1, getConstantIntValue(rowSizes.back()).value_or(1));
  // The other registers hold interleaved inputs, of which a stride needs more.
  int64_t sums = std::max(kMinSums, target.numVectorRegisters /
                                        (2 * geometry.strides.back()));
  strip = llvm::divideCeilSigned(width,
                                 llvm::divideCeilSigned(width, sums / parts));
  bundleTaps();
}

/// Bundles the taps that lie above each other in the window. Rows that are left
/// over, and would fill at most half of such a bundle, go in their own order.
void DepthwiseKernel::bundleTaps() {
  int64_t width = geometry.taps.back();
  int64_t size = llvm::product_of(geometry.taps);
  // Idle taps are real ones too, so as to share a neighbour's interleaving.
  auto add = [&](int64_t first, int64_t step) {
    int64_t count = std::min(parts, llvm::divideCeilSigned(size - first, step));
    Bundle &bundle = bundles.emplace_back(Bundle{{}, parts - count});
    for (int64_t i = -bundle.numIdle; i < count; ++i)
      bundle.taps.push_back(first + i * step < 0 ? first : first + i * step);
  };
  int64_t row = 0;
  for (; row + parts / 2 * width < size; row += parts * width)
    for (int64_t tap = row; tap < row + width; ++tap)
      add(tap, width);
  for (int64_t tap = row; tap < size; tap += parts)
    add(tap, 1);
}

/// Lays the weights out as `[block][bundle][part][lane][tap]`.
Value DepthwiseKernel::packWeights() {
  ConstantData plain = *ConstantData::get(layer.getWeights());
  int64_t size = llvm::product_of(geometry.taps);
  int64_t count = numBlocks * std::ssize(bundles) * parts * blockSize, next = 0;
  std::vector<char> packed(count * getElementSize(operand));
  for (int64_t block = 0; block < numBlocks; ++block)
    for (const Bundle &bundle : bundles)
      for (int64_t part = 0; part < parts; ++part)
        for (int64_t lane = 0; lane < blockSize / parts; ++lane) {
          int64_t channel = getFirstChannel(block) + getChannel(part, lane);
          next += bundle.numIdle;
          for (int64_t tap : llvm::drop_begin(bundle.taps, bundle.numIdle))
            setInteger(packed, operand, next++,
                       plain.getInteger(channel * size + tap));
        }
  return e.getTable(RankedTensorType::get(count, operand), packed.data());
}

/// Interleaves each half of the `taps`, and then those two. Each such step is
/// one instruction.
Value DepthwiseKernel::interleave(ArrayRef<Value> taps, int64_t part) {
  if (taps.size() == 1)
    return taps[0];
  int64_t unit = std::ssize(taps) / 2, segment = parts * kSumsPerSegment;
  Value first = interleave(taps.take_front(unit), part / 2);
  Value second = interleave(taps.drop_front(unit), part / 2);
  auto mask = llvm::map_to_vector(llvm::seq(blockSize), [&](int64_t place) {
    int64_t start = place / segment * segment + part % 2 * segment / 2;
    int64_t number = place % segment / unit;
    return number % 2 * blockSize + start + number / 2 * unit + place % unit;
  });
  return vector::ShuffleOp::create(e, first, second, mask);
}

/// Returns the registers of sums of each position, which start from the bias.
Values DepthwiseKernel::emitSums(Value window, Value weights, Value bias) {
  // Loads what a tap reads for a position, once for all that read it.
  std::map<SmallVector<int64_t>, Value> loaded;
  auto load = [&](int64_t tap, int64_t position) {
    SmallVector<int64_t> place = computeElementwiseMul(
        delinearize(tap, computeStrides(geometry.taps)), geometry.dilations);
    place.back() += position * geometry.strides.back();
    Value &values = loaded[place];
    if (!values) {
      Values indices = {e.index(0)};
      for (int64_t index : place)
        indices.push_back(e.index(index));
      Value address =
          e.advance(window, input.elementType, e.dot(indices, inputStrides));
      values = e.resize(e.load(address, input.elementType, blockSize), operand,
                        isInputSigned());
    }
    return values;
  };

  Values sums;
  for (int64_t i = 0; i < parts * strip; ++i) {
    auto channels =
        llvm::map_to_vector(llvm::seq(blockSize / parts), [&](int64_t lane) {
          return getChannel(i % parts, lane);
        });
    sums.push_back(vector::ShuffleOp::create(e, bias, bias, channels));
  }
  for (const Bundle &bundle : bundles) {
    for (int64_t part = 0; part < parts; ++part) {
      Value factors = e.load(weights, operand, blockSize);
      weights = e.advance(weights, operand, e.index(blockSize));
      for (int64_t position = 0; position < strip; ++position) {
        auto taps = llvm::map_to_vector(
            bundle.taps, [&](int64_t tap) { return load(tap, position); });
        Value &sum = sums[parts * position + part];
        sum = multiplyAdd(e, instruction, sum, interleave(taps, part), factors);
      }
    }
  }
  return sums;
}

/// Takes the indices of the strip's first result.
void DepthwiseKernel::emitStrip(Values indices, Value weights) {
  Value bias = loadEpilogueInputs(indices, blockSize).front();
  Values sums = emitSums(e.getAddress(input, indices), weights, bias);
  SmallVector<int64_t> order(blockSize);
  for (int64_t i = 0; i < blockSize; ++i)
    order[getChannel(i / (blockSize / parts), i % (blockSize / parts))] = i;
  for (int64_t position = 0; position < strip; ++position) {
    ArrayRef<Value> own = ArrayRef(sums).slice(parts * position, parts);
    Value first = e.concatenate(own.take_front(parts / 2));
    Value values = vector::ShuffleOp::create(
        e, first, e.concatenate(own.drop_front(parts / 2)), order);
    Values others = loadEpilogueInputs(indices, blockSize);
    others.front() = e.constantLike(bias, 0);
    finish(values, others, indices, blockSize);
    indices.end()[-2] = e.add(indices.end()[-2], 1);
  }
}

void DepthwiseKernel::emit() {
  Value weights = packWeights();
  Value width = rowSizes.back();
  ArrayRef<Value> lineSizes = ArrayRef(rowSizes).drop_back();
  Value numLines = e.product(lineSizes);
  int64_t linesPerTask = llvm::divideCeilSigned(
      kResultsPerTask,
      std::max<int64_t>(1, estimateSize(width)) * geometry.groups);
  auto emitLine = [&](Value line) {
    e.loop(e.index(0), width, strip, [&](Value position) {
      e.loop(e.index(0), e.index(numBlocks), 1, [&](Value block) {
        Values indices = e.delinearize(line, lineSizes);
        // The last strip and the last block overlap those before them.
        indices.push_back(e.min(position, e.add(width, -strip)));
        indices.push_back(
            e.min(e.mul(block, blockSize), geometry.groups - blockSize));
        Value offset = e.mul(block, std::ssize(bundles) * parts * blockSize);
        emitStrip(indices, e.advance(weights, operand, offset));
      });
    });
  };
  e.chunks(numLines, linesPerTask, 1, emitLine);
  replaceLayer();
}

void cpu::emitDepthwiseLayer(LayerOpInterface layer, const Target &target,
                             const Strategy &strategy) {
  Emitter e(layer);
  DepthwiseKernel(e, layer, target, strategy.instruction).emit();
}
