//===- AnnotateAll.cpp - Marks every tensor, by TFLite's rules ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// An *operator* is the ops that a front end gave one name, or else a single op.
// A contraction's bias and clamp, and the steps of a softmax, belong to it too.

#include "QuantOpt/Analysis/Contraction.h"
#include "QuantOpt/Analysis/Elementwise.h"
#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Transforms/Passes.h"
#include "QuantOpt/Transforms/Transforms.h"

#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/EquivalenceClasses.h"
#include "llvm/ADT/StringSet.h"

#include <cmath>

namespace mlir::quantopt {
#define GEN_PASS_DEF_ANNOTATEALLPASS
#include "QuantOpt/Transforms/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

static bool isFloatTensor(Value value) {
  return isa<RankedTensorType>(value.getType()) &&
         getElementTypeOrSelf(value).isF32();
}

//===----------------------------------------------------------------------===//
// Fixed ranges
//===----------------------------------------------------------------------===//

namespace {

enum class FixedRange : uint8_t { Probability, Unit, LogProbability };

/// Follows a scalar back through the generics that computed it.
class Expression {
public:
  /// The op that computes an element of `value`, a tensor or a scalar in a
  /// body.
  Operation *getRoot(Value value);
  template <typename OpTy>
  Value getOperand(Value value, unsigned index = 0) {
    Operation *op = value ? getRoot(value) : nullptr;
    return isa_and_present<OpTy>(op) ? op->getOperand(index) : Value();
  }
  bool isSum(Value value) {
    return getOperand<arith::AddFOp>(value) &&
           cast<linalg::LinalgOp>(getRoot(value)->getParentOp())
                   .getNumReductionLoops() > 0;
  }

  /// The tensors on the way.
  SetVector<Value> visited;
};

} // namespace

Operation *Expression::getRoot(Value value) {
  while (true) {
    Operation *op = value.getDefiningOp();
    if (!isa<TensorType>(value.getType()) && op)
      return isa<linalg::GenericOp>(op->getParentOp()) ? op : nullptr;
    if (!isa<TensorType>(value.getType())) {
      auto generic =
          dyn_cast<linalg::GenericOp>(value.getParentBlock()->getParentOp());
      OpOperand *input = generic ? getInputOf(generic, value) : nullptr;
      if (!input)
        return nullptr;
      value = input->get();
      continue;
    }
    visited.insert(value);
    if (isa_and_present<tensor::ExpandShapeOp, tensor::CollapseShapeOp>(op))
      value = op->getOperand(0);
    else if (auto generic = dyn_cast_if_present<linalg::GenericOp>(op))
      value = generic.getBody()->getTerminator()->getOperand(
          cast<OpResult>(value).getResultNumber());
    else
      return nullptr;
  }
}

/// Recognises the functions whose results TFLite gives a fixed range, and adds
/// the tensors inside them to `interior`.
static std::optional<FixedRange> matchFixedRange(Value tensor,
                                                 DenseSet<Value> &interior) {
  if (!tensor.getDefiningOp<linalg::GenericOp>())
    return std::nullopt;
  Expression x;
  auto isOne = [](Value value) {
    return value && matchPattern(value, m_OneFloat());
  };
  // Steps into `x - max(x)`, and any factor on it.
  auto skipShift = [&](Value value) {
    if (Value unscaled = x.getOperand<arith::MulFOp>(value))
      value = unscaled;
    if (Value largest = x.getOperand<arith::SubFOp>(value, 1))
      x.getRoot(largest);
  };
  std::optional<FixedRange> range;
  if (x.getOperand<math::TanhOp>(tensor)) {
    range = FixedRange::Unit;
  } else if (Value sum = x.getOperand<math::LogOp>(
                 x.getOperand<arith::SubFOp>(tensor, 1));
             x.isSum(sum)) {
    for (unsigned side : {0, 1})
      if (Value shifted = x.getOperand<math::ExpOp>(
              x.getOperand<arith::AddFOp>(sum, side))) {
        skipShift(shifted);
        range = FixedRange::LogProbability;
      }
  } else if (Value divisor = x.getOperand<arith::DivFOp>(tensor, 1)) {
    Value dividend = x.getOperand<arith::DivFOp>(tensor);
    Value terms[] = {x.getOperand<arith::AddFOp>(divisor, 0),
                     x.getOperand<arith::AddFOp>(divisor, 1)};
    Value floored = x.getOperand<arith::MaximumFOp>(divisor);
    if (isOne(dividend) && llvm::any_of(terms, isOne) &&
        llvm::any_of(terms, [&](Value term) {
          return !!x.getOperand<math::ExpOp>(term);
        })) {
      range = FixedRange::Probability;
    } else if (Value squares =
                   x.getOperand<math::SqrtOp>(floored ? floored : divisor);
               x.isSum(squares)) {
      for (unsigned side : {0, 1})
        if (Value term = x.getOperand<arith::AddFOp>(squares, side);
            x.getOperand<arith::MulFOp>(term))
          range = FixedRange::Unit;
    } else if (Value shifted = x.isSum(divisor)
                                   ? x.getOperand<math::ExpOp>(dividend)
                                   : Value()) {
      skipShift(shifted);
      range = FixedRange::Probability;
    }
  }
  if (range)
    interior.insert_range(llvm::drop_begin(x.visited));
  return range;
}

static Grid getFixedGrid(FixedRange range, CodeType type) {
  double count = std::ldexp(1, static_cast<int>(type.bits));
  int64_t middle = (type.min() + type.max() + 1) / 2;
  // 16-bit codes always have a zero point of 0.
  bool isWide = type.bits > 8;
  if (range == FixedRange::LogProbability)
    return {(isWide ? 32 : 16) / count, isWide ? middle : type.max(),
            type.min(), type.max()};
  if (range == FixedRange::Unit || isWide)
    return {2 / count, middle, type.min(), type.max()};
  return {1 / count, type.min(), type.min(), type.max()};
}

//===----------------------------------------------------------------------===//
// Operators
//===----------------------------------------------------------------------===//

/// Whether the values of the result are among those of the operands, or
/// padding.
static bool onlySelects(Operation *op) {
  if (auto generic = dyn_cast<linalg::GenericOp>(op))
    return !matchClamp(op) &&
           llvm::all_of(*generic.getBody(), [](Operation &nested) {
             return llvm::none_of(nested.getResultTypes(),
                                  llvm::IsaPred<FloatType>) ||
                    isa<arith::MaximumFOp, arith::MinimumFOp, arith::MaxNumFOp,
                        arith::MinNumFOp, arith::SelectOp, tensor::ExtractOp>(
                        nested);
           });
  return isa<linalg::TransposeOp>(op) ||
         isa<tensor::TensorDialect>(op->getDialect());
}

/// Pooling and resizing average neighbours, and keep their scale too.
static bool readsNeighbours(Operation *op) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  return generic && !matchContraction(op) &&
         (!generic.getBody()->getOps<tensor::ExtractOp>().empty() ||
          llvm::any_of(generic.getIndexingMapsArray(), [](AffineMap map) {
            return !map.isProjectedPermutation(/*allowZeroInResults=*/true);
          }));
}

