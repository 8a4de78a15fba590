//===- FormIntegerElementwise.cpp - Elementwise ops on codes --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// A sum, a difference or a product of two tensors gets TFLite's own arithmetic,
// as does an average. Any function of one tensor gets a lookup table.
// `ToFixedPoint.cpp` takes the rest.

#include "Averages.h"
#include "IntegerBuilder.h"

#include "QuantOpt/Analysis/Elementwise.h"
#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Conversion/Definitions.h"
#include "QuantOpt/Conversion/Passes.h"
#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Transforms/Patterns.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tosa/IR/TosaOps.h"
#include "mlir/IR/TypeUtilities.h"

#include <cmath>

namespace mlir::quantopt {
#define GEN_PASS_DEF_FORMINTEGERELEMENTWISEPASS
#include "QuantOpt/Conversion/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

/// The largest distance of a code from its zero point.
static int64_t getReach(EncodingAttr params) {
  int64_t zeroPoint = params.getGrid().zeroPoint;
  CodeType type = params.getCodeType();
  return std::max(type.max() - zeroPoint, zeroPoint - type.min());
}

static Value buildProduct(IntegerBuilder &i, ValueRange codes,
                          ArrayRef<EncodingAttr> from, EncodingAttr to) {
  auto getScale = [](EncodingAttr params) {
    return static_cast<float>(params.getGrid().scale);
  };
  Value lhs = i.center(codes[0], from[0]);
  Value rhs = i.center(codes[1], from[1]);
  return i.requantize(
      i.apply<arith::MulIOp>(lhs, rhs), getReach(from[0]) * getReach(from[1]),
      FixedPoint::get(getScale(from[0]) * getScale(from[1]) / getScale(to)),
      Rounds::Twice, to);
}

/// Both terms move to a fine common grid, on which they are added.
static Value buildSum(IntegerBuilder &i, ValueRange codes,
                      ArrayRef<EncodingAttr> from, EncodingAttr to,
                      bool subtracts) {
  int shift = to.getBits() > 8 ? 15 : 20;
  double common =
      2 * std::max(from[0].getGrid().scale, from[1].getGrid().scale);
  auto align = [&](int side) {
    Value term = i.center(codes[side], from[side]);
    FixedPoint factor = FixedPoint::get(from[side].getGrid().scale / common);
    // A factor of a half rounds only once, so it can join the shift.
    if (factor.exponent == 0)
      return i.multiply(term, {factor.fraction, shift}, Rounds::Once);
    term = i.multiply(term, FixedPoint::get(1 << shift), Rounds::Once);
    return i.multiply(term, factor, Rounds::Twice);
  };
  Value lhs = align(0), rhs = align(1);
  Value sum = subtracts ? i.apply<arith::SubIOp>(lhs, rhs)
                        : i.apply<arith::AddIOp>(lhs, rhs);
  return i.requantize(
      sum, int64_t{1} << (to.getBits() + shift),
      FixedPoint::get(common / std::ldexp(to.getGrid().scale, shift)),
      Rounds::Twice, to);
}

static LogicalResult convertBinary(QuantizeOp op, PatternRewriter &rewriter) {
  auto [input, to] = absorbClamps(op);
  auto generic = input.getDefiningOp<linalg::GenericOp>();
  if (!generic || !isElementwise(generic) || !to.isPerTensor() ||
      !llvm::hasNItems(*generic.getBody(), 2) ||
      !isa<arith::AddFOp, arith::SubFOp, arith::MulFOp>(
          generic.getBody()->front()))
    return rewriter.notifyMatchFailure(op, "the input is no binary operator");
  Operation *kind = &generic.getBody()->front();
  SmallVector<MappedValue> codes;
  SmallVector<EncodingAttr> params;
  for (Value operand : kind->getOperands()) {
    OpOperand *use = getInputOf(generic, operand);
    auto term = use ? use->get().getDefiningOp<DequantizeOp>() : DequantizeOp();
    if (!term || !term.getParams().isPerTensor() ||
        term.getParams().getCodeType() != to.getCodeType())
      return rewriter.notifyMatchFailure(op, "an operand has other codes");
    codes.push_back({term.getInput(), getMapFromResult(generic, use)});
    params.push_back(term.getParams());
  }
  if (getReach(params[0]) * getReach(params[1]) > INT32_MAX)
    return rewriter.notifyMatchFailure(op, "a product could overflow");
  TensorBuilder b(rewriter, generic.getLoc());
  Value init = b.empty(b.getSizes(input), to.getStorageType());
  rewriter.replaceOp(
      op, b.generic(codes, {init, b.getIdentity(init)}, [&](ValueRange args) {
        IntegerBuilder i(rewriter, generic.getLoc());
        return isa<arith::MulFOp>(kind)
                   ? buildProduct(i, args, params, to)
                   : buildSum(i, args, params, to, isa<arith::SubFOp>(kind));
      }));
  return success();
}

/// Whether `op` is made of polynomials, as a leaky ReLU or a hard swish is.
static bool isPiecewisePolynomial(linalg::GenericOp op) {
  return llvm::all_of(op.getBody()->without_terminator(), [](Operation &step) {
    if (auto comparison = dyn_cast<arith::CmpFOp>(step))
      return comparison.getLhs() != comparison.getRhs();
    if (isa<arith::DivFOp>(step))
      return getUniform(step.getOperand(1)) != nullptr;
    return isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::NegFOp,
               arith::MaximumFOp, arith::MinimumFOp, arith::SelectOp>(step);
  });
}

/// The table is the same chain of ops applied to every code, which
/// `--quantopt-fold-constant-subgraphs` then computes.
static LogicalResult convertUnary(QuantizeOp op, PatternRewriter &rewriter) {
  SmallVector<linalg::GenericOp> chain;
  Value input = op.getInput();
  for (linalg::GenericOp link;
       (link = input.getDefiningOp<linalg::GenericOp>());
       input = link.getInputs()[0]) {
    if (!isElementwise(link) || link.getNumDpsInputs() != 1 ||
        link.hasIndexSemantics() ||
        !getMapFromResult(link, link.getDpsInputOperand(0)).isIdentity() ||
        !llvm::all_of(getDependencies(link), [](Value value) {
          return isa<TensorType>(value.getType()) || getUniform(value);
        }))
      break;
    chain.push_back(link);
  }
  auto source = input.getDefiningOp<DequantizeOp>();
  if (!source || chain.empty() || source.getParams().getBits() > 16 ||
      !source.getParams().isPerTensor() || !op.getParams().isPerTensor())
    return rewriter.notifyMatchFailure(op, "not a function of one code");
  // Interpolation would blunt the corners, which fixed point keeps.
  if (source.getParams().getBits() > 8 &&
      llvm::all_of(chain, isPiecewisePolynomial))
    return rewriter.notifyMatchFailure(op, "needs no table");

  TensorBuilder b(rewriter, op.getLoc());
  Type storage = source.getParams().getStorageType();
  auto type = RankedTensorType::get(
      int64_t{1} << storage.getIntOrFloatBitWidth(), storage);
  Value table = b.constant(makeConstant(type, [&](MutableArrayRef<char> bytes) {
    for (int64_t code = 0; code < type.getNumElements(); ++code)
      setInteger(bytes, storage, code, code);
  }));
  table = expandCast(rewriter, source, table);
  for (linalg::GenericOp link : llvm::reverse(chain))
    table = b.map(
        table, {}, getElementTypeOrSelf(link.getResult(0)),
        [&](ValueRange args) { return b.inlineBody(*link.getBody(), args); });
  table = expandCast(rewriter, op, table);
  rewriter.replaceOp(
      op, b.map(source.getInput(), {}, getElementTypeOrSelf(op),
                [&](ValueRange args) {
                  Value position = b.create<arith::IndexCastUIOp>(
                      rewriter.getIndexType(), args[0]);
                  return b.create<tensor::ExtractOp>(table, position);
                }));
  return success();
}

static void populateIntegerElementwisePatterns(RewritePatternSet &patterns) {
  patterns.add(convertBinary, /*benefit=*/2);
  patterns.add(convertAverage, /*benefit=*/2);
  patterns.add(convertUnary, /*benefit=*/0);
}

namespace {

struct FormIntegerElementwisePass
    : quantopt::impl::FormIntegerElementwisePassBase<
          FormIntegerElementwisePass> {
  void runOnOperation() override {
    if (failed(applyPatterns(getOperation(),
                             {populateSinkTransposePatterns,
                              populateHoistQuantizePatterns,
                              populateIntegerElementwisePatterns})))
      return signalPassFailure();
  }
};

} // namespace
