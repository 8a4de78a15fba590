//===- MarkLayers.cpp - Marking the tensors to quantize -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Profile/DeploymentProfile.h"
#include "QuantOpt/Analysis/Elementwise.h"
#include "QuantOpt/Analysis/Marks.h"
#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Analysis/State.h"
#include "QuantOpt/Quantize/Passes.h"

#include "mlir/IR/Matchers.h"
#include "llvm/ADT/StringSet.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_MARKLAYERSPASS
#include "QuantOpt/Quantize/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

static bool padsWithZeros(Operation *op) {
  auto pad = dyn_cast_if_present<tensor::PadOp>(op);
  return pad && pad.getConstantPaddingValue() &&
         isUniformlyZero(pad.getConstantPaddingValue());
}

/// The op that gives the elements of `value`, if any.
static Operation *findSource(Value value) {
  Operation *op = value.getDefiningOp();
  while (movesData(op) || padsWithZeros(op))
    op = op->getOperand(0).getDefiningOp();
  return op;
}

static bool isQuantized(Value value) {
  return isa_and_present<CalibrateOp, FakeQuantOp, DequantizeOp, DecodeOp>(
      findSource(value));
}

/// A layer is planned only if its operands have marks of their own.
static void repeatMark(const Contraction::Operand &operand) {
  auto mark = dyn_cast_if_present<CalibrateOp>(findSource(operand.get()));
  if (!mark || mark.getChannelAxes() || findMarkedUse(operand))
    return;
  OpBuilder builder(operand.use->getOwner());
  auto repeated = CalibrateOp::create(builder, mark.getLoc(), operand.get(),
                                      mark.getName());
  repeated.setFixed(mark.getFixed());
  operand.use->set(repeated);
}

namespace {

class Annotator {
public:
  Annotator(MLIRContext *context, ArrayRef<std::string> wanted, bool marksSkips)
      : builder(context), wanted(llvm::from_range, wanted),
        marksSkips(marksSkips) {}

  bool hasLayer(StringRef name) const { return names.contains(name); }
  void annotate(const Contraction &contraction);

private:
  std::string chooseName(const Contraction &contraction);
  CalibrateOp markActivation(OpOperand *use, const Twine &name);

  OpBuilder builder;
  llvm::StringSet<> wanted, names;
  bool marksSkips;
  /// For each stem of a name, the next number to try.
  llvm::StringMap<unsigned> suffixes;
  DenseMap<Value, CalibrateOp> marks;
};

} // namespace

std::string Annotator::chooseName(const Contraction &contraction) {
  std::string name = getLayerName(contraction.op).str();
  std::string stem = name;
  if (stem.empty())
    stem = contraction.isConv() ? "conv" : "matmul";
  while (name.empty() || !names.insert(name).second)
    name = stem + "_" + std::to_string(suffixes[stem]++);
  return name;
}

CalibrateOp Annotator::markActivation(OpOperand *use, const Twine &name) {
  // Ahead of padding and grouping, layers that share a tensor share its mark.
  for (Operation *producer = use->get().getDefiningOp();
       (isa_and_present<tensor::ExpandShapeOp>(producer) ||
        padsWithZeros(producer)) &&
       producer->hasOneUse();
       producer = use->get().getDefiningOp())
    use = &producer->getOpOperand(0);

  Value tensor = use->get();
  CalibrateOp &mark = marks[tensor];
  if (!mark) {
    builder.setInsertionPointAfterValue(tensor);
    mark = CalibrateOp::create(builder, use->getOwner()->getLoc(), tensor,
                               name.str());
  }
  use->set(mark);
  return mark;
}

void Annotator::annotate(const Contraction &contraction) {
  std::string name = chooseName(contraction);
  contraction.op->setAttr(QuantOptDialect::kNameAttr,
                          builder.getStringAttr(name));

  ProfileAttr profile =
      ProfileAttr::of(contraction.op->getParentOfType<ModuleOp>());
  if ((!wanted.empty() && !wanted.contains(name)) ||
      (profile && !profile.runs(getOperatorKind(contraction))))
    return;
  // Each call would quantize the whole of a cache again.
  if (readsState(contraction.weights.get()))
    return;
  repeatMark(contraction.input);
  repeatMark(contraction.weights);
  if (!isQuantized(contraction.input.get())) {
    CalibrateOp mark = markActivation(contraction.input.use, name + ".input");
    // Otherwise each residual block would also write and read a float copy.
    Value tensor = mark.getInput();
    if (marksSkips && contraction.isConv() && !isa<BlockArgument>(tensor))
      tensor.replaceUsesWithIf(mark, [](OpOperand &use) {
        auto user = dyn_cast<linalg::GenericOp>(use.getOwner());
        return user && isAddition(user);
      });
  }

  Value weights = contraction.weights.get();
  if (isQuantized(weights))
    return;
  if (!matchPattern(weights, m_Constant())) {
    markActivation(contraction.weights.use, name + ".weights");
    return;
  }
  builder.setInsertionPoint(contraction.op);
  contraction.weights.use->set(CalibrateOp::create(
      builder, contraction.op->getLoc(), weights, name + ".weights",
      builder.getDenseI64ArrayAttr(contraction.weights.getChannelAxes()),
      nullptr, contraction.groupRank, /*fixed=*/nullptr));
}

namespace {

struct MarkLayersPass : quantopt::impl::MarkLayersPassBase<MarkLayersPass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    FailureOr<func::FuncOp> entry = findEntryPoint(module, function);
    if (failed(entry))
      return signalPassFailure();
    QuantOptDialect::stampFormat(module);

    auto isFloat = [](const Contraction::Operand &operand) {
      return isa<Float16Type, BFloat16Type, Float32Type, Float64Type>(
          operand.getType().getElementType());
    };
    Annotator annotator(&getContext(), layers, skips);
    entry->walk([&](linalg::LinalgOp op) {
      std::optional<Contraction> contraction = matchContraction(op);
      if (contraction && isFloat(contraction->input) &&
          isFloat(contraction->weights))
        annotator.annotate(*contraction);
    });
    // Only exporters mark no skips. They have checked the user's names, and may
    // list a layer that has been simplified away.
    if (!skips)
      return;
    for (const std::string &name : layers) {
      if (!annotator.hasLayer(name)) {
        emitError(UnknownLoc::get(&getContext()), "'layers' has '")
            << name << "', which names no layer";
        return signalPassFailure();
      }
    }
  }
};

} // namespace
