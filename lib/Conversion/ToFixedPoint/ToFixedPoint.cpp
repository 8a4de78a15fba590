//===- ToFixedPoint.cpp - Computes float tensors with scaled integers -----===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "FixedPointBody.h"

#include "QuantOpt/Analysis/Elementwise.h"
#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Conversion/Passes.h"
#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Transforms/Patterns.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tosa/IR/TosaOps.h"
#include "mlir/IR/TypeUtilities.h"

#include <cmath>

namespace mlir::quantopt {
#define GEN_PASS_DEF_TOFIXEDPOINTPASS
#include "QuantOpt/Conversion/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

/// The indices that `op` reads `operand` at, on the axes that are not of
/// size 1.
static SmallVector<AffineExpr> getIndices(linalg::GenericOp op,
                                          OpOperand &operand) {
  SmallVector<AffineExpr> indices;
  for (auto [index, size] :
       llvm::zip_equal(op.getMatchingIndexingMap(&operand).getResults(),
                       op.getShape(&operand)))
    if (size != 1)
      indices.push_back(index);
  return indices;
}

/// The map with which `op` reads the tensor that `reduced` is a reduction of;
/// null unless there is just one.
static AffineMap findSourceMap(linalg::GenericOp op,
                               ArrayRef<std::optional<Scaled>> twins,
                               const Scaled &reduced) {
  SetVector<AffineMap> maps;
  for (auto [twin, map] : llvm::zip_equal(twins, op.getIndexingMapsArray()))
    if (twin && (twin->integers == reduced.maximumOf ||
                 twin->integers == reduced.sumOf))
      maps.insert(map);
  return maps.size() == 1 ? maps[0] : AffineMap();
}

/// A maximum or a sum bounds only the elements that went into it.
static void checkReductions(linalg::GenericOp op,
                            MutableArrayRef<std::optional<Scaled>> twins) {
  for (auto [twin, operand] : llvm::zip_equal(twins, op->getOpOperands())) {
    AffineMap source = twin ? findSourceMap(op, twins, *twin) : AffineMap();
    if (twin && (!source || source.getSubMap(twin->keptAxes).getResults() !=
                                ArrayRef(getIndices(op, operand))))
      twin->forgetReduction();
  }
}

/// Records which elements went into each of `result`.
static void recordReduction(linalg::GenericOp op,
                            ArrayRef<std::optional<Scaled>> twins,
                            OpOperand &init, Scaled &result) {
  AffineMap source = findSourceMap(op, twins, result);
  if (!source || !source.isPermutation() ||
      !op.payloadUsesValueFromOperand(&init) ||
      !op.getMatchingIndexingMap(&init).isProjectedPermutation(
          /*allowZeroInResults=*/true))
    return result.forgetReduction();
  result.keptAxes.clear();
  for (AffineExpr index : getIndices(op, init)) {
    std::optional<unsigned> axis = source.getResultPosition(index);
    if (!axis)
      return result.forgetReduction();
    result.keptAxes.push_back(*axis);
  }
}

static bool changesOnlyUnitAxes(Operation *op) {
  auto squeeze = [](Value tensor) {
    return llvm::filter_to_vector(cast<ShapedType>(tensor.getType()).getShape(),
                                  [](int64_t size) { return size != 1; });
  };
  return isa<tensor::CollapseShapeOp, tensor::ExpandShapeOp>(op) &&
         squeeze(op->getOperand(0)) == squeeze(op->getResult(0));
}

namespace {

/// Gives each float tensor of a function a twin of scaled integers.
class FixedPointConverter {
public:
  explicit FixedPointConverter(MLIRContext *context) : rewriter(context) {}
  /// Leaves an op that it cannot convert.
  void convert(Operation *op);

private:
  std::optional<Scaled> lookUp(Value tensor);
  /// Maps a tensor's integers through `fn`, which yields the `type`.
  Value map(const Scaled &tensor, Type type,
            function_ref<Value(FixedPointBody &, const Scaled &)> fn);
  void convertDequantize(DequantizeOp op);
  void convertQuantize(QuantizeOp op);
  void convertMovement(Operation *op);
  void convertGeneric(linalg::GenericOp op);

