//===- Windows.cpp - Convolutions and pools -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Windows.h"

#include "QuantOpt/Numerics/FixedPoint.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::quantopt;

namespace {

/// Windows as the attributes of TOSA's ops have them.
struct Sliding {
  Value input;
  Shape result, kernel = {}, strides = {}, dilations = {}, pads = {};
};

} // namespace

/// TOSA's last window has to end where the padding does, so this crops what no
/// window reads.
static Sliding slide(TosaBuilder &b, Codes input, ArrayRef<Window> windows) {
  Sliding sliding{input.values, Shape(getShape(input.values))};
  for (auto [number, window] : llvm::enumerate(windows)) {
    int64_t axis = static_cast<int64_t>(number) + 1;
    int64_t size = std::exchange(sliding.result[axis], window.count);
    int64_t extent = (window.count - 1) * window.stride +
                     (window.taps - 1) * window.dilation + 1;
    int64_t low = std::min(window.low, extent - 1);
    int64_t kept = std::min(size, extent - low);
    sliding.input = b.slice(sliding.input, axis, 0, kept);
    // Windows that read only padding still need an image.
    if (low < window.low)
      sliding.input = b.broadcast(b.integerLike(sliding.input, input.zeroPoint),
                                  getShape(sliding.input));
    sliding.kernel.push_back(window.taps);
    sliding.strides.push_back(window.count == 1 ? 1 : window.stride);
    sliding.dilations.push_back(window.taps == 1 ? 1 : window.dilation);
    sliding.pads.append({low, extent - low - kept});
  }
  return sliding;
}

static Value getZeroPoint(TosaBuilder &b, Codes codes) {
  return b.constant(1, getElementTypeOrSelf(codes.values), codes.zeroPoint);
}

Type quantopt::getSumType(TosaBuilder &b, Value input) {
  Type element = getElementTypeOrSelf(input);
  if (isa<FloatType>(element))
    return element;
  return b.getInteger(element.isInteger(8) ? 32 : 48);
}

Value quantopt::convolve(TosaBuilder &b, Codes input, Codes weights, Value bias,
                         ArrayRef<Window> windows, bool isDepthwise) {
  Sliding sliding = slide(b, input, windows);
  int64_t channels = sliding.result.back();
  sliding.result.back() = getShape(weights.values).back();
  Value inputZero = getZeroPoint(b, input),
        weightZero = getZeroPoint(b, weights);
  Type type = getElementTypeOrSelf(bias);
  auto create = [&]<typename OpTy>(Value kernel) {
    return b.create<OpTy>(sliding.result, type, sliding.input, kernel, bias,
                          inputZero, weightZero, ArrayRef(sliding.pads),
                          ArrayRef(sliding.strides),
                          ArrayRef(sliding.dilations), type);
  };
  if (isDepthwise)
    return create.operator()<tosa::DepthwiseConv2DOp>(
        b.reshape(weights.values, {windows[0].taps, windows[1].taps, channels,
                                   sliding.result.back() / channels}));
  if (windows.size() == 2)
    return create.operator()<tosa::Conv2DOp>(
        b.transpose(weights.values, {3, 0, 1, 2}));
  return create.operator()<tosa::Conv3DOp>(
      b.transpose(weights.values, {4, 0, 1, 2, 3}));
}

Value quantopt::sumWindows(TosaBuilder &b, Codes input,
                           ArrayRef<Window> windows) {
  Type element = getElementTypeOrSelf(input.values);
  int64_t channels = getShape(input.values).back();
  Value ones =
      b.constant({windows[0].taps, windows[1].taps, 1, channels},
                 isa<FloatType>(element) ? element : b.getInteger(8), 1);
  // Only bytes can have a zero point.
  int64_t zeroPoint =
      element.isInteger(8) ? 0 : std::exchange(input.zeroPoint, 0);
  Value bias = b.constant(channels, getSumType(b, input.values),
                          -zeroPoint * windows[0].taps * windows[1].taps);
  Value sums = convolve(b, input, {ones}, bias, windows, /*isDepthwise=*/true);
  return getBits(sums) > 32 ? narrowSums(b, sums) : sums;
}

Value quantopt::findWindowMaxima(TosaBuilder &b, Value input,
                                 ArrayRef<Window> windows) {
  Sliding sliding = slide(b, {input}, windows);
  return b.create<tosa::MaxPool2dOp>(
      sliding.result, getElementTypeOrSelf(input), sliding.input,
      ArrayRef(sliding.kernel), ArrayRef(sliding.strides),
      ArrayRef(sliding.pads));
}

static bool holds(Value tensor, int64_t expected) {
  APInt value;
  return matchPattern(tensor, m_ConstantInt(&value)) &&
         value.getSExtValue() == expected;
}

LogicalResult quantopt::formAveragePool(tosa::RescaleOp op,
                                        PatternRewriter &rewriter) {
  auto sum = op.getInput().getDefiningOp<tosa::DepthwiseConv2DOp>();
  auto isAll = [](ArrayRef<int64_t> values, int64_t expected) {
    return llvm::count(values, expected) == std::ssize(values);
  };
  if (!sum || !holds(sum.getWeight(), 1) || !holds(sum.getWeightZp(), 0) ||
      !holds(sum.getBias(), 0) || getShape(sum.getWeight()).back() != 1 ||
      !isAll(sum.getDilation(), 1) || !isAll(sum.getPad(), 0))
    return rewriter.notifyMatchFailure(op, "not a sum of whole windows");
  ArrayRef<int64_t> kernel = getShape(sum.getWeight()).take_front(2);
  FixedPoint share = FixedPoint::getReciprocal(llvm::product_of(kernel));
  if (getBits(op) != getBits(sum.getInput()) || op.getOutputUnsigned() ||
      op.getRoundingMode() != tosa::RoundingMode::SINGLE_ROUND ||
      !holds(op.getMultiplier(), share.fraction) ||
      !holds(op.getShift(), share.getShift()))
    return rewriter.notifyMatchFailure(op, "not a division by their size");
  rewriter.replaceOpWithNewOp<tosa::AvgPool2dOp>(
      op, op.getType(), sum.getInput(), sum.getInputZp(), op.getOutputZp(),
      kernel, sum.getStride(), sum.getPad(), rewriter.getI32Type());
  return success();
}