namespace {

class TensorMarker {
public:
  TensorMarker(func::FuncOp function, CodeType type)
      : function(function), type(type) {}
  void run();

private:
  void findInterior();
  /// Joins `result` with the inputs of its operator, if that keeps their scale.
  void joinInputs(Value result);
  std::string chooseName(Value tensor);

  func::FuncOp function;
  CodeType type;
  DenseSet<Value> interior;
  DenseMap<Value, FixedRange> fixed;
  SetVector<Value> marked;
  /// The results of operators that keep the scale of their inputs.
  DenseSet<Value> derived;
  llvm::EquivalenceClasses<Value> sameScale;
  llvm::StringSet<> names;
};

} // namespace

void TensorMarker::findInterior() {
  for (Operation &op : function.front()) {
    std::optional<Contraction> contraction = matchContraction(&op);
    if (contraction) {
      interior.insert(
          contraction->weights.get().getDefiningOp<arith::ConstantOp>()
              ? contraction->weights.get()
              : Value());
      if (std::optional<BiasAdd> add = matchBiasAdd(*contraction))
        interior.insert_range(add->op.getInputs());
    }
    if (std::optional<Clamp> clamp = matchClamp(&op);
        clamp && clamp->input.hasOneUse() &&
        clamp->input.getDefiningOp<linalg::LinalgOp>() &&
        !onlySelects(clamp->input.getDefiningOp()) &&
        !isa<linalg::FillOp>(clamp->input.getDefiningOp()))
      interior.insert(clamp->input);
    StringRef name = getLayerName(&op);
    for (Value result :
         llvm::make_filter_range(op.getResults(), isFloatTensor)) {
      if (std::optional<FixedRange> range = matchFixedRange(result, interior))
        fixed[result] = *range;
      bool staysInside =
          !name.empty() &&
          llvm::all_of(result.getUsers(), [&](Operation *user) {
            Operation *top = function.front().findAncestorOpInBlock(*user);
            return !isa<func::ReturnOp>(top) && getLayerName(top) == name;
          });
      if ((staysInside && !isa<arith::ConstantOp>(op)) ||
          isa<tensor::EmptyOp, linalg::FillOp, DequantizeOp, FakeQuantOp>(op) ||
          result.use_empty() ||
          llvm::all_of(result.getUsers(),
                       llvm::IsaPred<QuantizeOp, FakeQuantOp>))
        interior.insert(result);
    }
  }
}