  IRRewriter rewriter;
  DenseMap<Value, Scaled> tensors;
};

} // namespace

std::optional<Scaled> FixedPointConverter::lookUp(Value tensor) {
  if (auto found = tensors.find(tensor); found != tensors.end())
    return found->second;
  std::optional<ConstantData> data = ConstantData::get(tensor);
  float largest = 0;
  for (int64_t i = 0; data && i < data->size(); ++i)
    largest = std::isfinite(data->getFloat(i))
                  ? std::max(largest, std::abs(data->getFloat(i)))
                  : HUGE_VALF;
  if (!data || std::isinf(largest))
    return std::nullopt;
  // Zeros must not seem large beside what they are added to.
  Scaled scaled{{},
                std::max<double>(largest, 1 / Scaled::kHuge) / Scaled::kLimit,
                -Scaled::kLimit,
                Scaled::kLimit};
  Type i32 = rewriter.getI32Type();
  OpBuilder builder(tensor.getDefiningOp());
  scaled.integers = arith::ConstantOp::create(
      builder, tensor.getLoc(),
      makeConstant(
          data->getType().clone(i32), [&](MutableArrayRef<char> bytes) {
            for (int64_t i = 0; i < data->size(); ++i)
              setInteger(bytes, i32, i, scaled.encode(data->getFloat(i)));
          }));
  return tensors[tensor] = scaled;
}

Value FixedPointConverter::map(
    const Scaled &tensor, Type type,
    function_ref<Value(FixedPointBody &, const Scaled &)> fn) {
  Location loc = tensor.integers.getLoc();
  return TensorBuilder(rewriter, loc)
      .map(tensor.integers, {}, type, [&](ValueRange args) {
        FixedPointBody body(rewriter, loc, /*numTerms=*/0, nullptr);
        body.bindInput(args[0], args[0], tensor);
        return fn(body, body.lookUp(args[0]).value_or(Scaled()));
      });
}

void FixedPointConverter::convertDequantize(DequantizeOp op) {
  EncodingAttr params = op.getParams();
  CodeType type = params.getCodeType();
  Grid grid = params.getGrid();
  // Wide sums would lose too much on the way to 30 bits.
  if (params.isPerTensor() && type.max() <= INT32_MAX)
    tensors[op] = {op.getInput(),
                   grid.scale,
                   type.min() - grid.zeroPoint,
                   type.max() - grid.zeroPoint,
                   grid.zeroPoint,
                   type.isSigned};
}

void FixedPointConverter::convertQuantize(QuantizeOp op) {
  std::optional<Scaled> input = lookUp(op.getInput());
  EncodingAttr to = op.getParams();
  if (!input || !to.isPerTensor())
    return;
  Value codes = map(
      *input, to.getStorageType(), [&](FixedPointBody &, const Scaled &value) {
        return IntegerBuilder(rewriter, op.getLoc())
            .requantize(value.integers, value.getBound(),
                        FixedPoint::get(value.scale / to.getGrid().scale),
                        Rounds::Once, to);
      });
  rewriter.replaceAllUsesWith(
      op, TensorBuilder(rewriter, op.getLoc()).castTo(codes, op.getType()));
}

/// Moves the integers as they are, if all operands have the same grid and that
/// holds any padding. Otherwise it widens them first.
void FixedPointConverter::convertMovement(Operation *op) {
  auto pad = dyn_cast<tensor::PadOp>(op);
  Value padding = pad ? pad.getConstantPaddingValue() : Value();
  auto fill = dyn_cast_if_present<FloatAttr>(padding ? getUniform(padding)
                                                     : TypedAttr());
  if (pad && (!fill || fill.getValue().isNaN()))
    return;
  double real = fill ? fill.getValueAsDouble() : 0;
  SmallVector<std::pair<Value, Scaled>> inputs;
  double bound = std::isinf(real) ? 0 : std::abs(real);
  for (Value operand : op->getOperands()) {
    if (!holdsFloats(operand.getType()))
      continue;
    std::optional<Scaled> input = lookUp(operand);
    if (!input)
      return;
    inputs.emplace_back(operand, *input);
    bound = std::max(bound, input->getRealBound());
  }
  Scaled result = inputs[0].second;
  bool widens =
      (real != 0 && !std::isinf(real)) ||
      llvm::any_of(inputs, [&](const auto &input) {
        const Scaled &other = input.second;
        return std::tie(other.scale, other.zeroPoint, other.low, other.high) !=
                   std::tie(result.scale, result.zeroPoint, result.low,
                            result.high) ||
               getElementTypeOrSelf(other.integers) !=
                   getElementTypeOrSelf(result.integers);
      });
  if (widens)
    result = {{}, bound * 2 / Scaled::kLimit, -Scaled::kLimit, Scaled::kLimit};

  TensorBuilder b(rewriter, op->getLoc());
  Type type =
      widens ? rewriter.getI32Type() : getElementTypeOrSelf(result.integers);
  IRMapping mapping;
  for (auto &[operand, input] : inputs)
    mapping.map(
        operand,
        !widens
            ? input.integers
            : map(input, type, [&](FixedPointBody &body, const Scaled &value) {
                return body.rescale(value, result.scale).integers;
              }));
  int64_t code =
      std::clamp(result.encode(real), std::min<int64_t>(result.low, 0),
                 std::max<int64_t>(result.high, 0));
  Value integer = b.constant(type, code + result.zeroPoint);
  Operation *clone = rewriter.clone(*op, mapping);
  if (pad)
    clone->getRegion(0).front().getTerminator()->setOperand(0, integer);
  clone->getResult(0).setType(
      cast<ShapedType>(op->getResult(0).getType()).clone(type));
  result.integers = clone->getResult(0);
  if (!changesOnlyUnitAxes(op))
    result.forgetReduction();
  tensors[op->getResult(0)] = result;
}

void FixedPointConverter::convertGeneric(linalg::GenericOp op) {
  TensorBuilder b(rewriter, op.getLoc());
  Type i32 = rewriter.getI32Type();
  // Floats that are not read, such as a pool's window, give only their shape.
  SmallVector<Value> operands;
  SmallVector<std::optional<Scaled>> twins;
  for (OpOperand &operand : op->getOpOperands()) {
    Value value = operand.get();
    std::optional<Scaled> &twin = twins.emplace_back();
    bool isRead = op.payloadUsesValueFromOperand(&operand);
    if (!holdsFloats(value.getType())) {
      operands.push_back(value);
      continue;
    }
    bool isInit = op.isDpsInit(&operand);
    if (isRead && !isInit)
      twin = lookUp(value);
    if (!isa<TensorType>(value.getType()) ||
        (isRead && !twin && !(isInit && getUniform(value))))
      return;
    operands.push_back(twin ? twin->integers : b.empty(b.getSizes(value), i32));
  }
  // A function of one tensor leaves each element in its place.
  bool keepsPlaces =
      isElementwise(op) && op.getNumDpsInputs() == 1 &&
      getMapFromResult(op, op.getDpsInputOperand(0)).isIdentity();
  if (!keepsPlaces)
    checkReductions(op, twins);
  int64_t numTerms = 1;
  for (auto [size, kind] :
       llvm::zip_equal(op.getStaticLoopRanges(), op.getIteratorTypesArray()))
    if (kind == utils::IteratorType::reduction)
      numTerms *= std::max<int64_t>(size, 0);

  ValueRange inits = ValueRange(operands).take_back(op.getNumDpsInits());
  auto clone = b.create<linalg::GenericOp>(
      inits.getTypes(), ValueRange(operands).drop_back(inits.size()), inits,
      op.getIndexingMapsArray(), op.getIteratorTypesArray());
  Block *block = rewriter.createBlock(&clone.getRegion());
  auto getTensor = [&](Value tensor) { return lookUp(tensor); };
  FixedPointBody body(rewriter, op.getLoc(), numTerms, getTensor);
  for (auto [element, operand, twin] :
       llvm::zip_equal(op.getBody()->getArguments(), operands, twins)) {
    Value integer =
        block->addArgument(getElementTypeOrSelf(operand), op.getLoc());
    if (twin)
      body.bindInput(element, integer, *twin);
    else if (holdsFloats(element.getType()))
      body.bindAccumulator(element, integer);
    else
      body.others.map(element, integer);
  }
  if (llvm::any_of(op.getBody()->without_terminator(), [&](Operation &nested) {
        return failed(body.convert(&nested));
      }))
    return rewriter.eraseOp(clone);

  SmallVector<Value> yielded;
  SmallVector<std::optional<Scaled>> results;
  for (auto [value, element, init] :
       llvm::zip_equal(op.getBody()->getTerminator()->getOperands(),
                       op.getRegionOutputArgs(), clone.getDpsInitsMutable())) {
    std::optional<Scaled> &result = results.emplace_back();
    if (!holdsFloats(value.getType())) {
      yielded.push_back(body.others.lookupOrDefault(value));
      continue;
    }
    result = body.lookUp(value);
    if (!result)
      return rewriter.eraseOp(clone);
    yielded.push_back(result->integers);
    if (!keepsPlaces)
      recordReduction(op, twins, op->getOpOperand(init.getOperandNumber()),
                      *result);
    if (element.use_empty())
      continue;
    // A reduction keeps its scale, and starts from zero or an infinity.
    double start =
        cast<FloatAttr>(getUniform(op->getOperand(init.getOperandNumber())))
            .getValueAsDouble();
    if (body.lookUp(element).value_or(Scaled{{}, 0}).scale != result->scale ||
        !(start == 0 || std::abs(start) > Scaled::kHuge))
      return rewriter.eraseOp(clone);
    OpBuilder::InsertionGuard guard(rewriter);
    rewriter.setInsertionPoint(clone);
    int32_t integer = start == 0 ? 0 : start < 0 ? INT32_MIN : INT32_MAX;
    init.set(b.fill(b.getSizes(init.get()), b.constant(i32, integer)));
  }
  b.create<linalg::YieldOp>(yielded);
  for (auto [old, integers, result] :
       llvm::zip_equal(op.getResults(), clone.getResults(), results)) {
    if (!result) {
      rewriter.replaceAllUsesWith(old, integers);
      continue;
    }
    result->integers = integers;
    tensors[old] = *result;
  }
}

void FixedPointConverter::convert(Operation *op) {
  rewriter.setInsertionPoint(op);
  if (auto transpose = dyn_cast<linalg::TransposeOp>(op)) {
    if (std::optional<Scaled> input =
            holdsFloats(transpose.getInput().getType())
                ? lookUp(transpose.getInput())
                : std::nullopt) {
      input->integers =
          TensorBuilder(rewriter, op->getLoc())
              .transpose(input->integers, transpose.getPermutation());
      input->forgetReduction();
      tensors[op->getResult(0)] = *input;
    }
  } else if (auto dequantize = dyn_cast<DequantizeOp>(op)) {
    convertDequantize(dequantize);
  } else if (auto quantize = dyn_cast<QuantizeOp>(op)) {
    convertQuantize(quantize);
  } else if (auto generic = dyn_cast<linalg::GenericOp>(op)) {
    // What has come from a table is evaluated instead.
    if (llvm::any_of(getDependencies(op),
                     [&](Value value) { return tensors.contains(value); }))
      convertGeneric(generic);
  } else if ((movesData(op) || isa<tensor::ConcatOp, tensor::PadOp>(op)) &&
             holdsFloats(op->getResult(0).getType())) {
    convertMovement(op);
  }
}

static LogicalResult convertToFixedPoint(ModuleOp module) {
  module.walk([](RequantizeOp op) { op.setRounding(Rounding::FixedPoint); });
  FixedPointConverter converter(module.getContext());
  for (auto function : module.getOps<func::FuncOp>())
    for (Block &block : function.getBody())
      for (Operation &op : llvm::make_early_inc_range(block))
        if (llvm::any_of(op.getResultTypes(), llvm::IsaPred<TensorType>))
          converter.convert(&op);
  return applyPatterns(module, {});
}

namespace {

struct ToFixedPointPass
    : quantopt::impl::ToFixedPointPassBase<ToFixedPointPass> {
  void runOnOperation() override {
    if (failed(convertToFixedPoint(getOperation())))
      signalPassFailure();
  }
};

} // namespace
