//===- MarkTensors.cpp - Marks every tensor, by TFLite's rules ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// An *operator* is the ops that a front end gave one name, or else a single op.
// A contraction's bias and clamp, and the steps of a softmax or of a
// normalization, belong to it too.

#include "Profile/DeploymentProfile.h"
#include "QuantOpt/Analysis/Elementwise.h"
#include "QuantOpt/Analysis/FixedRanges.h"
#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Analysis/Normalization.h"
#include "QuantOpt/Quantize/Passes.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/EquivalenceClasses.h"
#include "llvm/ADT/StringSet.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_MARKTENSORSPASS
#include "QuantOpt/Quantize/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

static bool isFloatTensor(Value value) {
  return isa<RankedTensorType>(value.getType()) &&
         getElementTypeOrSelf(value).isF32();
}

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
         isa_and_present<tensor::TensorDialect>(op->getDialect());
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
  TensorMarker(func::FuncOp function, ProfileAttr profile)
      : function(function), profile(profile) {}
  void run();

private:
  void findInterior();
  /// Finds the operator that gives `result`, and joins the tensors around it
  /// that must share a scale.
  void joinInputs(Value result);
  std::string chooseName(Value tensor);

  func::FuncOp function;
  ProfileAttr profile;
  DenseSet<Value> interior;
  /// The tensors that an integer operator reads or writes.
  DenseSet<Value> coded;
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
      if (std::optional<FixedRange> range = matchFixedRange(result, interior);
          range && profile.has(Features::fixed_ranges))
        fixed[result] = *range;
      findNormalizationSteps(result, interior);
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
  bool selects = true, averages = false, concatenates = false, adds = true;
  std::optional<Contraction> layer;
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
      concatenates |= isa<tensor::ConcatOp, tensor::InsertSliceOp>(op);
      auto generic = dyn_cast<linalg::GenericOp>(op);
      adds &=
          matchClamp(op) || movesData(op) || (generic && isAddition(generic));
      if (!layer)
        layer = matchContraction(op);
      values.insert_range(
          llvm::make_filter_range(getDependencies(op), isFloatTensor));
    }
  }
  // The constants of an average are its own coefficients.
  if (selects || !(averages || layer)) {
    marked.insert_range(constants);
    llvm::append_range(inputs, constants);
  }
  Operators kind = layer                     ? getOperatorKind(*layer)
                   : averages                ? Operators::pool
                   : selects && concatenates ? Operators::concat
                   : adds && !selects && inputs.size() > 1 ? Operators::add
                                                           : Operators::other;
  if (profile.runs(kind)) {
    coded.insert(result);
    coded.insert_range(inputs);
  }
  bool shares = kind == Operators::other ? selects : profile.sharesScales(kind);
  if (!isFloatTensor(result) || !shares)
    return;
  if (kind == Operators::add) {
    for (Value input : inputs)
      sameScale.unionSets(inputs.front(), input);
    return;
  }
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
  for (size_t number = names.size(); name.empty() || !names.insert(name).second;
       ++number)
    name = (stem.empty() ? "tensor" : stem) + "_" + std::to_string(number);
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

  if (!profile.runs(Operators::other))
    marked.remove_if([&](Value tensor) { return !coded.contains(tensor); });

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
    // A class takes a fixed range only if nothing else flows into it.
    std::optional<FixedRange> range;
    if (auto shared = classRanges.find(leader);
        shared != classRanges.end() &&
        llvm::all_of(sameScale.members(leader), [&](Value member) {
          return fixed.contains(member) ? fixed[member] == shared->second
                                        : derived.contains(member);
        }))
      range = shared->second;
    bool standsApart = !range && fixed.contains(tensor);
    if (standsApart)
      range = fixed[tensor];
    if (!standsApart && !classNames.contains(leader))
      classNames[leader] = chooseName(tensor);
    builder.setInsertionPointAfterValue(tensor);
    auto mark = CalibrateOp::create(builder, tensor.getLoc(), tensor,
                                    standsApart ? chooseName(tensor)
                                                : classNames[leader]);
    mark.setFixed(range);
    tensor.replaceAllUsesExcept(mark, mark);
  }
}

namespace {

struct MarkTensorsPass : quantopt::impl::MarkTensorsPassBase<MarkTensorsPass> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<func::FuncOp> entry = findEntryPoint(getOperation(), function);
    FailureOr<DeploymentProfile> profile = DeploymentProfile::get(
        ProfileAttr::of(getOperation()) ? "native" : "tflite", getOperation());
    if (failed(entry) || failed(profile))
      return signalPassFailure();
    if (!containsOp<CalibrateOp>(*entry))
      TensorMarker(*entry, *profile).run();
  }
};

} // namespace