void TensorMarker::joinInputs(Value result) {
  SetVector<Value> values;
  values.insert(result);
  SmallVector<Value> inputs, constants;
  bool selects = true, averages = false, contracts = false;
  for (size_t i = 0; i < values.size(); ++i) {
    Operation *op = values[i].getDefiningOp();
    if (i > 0 && marked.contains(values[i])) {
      inputs.push_back(values[i]);
    } else if (isa_and_present<arith::ConstantOp>(op)) {
      if (!interior.contains(values[i]) && !getUniform(values[i]))
        constants.push_back(values[i]);
    } else if (op &&
               !isa<tensor::EmptyOp, linalg::FillOp, DequantizeOp, FakeQuantOp>(
                   op)) {
      selects &= onlySelects(op) ||
                 (matchClamp(op) && interior.contains(op->getOperand(0)));
      averages |= readsNeighbours(op);
      contracts |= matchContraction(op).has_value();
      values.insert_range(
          llvm::make_filter_range(getDependencies(op), isFloatTensor));
    }
  }
  // The constants of an average are its own coefficients.
  if (selects || !(averages || contracts)) {
    marked.insert_range(constants);
    llvm::append_range(inputs, constants);
  }
  if (!isFloatTensor(result) || contracts || !(selects || averages))
    return;
  derived.insert(result);
  for (Value input : inputs)
    sameScale.unionSets(result, input);
}

std::string TensorMarker::chooseName(Value tensor) {
  auto argument = dyn_cast<BlockArgument>(tensor);
  std::string stem = argument
                         ? getArgumentName(function, argument.getArgNumber())
                         : getLayerName(tensor.getDefiningOp()).str();
  std::string name = stem;
  while (name.empty() || !names.insert(name).second)
    name =
        (stem.empty() ? "tensor" : stem) + "_" + std::to_string(names.size());
  return name + ".output";
}

void TensorMarker::run() {
  findInterior();
  marked.insert_range(
      llvm::make_filter_range(function.getArguments(), isFloatTensor));
  for (Operation &op : function.front()) {
    for (Value result : op.getResults()) {
      if (isa<arith::ConstantOp>(op) || interior.contains(result) ||
          !isa<TensorType>(result.getType()))
        continue;
      joinInputs(result);
      if (isFloatTensor(result))
        marked.insert(result);
    }
  }

  // Marks of one name share a histogram, and so a grid.
  DenseMap<Value, FixedRange> classRanges;
  for (Value tensor : marked)
    if (auto range = fixed.find(tensor); range != fixed.end())
      classRanges.try_emplace(sameScale.getOrInsertLeaderValue(tensor),
                              range->second);
  DenseMap<Value, std::string> classNames;
  OpBuilder builder(function);
  for (Value tensor : marked) {
    Value leader = sameScale.getOrInsertLeaderValue(tensor);
    std::string &name = classNames[leader];
    if (name.empty())
      name = chooseName(tensor);
    builder.setInsertionPointAfterValue(tensor);
    Operation *mark = nullptr;
    // A class takes a fixed range only if nothing else flows into it.
    if (auto range = classRanges.find(leader);
        range != classRanges.end() &&
        (fixed.contains(tensor) ||
         llvm::all_of(sameScale.members(leader), [&](Value member) {
           return fixed.contains(member) ? fixed[member] == range->second
                                         : derived.contains(member);
         })))
      mark = FakeQuantOp::create(
          builder, tensor.getLoc(), tensor,
          ParamsAttr::get(
              builder.getContext(), type,
              getFixedGrid(fixed.lookup_or(tensor, range->second), type)),
          Rounding::HalfEven, builder.getStringAttr(name));
    else
      mark = CalibrateOp::create(builder, tensor.getLoc(), tensor, name,
                                 nullptr, nullptr);
    tensor.replaceAllUsesExcept(mark->getResult(0), mark);
  }
}

namespace {

struct AnnotateAllPass : quantopt::impl::AnnotateAllPassBase<AnnotateAllPass> {
  using Base::Base;

  void runOnOperation() override {
    if (!llvm::is_contained({"u8", "i8", "i16"}, StringRef(activations))) {
      emitError(UnknownLoc::get(&getContext()),
                "scheme 'tflite' takes activations of u8, i8 or i16, but got '")
          << activations << "'";
      return signalPassFailure();
    }
    FailureOr<func::FuncOp> entry = findEntryPoint(getOperation(), function);
    if (failed(entry) || failed(normalize(getOperation())))
      return signalPassFailure();
    TensorMarker(*entry, CodeType::parse(activations).value_or(CodeType()))
        .run();
  }
};

} // namespace
