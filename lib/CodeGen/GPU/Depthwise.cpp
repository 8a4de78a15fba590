//===- Depthwise.cpp - The GPU kernel for depthwise convolutions ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// A thread takes a few neighbouring channels, at a *strip* of neighbouring
// positions. Their windows overlap, so most inputs and all weights serve
// several of them.

#include "Emit/LayerFrame.h"
#include "KernelEmitter.h"
#include "Kernels.h"

#include "QuantOpt/Dialect/Constants.h"

#include <numeric>

using namespace mlir;
using namespace mlir::quantopt;

using Values = Emitter::Values;

static constexpr int64_t kMaxChannels = 4, kMaxStrip = 4;
/// The taps along the last axis are unrolled.
static constexpr int64_t kMaxTapsInLine = 32;

namespace {

class DepthwiseKernel : LayerFrame {
public:
  DepthwiseKernel(KernelEmitter &e, LayerOpInterface layer)
      : LayerFrame(e, layer, /*needsContiguousResult=*/true), e(e),
        lanes(std::gcd(kMaxChannels, geometry.groups)),
        strip(std::clamp<int64_t>(
            getConstantIntValue(rowSizes.back()).value_or(1), 1, kMaxStrip)),
        inputStrides(e.getView(e.getBuffer(layer.getInput())).strides),
        weights(transposeWeights()) {}
  void emit();

private:
  Value transposeWeights();
  Value loadTerms(Value pointer, Type elementType, bool isSigned);
  Values addLine(Value inputs, Value factors, Values sums);
  void emitStrip(Values indices);

  KernelEmitter &e;
  int64_t lanes, strip;
  /// The strides of the input itself, where `input` has those of the windows.
  Values inputStrides;
  Value weights;
};

} // namespace

/// The panels have the taps of a channel side by side, and threads need the
/// channels of a tap.
Value DepthwiseKernel::transposeWeights() {
  ConstantData plain = *ConstantData::get(layer.getWeights());
  int64_t taps = llvm::product_of(geometry.taps);
  size_t size = getElementSize(panels.elementType);
  std::vector<char> bytes;
  for (int64_t tap = 0; tap < taps; ++tap)
    for (int64_t channel = 0; channel < geometry.groups; ++channel)
      llvm::append_range(
          bytes, plain.getBytes().slice((channel * taps + tap) * size, size));
  return e.getTable(RankedTensorType::get(plain.size(), panels.elementType),
                    bytes.data());
}

Value DepthwiseKernel::loadTerms(Value pointer, Type elementType,
                                 bool isSigned) {
  Value values = e.load(pointer, elementType, lanes);
  return sumType.isF32() ? values : e.resize(values, sumType, isSigned);
}

/// Adds the taps along the last axis to the sums of each position.
Values DepthwiseKernel::addLine(Value inputs, Value factors, Values sums) {
  DenseMap<int64_t, Value> loaded;
  for (int64_t tap = 0; tap < geometry.taps.back(); ++tap) {
    Value factor = loadTerms(
        e.advance(factors, panels.elementType, e.index(tap * geometry.groups)),
        panels.elementType, /*isSigned=*/true);
    for (auto [position, sum] : llvm::enumerate(sums)) {
      int64_t place = tap * geometry.dilations.back() +
                      static_cast<int64_t>(position) * geometry.strides.back();
      Value &term = loaded[place];
      if (!term)
        term = loadTerms(e.advance(inputs, input.elementType,
                                   e.index(place * geometry.groups)),
                         input.elementType, isInputSigned());
      sum = sumType.isF32() ? LLVM::FMulAddOp::create(e, term, factor, sum)
                            : e.add(sum, e.mul(term, factor));
    }
  }
  return sums;
}

/// Takes the indices of the strip's first result.
void DepthwiseKernel::emitStrip(Values indices) {
  Value window = e.getAddress(input, indices);
  Values lines =
      llvm::map_to_vector(ArrayRef(geometry.taps).drop_back(),
                          [&](int64_t taps) { return e.index(taps); });
  Value zeros =
      e.splat(arith::ConstantOp::create(e, e.getZeroAttr(sumType)), lanes);
  Values sums = e.loopNest(
      lines, Values(strip, zeros),
      [&](ArrayRef<Value> line, ValueRange carried) {
        Value inputs = window, tap = e.index(0);
        for (auto [dim, index] : llvm::enumerate(line)) {
          Value step = e.mul(inputStrides[dim + 1], geometry.dilations[dim]);
          inputs = e.advance(inputs, input.elementType, e.mul(index, step));
          tap = e.mul(e.add(tap, index), geometry.taps[dim + 1]);
        }
        Value offset = e.add(e.mul(tap, geometry.groups), indices.back());
        return addLine(inputs, e.advance(weights, panels.elementType, offset),
                       carried);
      });
  for (Value sum : sums) {
    finish(sum, loadEpilogueInputs(indices, lanes), indices, lanes);
    indices.end()[-2] = e.add(indices.end()[-2], 1);
  }
}

void DepthwiseKernel::emit() {
  Values sizes = rowSizes;
  sizes.back() = e.ceilDiv(sizes.back(), strip);
  sizes.push_back(e.index(geometry.groups / lanes));
  Value total = e.product(sizes);
  e.launch(e.ceilDiv(total, kBlockThreads), kBlockThreads, /*sharedBytes=*/0,
           [&](Value block, Value thread) {
             Value number = e.add(e.mul(block, kBlockThreads), thread);
             e.branch(e.less(number, total), [&] {
               Values indices = e.delinearize(number, sizes);
               // The last strip overlaps the one before it.
               indices.end()[-2] = e.min(e.mul(indices.end()[-2], strip),
                                         e.add(rowSizes.back(), -strip));
               indices.back() = e.mul(indices.back(), lanes);
               emitStrip(indices);
             });
           });
  replaceLayer();
}

bool gpu_kernels::isDepthwise(LayerOpInterface layer) {
  int64_t groups = layer.getGeometry().groups;
  return groups > 1 && layer.getOutput().getType().getShape().back() == groups;
}

bool gpu_kernels::canRunDepthwise(LayerOpInterface layer, PanelLayout layout) {
  LayerGeometry geometry = layer.getGeometry();
  return layout.type.hasStaticShape() &&
         layout.type.getNumElements() ==
             geometry.groups * llvm::product_of(geometry.taps) &&
         geometry.taps.back() <= kMaxTapsInLine &&
         ConstantData::isReadable(layer.getWeights()) &&
         (!layer.getBias() || ConstantData::isReadable(layer.getBias()));
}

void gpu_kernels::emitDepthwiseKernel(LayerOpInterface layer) {
  KernelEmitter e(layer);
  DepthwiseKernel(e, layer).emit();
}
