//===- FormAttention.cpp - Finding attention by what it computes ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Scores.h"

#include "QuantOpt/Analysis/Elementwise.h"
#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/CodeGen/Passes.h"
#include "QuantOpt/Transforms/Patterns.h"
#include "QuantOpt/Transforms/TensorBuilder.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

#include <cfloat>

namespace mlir::quantopt {
#define GEN_PASS_DEF_FORMATTENTIONPASS
#include "QuantOpt/CodeGen/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

/// The kernel keeps a few rows of each operand on its stack.
static constexpr int64_t kMaxChannels = 512;

namespace {

/// Scalars of a `ScoreFormula`.
struct Softmax {
  Value score, probability;
  bool isSafe;
};

/// Queries, keys or values as they lie in memory.
struct Operand {
  Access codes;
  EncodingAttr params;
  std::optional<Access> scales = {};
};

} // namespace

//===----------------------------------------------------------------------===//
// The softmax
//===----------------------------------------------------------------------===//

static bool isConstant(Value value, float number) {
  APFloat constant(0.0f);
  return matchPattern(value, m_ConstantFloat(&constant)) &&
         constant.isExactlyValue(number);
}

/// Gives `x` for the maximum of `x` and `floor`, and otherwise `value` itself.
static Value stripFloor(Value value, float floor) {
  Operation *op = value.getDefiningOp();
  if (isa_and_present<arith::MaximumFOp, arith::MaxNumFOp>(op))
    for (int side : {0, 1})
      if (isConstant(op->getOperand(side), floor))
        return op->getOperand(1 - side);
  return value;
}

/// Matches `a / b`, or `a * (1 / b)`.
static std::pair<Value, Value> matchQuotient(Value value) {
  if (auto quotient = value.getDefiningOp<arith::DivFOp>())
    return {quotient.getLhs(), quotient.getRhs()};
  if (auto product = value.getDefiningOp<arith::MulFOp>())
    for (int side : {0, 1})
      if (auto inverse =
              product->getOperand(side).getDefiningOp<arith::DivFOp>();
          inverse && isConstant(inverse.getLhs(), 1))
        return {product->getOperand(1 - side), inverse.getRhs()};
  return {};
}

/// A safe one keeps the maximum finite, and the sum at 1 or more.
static std::optional<Softmax> matchSoftmax(const ScoreFormula &formula,
                                           Value probability) {
  auto [power, divisor] = matchQuotient(probability);
  auto exp = power ? power.getDefiningOp<math::ExpOp>() : math::ExpOp();
  auto shifted =
      exp ? exp.getOperand().getDefiningOp<arith::SubFOp>() : arith::SubFOp();
  if (!shifted)
    return std::nullopt;
  auto reduces = [&](Value total, bool isMaximum, Value terms) {
    auto found = formula.reductions.find(total);
    return found != formula.reductions.end() &&
           found->second.isMaximum == isMaximum && found->second.terms == terms;
  };
  Value peak = stripFloor(stripFloor(shifted.getRhs(), -FLT_MAX), -INFINITY);
  Value sum = stripFloor(divisor, 1);
  if (!reduces(peak, /*isMaximum=*/true, shifted.getLhs()) ||
      !reduces(sum, /*isMaximum=*/false, power))
    return std::nullopt;
  return Softmax{shifted.getLhs(), probability, sum != divisor};
}

static bool isFunctionOf(Value value, Value source) {
  Operation *op = value.getDefiningOp();
  return value == source || matchPattern(value, m_Constant()) ||
         (op && op->getNumOperands() > 0 &&
          llvm::all_of(op->getOperands(), [&](Value operand) {
            return isFunctionOf(operand, source);
          }));
}

/// Steps back over an op that takes a probability of 0 to 0: a cast, or the
/// replacement of some probabilities, such as NaN, by 0.
static Value getUnweighted(Value weight) {
  if (auto cast = weight.getDefiningOp<QuantizeOp>())
    return cast.getInput();
  if (auto select = weight.getDefiningOp<arith::SelectOp>())
    for (auto [zero, kept] :
         {std::pair(select.getTrueValue(), select.getFalseValue()),
          std::pair(select.getFalseValue(), select.getTrueValue())})
      if (isConstant(zero, 0) && isFunctionOf(select.getCondition(), kept))
        return kept;
  return {};
}

/// Copies the ops of `formula` that lead to `value`. `getArgument` gives what
/// stands for each of its arguments.
static Value copySlice(OpBuilder &builder, const ScoreFormula &formula,
                       Value value, IRMapping &mapping,
                       function_ref<Value(Value)> getArgument) {
  if (mapping.contains(value) || value.getParentBlock() != &formula.block)
    return mapping.lookupOrDefault(value);
  if (Operation *op = value.getDefiningOp()) {
    for (Value operand : op->getOperands())
      copySlice(builder, formula, operand, mapping, getArgument);
    builder.clone(*op, mapping);
  } else {
    mapping.map(value, getArgument(value));
  }
  return mapping.lookup(value);
}

//===----------------------------------------------------------------------===//
// The operands
//===----------------------------------------------------------------------===//

/// The 16-bit floats that `floats` is widened from, with their scales if it
/// also multiplies each row by one. Those may be one op or two.
static std::optional<Operand> lookThroughHalves(const Access &floats) {
  auto generic = floats.tensor.getDefiningOp<linalg::GenericOp>();
  if (!generic || !isElementwise(generic))
    return std::nullopt;
  auto read = [&](Value scalar) -> std::optional<Access> {
    OpOperand *input = getInputOf(generic, scalar);
    if (!input || !isa<TensorType>(input->get().getType()))
      return std::nullopt;
    return Access(input->get(),
                  getMapFromResult(generic, input).compose(floats.map));
  };
  Value element = generic.getBody()->getTerminator()->getOperand(0);
  std::optional<Access> scales;
  if (auto product = element.getDefiningOp<arith::MulFOp>()) {
    unsigned channel = floats.map.getNumDims() - 1, query = channel - 2;
    element = product.getLhs();
    scales = read(product.getRhs());
    if (!scales || !scales->isLinearFrom(query) || scales->dependsOn(channel))
      return std::nullopt;
    std::optional<Access> widened = read(element);
    std::optional<Operand> halves =
        widened ? lookThroughHalves(*widened) : std::nullopt;
    if (halves && !halves->scales)
      return Operand{halves->codes, {}, scales};
  }
  auto cast = element.getDefiningOp<arith::ExtFOp>();
  std::optional<Access> halves = cast ? read(cast.getIn()) : std::nullopt;
  if (!halves || cast.getIn().getType().getIntOrFloatBitWidth() != 16)
    return std::nullopt;
  return Operand{*halves, {}, scales};
}

/// The kernel widens as it reads, so a narrow cache is never copied.
static std::optional<Operand> lookThroughWidening(const Operand &operand) {
  auto [tensor, map] = operand.codes;
  if (operand.params || !getElementTypeOrSelf(tensor).isF32())
    return std::nullopt;
  if (std::optional<Operand> halves = lookThroughHalves(operand.codes))
    return halves;
  auto decode = tensor.getDefiningOp<DecodeOp>();
  if (!decode || decode.getZeroPoints() || decode.getColumnMajor() ||
      !decode.getParams().isInteger() || !decode.getParams().getIsSigned() ||
      !getElementTypeOrSelf(decode.getScales()).isF32() ||
      decode.getScales().getType().getShape().back() != 1 ||
      llvm::product_of(ArrayRef(decode.getLayout().block).drop_back()) != 1)
    return std::nullopt;
  Access scales(decode.getScales(), map);
  if (scales.dependsOn(map.getNumDims() - 1))
    return std::nullopt;
  return Operand{{decode.getCodes(), map}, {}, scales};
}

/// The earliest form of `operand` whose channels lie side by side.
static std::optional<Operand> findSource(Operand operand, bool widens) {
  unsigned channel = operand.codes.map.getNumDims() - 1, query = channel - 2;
  std::optional<Operand> found;
  while (operand.codes.isLinearFrom(query)) {
    if (operand.codes.isContiguousAlong(channel))
      found = operand;
    std::optional<Operand> narrow =
        widens ? lookThroughWidening(operand) : std::nullopt;
    if (narrow)
      operand = *narrow;
    else if (std::optional<Access> source = operand.codes.lookThrough())
      operand.codes = *source;
    else
      break;
  }
  return found;
}

/// Only the first product's weights can lack such a form.
static Operand stageOperand(TensorBuilder &b, Operand operand, bool widens) {
  if (std::optional<Operand> source = findSource(operand, widens))
    return *source;
  AffineMap map = operand.codes.map;
  auto order = llvm::to_vector(llvm::seq<int64_t>(map.getNumResults()));
  std::swap(order.back(), order.end()[-2]);
  return {{b.transpose(operand.codes.tensor, order),
           map.getSubMap(llvm::to_vector_of<unsigned>(order))},
          operand.params};
}

/// The input and the weights of `layer`, given the indices of its result and
/// that of its depth.
static std::array<Operand, 2> getOperands(MatmulOp layer, AffineMap result,
                                          AffineExpr depth) {
  unsigned batchRank = layer.getGeometry().batchRank;
  unsigned last = result.getNumResults() - 1;
  AffineMap input = result.dropResult(last).insertResult(depth, last);
  AffineMap weights = result.getSliceMap(0, batchRank)
                          .insertResult(depth, batchRank)
                          .insertResult(result.getResult(last), batchRank + 1);
  return {Operand{{layer.getInput(), input}, layer.getInputParamsAttr()},
          Operand{{layer.getWeights(), weights}, layer.getWeightParamsAttr()}};
}

static bool isSupported(MatmulOp layer, int64_t channels, bool takesBytes) {
  auto isBytes = [](EncodingAttr params) {
    return params.isPerTensor() && params.getBits() <= 8;
  };
  return !layer.getPacked() && layer.getScales().empty() && channels > 1 &&
         channels <= kMaxChannels &&
         (!layer.getInputParams() ||
          (takesBytes && isBytes(layer.getInputParamsAttr()) &&
           isBytes(layer.getWeightParamsAttr()) &&
           LayerOpInterface(layer).getAccumulatorType().isInteger(32)));
}

//===----------------------------------------------------------------------===//
// The op
//===----------------------------------------------------------------------===//

/// Fills the regions, and adds the tensors that the scores read as extras.
static void buildRegions(OpBuilder &builder, AttentionOp op,
                         SmallVector<AffineMap> maps, ScoreFormula &formula,
                         const Softmax &softmax, Value weight) {
  OpBuilder::InsertionGuard guard(builder);
  Location loc = op.getLoc();
  Block *score = builder.createBlock(&op.getScore());
  IRMapping mapping;
  for (Value value :
       {formula.products[0].sum, Value(formula.block.getArgument(0)),
        Value(formula.block.getArgument(1))})
    mapping.map(value, score->addArgument(value.getType(), loc));
  auto addExtra = [&](Value argument) -> Value {
    const Access &access =
        llvm::find_if(formula.elements, [&](const auto &element) {
          return element.argument == argument;
        })->access;
    op.getExtrasMutable().append(access.tensor);
    maps.push_back(access.map);
    return score->addArgument(argument.getType(), loc);
  };
  YieldOp::create(
      builder, loc,
      copySlice(builder, formula, softmax.score, mapping, addExtra));
  op.setMapsAttr(builder.getAffineMapArrayAttr(maps));
  if (weight == softmax.probability)
    return;
  Block *block = builder.createBlock(&op.getWeight());
  mapping.clear();
  mapping.map(softmax.probability,
              block->addArgument(builder.getF32Type(), loc));
  YieldOp::create(builder, loc,
                  copySlice(builder, formula, weight, mapping, nullptr));
}

/// Applies the bias and the epilogue of `layer` to its `sums`.
static Value applyEpilogue(TensorBuilder &b, LayerOpInterface layer,
                           Value sums) {
  if (layer.getBias())
    sums =
        b.addTo(sums, {layer.getBias(), b.getIdentity(sums).getMinorSubMap(1)});
  SmallVector<MappedValue> extras;
  for (auto [extra, map] :
       llvm::zip_equal(layer.getExtras(), layer.getExtraIndexingMaps()))
    extras.push_back({extra, map});
  return b.map(sums, extras, getElementTypeOrSelf(layer.getOutput()),
               [&](ValueRange args) {
                 return b.inlineBody(layer.getEpilogue().front(), args);
               });
}

/// Whether `result`, after some moves and scalar ops, is only ever rounded to
/// bytes with scales of its own. That loses far more than 16-bit products do. A
/// fixed grid may come from a source that expects its very codes.
static bool endsInBytes(Value result) {
  SetVector<Value> reached;
  reached.insert(result);
  for (size_t next = 0; next < reached.size(); ++next) {
    for (Operation *user : reached[next].getUsers()) {
      auto generic = dyn_cast<linalg::GenericOp>(user);
      auto encode = dyn_cast<EncodeOp>(user);
      if (generic ? isElementwise(generic)
                  : isa<RotateOp, linalg::TransposeOp, tensor::CastOp,
                        tensor::CollapseShapeOp, tensor::ExpandShapeOp>(user))
        reached.insert(user->getResult(0));
      else if (encode ? encode.getParams().getBits() > 8
                      : !isa<tensor::DimOp>(user))
        return false;
    }
  }
  return true;
}

template <bool TakesBytes>
static LogicalResult formAttention(MatmulOp second, PatternRewriter &rewriter) {
  RankedTensorType type = second.getType();
  if (type.getRank() < 2 ||
      !isSupported(second, type.getShape().back(), TakesBytes) ||
      !hasOnlyWholeTensorCasts(second))
    return rewriter.notifyMatchFailure(second, "no product of attention");
  unsigned query = type.getRank() - 2, key = query + 1;
  AffineMap loops = rewriter.getMultiDimIdentityMap(key + 2);
  auto [weights, values] =
      getOperands(second, loops.dropResult(key), loops.getResult(key));

  ScoreFormula formula(second.getLoc(), query, type.getDimSize(query) == 1);
  Value weight = formula.build(weights.codes);
  auto cast = weight.getDefiningOp<QuantizeOp>();
  std::optional<Softmax> softmax;
  for (Value value = weight; value && !softmax; value = getUnweighted(value))
    softmax = matchSoftmax(formula, value);
  if (!softmax || formula.products.empty() || values.codes.dependsOn(query) ||
      (cast ? cast.getParams() : EncodingAttr()) != weights.params ||
      !formula.hasAllUses(formula.products[0], second))
    return rewriter.notifyMatchFailure(second,
                                       "the input is no softmax of a product");

  MatmulOp first = formula.products[0].layer;
  int64_t depth = first.getInput().getType().getShape().back();
  auto [queries, keys] =
      getOperands(first, formula.products[0].map, loops.getResults().back());
  if (queries.codes.dependsOn(key))
    std::swap(queries, keys);
  if (!isSupported(first, depth, TakesBytes) || queries.codes.dependsOn(key) ||
      keys.codes.dependsOn(query))
    return rewriter.notifyMatchFailure(
        second, "the scores are no product of attention");

  TensorBuilder b(rewriter, second.getLoc());
  SmallVector<Value> sizes = getValueOrCreateConstantIndexOp(
      rewriter, second.getLoc(), b.getSizes(second.getInput()));
  queries = stageOperand(b, queries, /*widens=*/false);
  keys = stageOperand(b, keys, /*widens=*/true);
  values = stageOperand(b, values, /*widens=*/true);
  SmallVector<AffineMap> maps = {queries.codes.map, keys.codes.map,
                                 values.codes.map};
  auto addScales = [&](const Operand &operand) {
    if (operand.scales)
      maps.push_back(operand.scales->map);
    return operand.scales ? operand.scales->tensor : Value();
  };
  Value keyScales = addScales(keys), valueScales = addScales(values);
  auto op = b.create<AttentionOp>(
      type.clone(LayerOpInterface(second).getAccumulatorType()),
      queries.codes.tensor, keys.codes.tensor, values.codes.tensor, keyScales,
      valueScales, ValueRange(), sizes, first.getName(), ArrayAttr(), depth,
      queries.params, keys.params, weights.params, values.params,
      softmax->isSafe,
      /*narrow=*/!queries.params && weight == softmax->probability &&
          second->hasAttr(QuantOptDialect::kNarrowAttr) && endsInBytes(second));
  buildRegions(rewriter, op, maps, formula, *softmax, weight);
  b.replace(rewriter, second, applyEpilogue(b, second, op));
  return success();
}

namespace {

struct FormAttentionPass
    : quantopt::impl::FormAttentionPassBase<FormAttentionPass> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<Target> resolved = Target::get(target, &getContext());
    if (failed(resolved))
      return signalPassFailure();
    PopulateFn forCPU = [](RewritePatternSet &patterns) {
      patterns.add(formAttention</*TakesBytes=*/true>);
    };
    // On a GPU, products of bytes stay layers, which have exact kernels.
    PopulateFn forGPU = [](RewritePatternSet &patterns) {
      patterns.add(formAttention</*TakesBytes=*/false>);
    };
    if (!resolved->isReference() && containsOp<math::ExpOp>(getOperation()) &&
        failed(
            applyPatterns(getOperation(), resolved->isGPU() ? forGPU : forCPU)))
      signalPassFailure();
  }
};

} // namespace
