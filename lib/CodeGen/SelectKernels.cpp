//===- SelectKernels.cpp - Deciding what becomes one kernel ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "CPU/Strategy.h"
#include "Steps.h"

#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/CodeGen/Passes.h"
#include "QuantOpt/Transforms/TensorBuilder.h"
#include "QuantOpt/Transforms/Transforms.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_SELECTKERNELSPASS
#include "QuantOpt/CodeGen/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

/// torch-mlir writes scans, scatters and sorts as loops over local buffers.
static bool isLocalBufferOp(Operation *op) {
  if (isa<memref::AllocOp>(op))
    return isa<func::FuncOp>(op->getParentOp());
  return isa<bufferization::ToBufferOp, bufferization::ToTensorOp,
             memref::CastOp, memref::CopyOp, memref::DimOp, memref::LoadOp,
             memref::StoreOp>(op);
}

static WalkResult checkLowerable(Operation *op) {
  if (auto call = dyn_cast<func::CallOp>(op))
    return emitError(op->getLoc(), "cannot lower the call to '")
           << call.getCallee() << "', which is recursive or has no body";

  if (op->getNumSuccessors() == 0 &&
      (isa<UnrealizedConversionCastOp>(op) || isLocalBufferOp(op) ||
       isa_and_present<affine::AffineDialect, arith::ArithDialect,
                       cf::ControlFlowDialect, func::FuncDialect,
                       linalg::LinalgDialect, math::MathDialect,
                       QuantOptDialect, scf::SCFDialect, tensor::TensorDialect>(
           op->getDialect()) ||
       llvm::is_contained({"index", "ub"},
                          op->getName().getDialectNamespace())))
    return WalkResult::advance();
  return emitError(op->getLoc(), "cannot lower '")
         << op->getName() << "' to native code";
}

/// Renames the entry points, and adds the functions for their result sizes.
static LogicalResult exportEntryPoints(ModuleOp module, StringRef name) {
  FailureOr<Interface> interface = Interface::get(module, name);
  if (failed(interface))
    return failure();
  SmallVector<func::FuncOp> functions = getEntryPoints(module);
  for (auto [function, entry] :
       llvm::zip_equal(functions, interface->entryPoints)) {
    if (!entry.sizesSymbol.empty() &&
        failed(addSizesFunction(function, entry.sizesSymbol)))
      return failure();
    function.setName(entry.symbol);
  }
  return success();
}

/// Pads each group's channels to a multiple of `depth`. The panels hold zeros
/// there, so any value will do.
static Value padChannels(OpBuilder &builder, Value input, int64_t groups,
                         int64_t depth) {
  TensorBuilder b(builder, input.getLoc());
  auto type = cast<RankedTensorType>(input.getType());
  OpFoldResult missing = b.getShortfall(
      groups > 1 ? builder.getIndexAttr(type.getShape().back() / groups)
                 : b.getSizes(input).back(),
      depth);
  if (isZeroInteger(missing))
    return input;

  if (groups > 1)
    input = b.splitLastAxis(input, groups);
  SmallVector<OpFoldResult> low(cast<ShapedType>(input.getType()).getRank(),
                                builder.getIndexAttr(0));
  SmallVector<OpFoldResult> high = low;
  high.back() = missing;
  input = b.create<tensor::PadOp>(Type(), input, low, high,
                                  b.zero(type.getElementType()));
  return groups > 1 ? b.mergeLastAxes(input) : input;
}

/// Hands a packed layer its input as the kernel reads it: padded, and as wide
/// as the instruction's operands. Widening once here, or in the producer's
/// epilogue, saves doing it for each panel.
static void stageInput(LayerOpInterface layer, const Target &target) {
  OpBuilder builder(layer);
  TensorBuilder b(builder, layer.getLoc());
  LayerGeometry geometry = layer.getGeometry();
  Value input = layer.getInput();
  ParamsAttr params = layer.getInputParamsAttr();
  if (!target.isGPU() && params && params.getBits() <= 8 &&
      cpu::Strategy::recall(layer, target).readsWords()) {
    Type wide = builder.getI16Type();
    input = b.map(input, {}, wide, [&](ValueRange args) {
      return b.resize(args[0], wide, params.getIsSigned());
    });
    layer.setInputParamsAttr(ParamsAttr::get(
        layer.getContext(), CodeType{16, /*isSigned=*/true}, params.getGrid()));
  }
  PanelLayout layout{layer.getWeights().getType(), geometry.batchRank};
  layer.getInputMutable().set(padChannels(builder, b.padInput(layer, input),
                                          geometry.groups, layout.getDepth()));
  if (auto conv = dyn_cast<ConvOp>(*layer)) {
    SmallVector<int64_t> none(geometry.getSpatialRank());
    conv.setPadLow(none);
    conv.setPadHigh(none);
  }
}

