//===- FormIntegerElementwise.cpp - Elementwise ops on codes --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// A sum, a difference or a product of two tensors gets TFLite's own arithmetic,
// and any function of one tensor a lookup table. `ToFixedPoint.cpp` takes the
// rest.

#include "IntegerBuilder.h"

#include "QuantOpt/Analysis/Elementwise.h"
#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Conversion/Definitions.h"
#include "QuantOpt/Conversion/Passes.h"
#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Transforms/Patterns.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

#include <cmath>

namespace mlir::quantopt {
#define GEN_PASS_DEF_FORMINTEGERELEMENTWISEPASS
#include "QuantOpt/Conversion/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

static Value buildBinary(IntegerBuilder &i, Operation *kind,
                         ArrayRef<Value> terms, ArrayRef<double> scales,
                         EncodingAttr to) {
  double scale = to.getGrid().scale;
  if (isa<arith::MulFOp>(kind))
    return i.multiply(i.apply<arith::MulIOp>(terms[0], terms[1]),
                      static_cast<float>(scales[0]) *
                          static_cast<float>(scales[1]) /
                          static_cast<float>(scale));
  int shift = to.getBits() > 8 ? 15 : 20;
  double common = 2 * std::max(scales[0], scales[1]);
  Value lhs =
      i.multiply(i.apply<arith::ShLIOp>(terms[0], shift), scales[0] / common);
  Value rhs =
      i.multiply(i.apply<arith::ShLIOp>(terms[1], shift), scales[1] / common);
  return i.multiply(isa<arith::AddFOp>(kind) ? i.apply<arith::AddIOp>(lhs, rhs)
                                             : i.apply<arith::SubIOp>(lhs, rhs),
                    common / std::ldexp(scale, shift));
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
  TensorBuilder b(rewriter, generic.getLoc());
  Value init = b.empty(b.getSizes(input), to.getStorageType());
  rewriter.replaceOp(
      op, b.generic(codes, {init, b.getIdentity(init)}, [&](ValueRange args) {
        IntegerBuilder i(rewriter, generic.getLoc());
        SmallVector<Value> terms;
        SmallVector<double> scales;
        for (auto [from, code] : llvm::zip_first(params, args)) {
          terms.push_back(
              i.center(code, from.getIsSigned(), from.getGrid().zeroPoint));
          scales.push_back(from.getGrid().scale);
        }
        return i.encode(buildBinary(i, kind, terms, scales, to), to);
      }));
  return success();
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