/// Makes float layers of the FP8 ones that `target` has no kernel for.
static void dequantizeLayers(ModuleOp module, const Target &target) {
  IRRewriter rewriter(module);
  module.walk([&](MatmulOp layer) {
    bool staysFP8 =
        layer.getPacked() ? hasKernel(layer, target) : target.hasFP8();
    if (!layer.getScales().empty() && !staysFP8)
      dequantizeOperands(rewriter, layer);
  });
}

/// Lowers all packs, and the layers that `target` has no kernel for.
static void lowerLayers(ModuleOp module, const Target &target) {
  IRRewriter rewriter(module);
  module.walk([&](Operation *op) {
    if (auto pack = dyn_cast<PackOp>(op))
      lowerToLinalg(rewriter, pack);
    else if (auto layer = dyn_cast<LayerOpInterface>(op);
             layer && !hasKernel(layer, target))
      lowerToLinalg(rewriter, layer);
  });
}

namespace {

/// Lets the float weights of a fake-quantized layer be packed ahead of time.
struct EvaluateCast : OpInterfaceRewritePattern<QuantCastOpInterface> {
  using OpInterfaceRewritePattern::OpInterfaceRewritePattern;

  LogicalResult matchAndRewrite(QuantCastOpInterface op,
                                PatternRewriter &rewriter) const override {
    Attribute input;
    matchPattern(op->getOperand(0), m_Constant(&input));
    ElementsAttr result = op.evaluate(input);
    if (!result)
      return rewriter.notifyMatchFailure(op, "the input is no constant");
    rewriter.replaceOpWithNewOp<arith::ConstantOp>(op, result);
    return success();
  }
};

} // namespace

static void selectFastKernels(ModuleOp module, const Target &target) {
  IRRewriter rewriter(module);
  auto fuse = [&] {
    mergeDuplicates(module);
    applyPatterns(module, {populateElementwiseFusionPatterns,
                           populateReshapeFusionPatterns});
  };
  applyPatterns(module,
                {populateRaiseIntegerPatterns, populateRaiseFloatPatterns,
                 [](RewritePatternSet &patterns) {
                   patterns.add<EvaluateCast>(patterns.getContext());
                 }});
  applyPatterns(module, populateSinkTransposePatterns);
  fuse();
  applyPatterns(
      module, {populateEpilogueFusionPatterns, populatePaddingFusionPatterns});
  packLayers(module, target);
  applyPatterns(module, populateExpandCastPatterns);
  lowerLayers(module, target);
  module.walk([&](LayerOpInterface layer) { stageInput(layer, target); });
  // The transposes that remain have nothing to cancel with.
  module.walk([&](linalg::TransposeOp op) {
    rewriter.setInsertionPoint(op);
    (void)linalg::generalizeNamedOp(rewriter, op);
  });
  fuse();
  applyPatterns(module, populateEpilogueFusionPatterns);
}

namespace {

struct SelectKernelsPass
    : quantopt::impl::SelectKernelsPassBase<SelectKernelsPass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    FailureOr<Target> resolved = Target::get(target, &getContext());
    if (module->hasAttr(kSelectedAttr)) {
      emitError(module.getLoc(), "the kernels have been selected already");
      return signalPassFailure();
    }
    if (failed(resolved) ||
        module.getBody()
            ->walk<WalkOrder::PreOrder>(checkLowerable)
            .wasInterrupted() ||
        failed(normalize(module)))
      return signalPassFailure();
    module->setAttr(kSelectedAttr,
                    StringAttr::get(&getContext(), resolved->name));
    // No call is left that could reach these.
    for (auto function :
         llvm::make_early_inc_range(module.getOps<func::FuncOp>()))
      if (!function.isPublic())
        function.erase();
    if (!observe)
      eraseMarks(module);
    if (failed(exportEntryPoints(module, name)))
      return signalPassFailure();
    for (func::FuncOp function : getEntryPoints(module))
      insertNaNChecks(function, *resolved);
    // Before folding can take one of two sizes on trust.
    insertShapeChecks(module);

    dequantizeLayers(module, *resolved);
    if (resolved->isReference())
      lowerAllToLinalg(module);
    else
      selectFastKernels(module, *resolved);
  }
};

} // namespace
