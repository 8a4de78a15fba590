//===- PackWeights.cpp - Packing the weights of layers --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Layers.h"

#include "CPU/Strategy.h"

#include "GPU/Kernels.h"

#include "QuantOpt/CodeGen/Passes.h"
#include "QuantOpt/Conversion/Definitions.h"
#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Numerics/BitPlanes.h"
#include "QuantOpt/Transforms/TensorBuilder.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_PACKWEIGHTSPASS
#include "QuantOpt/CodeGen/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

static bool canRun(LayerOpInterface layer, PanelLayout layout,
                   const Target &target) {
  if (target.isGPU())
    return gpu_kernels::canRun(layer, layout, target);
  return layer.isGrouped() ? layout.getWidth() % (target.vectorBits / 32) == 0
                           : !layer.isFP8();
}

bool quantopt::hasKernel(LayerOpInterface layer, const Target &target) {
  auto isAddressable = [](Value tensor) {
    return getElementSize(getElementTypeOrSelf(tensor)) != 0;
  };
  return layer.getPacked() && !target.isReference() &&
         isAddressable(layer.getOutput()) &&
         llvm::all_of(layer.getExtras(), isAddressable) &&
         canRun(layer,
                {layer.getWeights().getType(), layer.getGeometry().batchRank},
                target);
}

/// Lays a matrix out as it is, whatever its elements stand for.
static Value packRaw(OpBuilder &builder, Value matrix, int64_t width,
                     int64_t depth) {
  auto type = cast<ShapedType>(matrix.getType());
  Type element = type.getElementType();
  EncodingAttr raw;
  if (!element.isF32())
    raw = EncodingAttr::getRaw(
        builder.getContext(),
        {element.getIntOrFloatBitWidth(), /*isSigned=*/true});
  SmallVector<Value, 2> packed;
  builder.createOrFold<PackOp>(
      packed, matrix.getLoc(),
      PanelLayout::get(type.getShape(), 0, 1, width, depth, element).type,
      type.clone({type.getDimSize(1)}, raw ? builder.getI32Type() : element),
      matrix, Value(), raw);
  if (auto offsets = packed[1].getDefiningOp<arith::ConstantOp>())
    offsets.erase();
  return packed[0];
}

/// Has `use` take `panels`. An embedding table that is tied to the weights is
/// then read from those too, so that the plain constant can go.
static void replaceWithPanels(OpOperand &use, Value panels) {
  auto plain = use.get().getDefiningOp<arith::ConstantOp>();
  use.set(panels);
  if (!plain ||
      !llvm::all_of(plain->getUsers(), llvm::IsaPred<tensor::ExtractOp>))
    return;
  auto packed = panels.getDefiningOp<arith::ConstantOp>();
  auto type = cast<ShapedType>(plain.getType());
  EncodingAttr params =
      cast<LayerOpInterface>(use.getOwner()).getWeightParamsAttr();
  bool keepsValues =
      getElementTypeOrSelf(panels) == type.getElementType() &&
      (!params || params.getZeroPoints() == ArrayRef<int64_t>{0});
  if (!plain->use_empty() && (!packed || type.getRank() != 2 || !keepsValues))
    return;
  for (Operation *user : llvm::to_vector(plain->getUsers())) {
    packed->moveBefore(plain);
    IRRewriter rewriter(user);
    rewriter.replaceOp(user, readWeight(rewriter, panels, user->getOperand(1),
                                        user->getOperand(2)));
  }
  plain.erase();
}

/// A layer that applies tensors of scales to both operands has no zero points
/// to fold into its bias, and keeps its encodings.
static void packScaled(MatmulOp layer, int64_t width, int64_t depth) {
  OpBuilder builder(layer);
  TensorBuilder b(builder, layer.getLoc());
  if (!layer.getBias()) {
    Type f32 = builder.getF32Type();
    OpFoldResult columns = b.getSizes(layer.getWeights()).back();
    // A fill would be a kernel of its own.
    std::optional<int64_t> count = getConstantIntValue(columns);
    layer.getBiasMutable().assign(
        count ? b.zero(RankedTensorType::get(*count, f32))
              : b.fill(columns, b.zero(f32)));
  }
  replaceWithPanels(layer.getWeightsMutable(),
                    packRaw(builder, layer.getWeights(), width, depth));
  if (LayerOpInterface(layer).isGrouped())
    for (OpOperand &use : llvm::drop_begin(layer.getScalesMutable()))
      replaceWithPanels(use, packRaw(builder, use.get(), width, /*depth=*/1));
  layer.setPacked(true);
}

static PanelLayout getLayout(LayerOpInterface layer, int64_t width,
                             int64_t depth) {
  LayerGeometry geometry = layer.getGeometry();
  RankedTensorType weights = layer.getWeights().getType();
  EncodingAttr params = layer.getWeightParamsAttr();
  return PanelLayout::get(
      weights.getShape(), geometry.batchRank, geometry.groups, width, depth,
      params ? PackOp::getPanelElementType(params) : weights.getElementType());
}

static void pack(LayerOpInterface layer, PanelLayout layout) {
  if (layer.isFP8())
    return packScaled(cast<MatmulOp>(*layer), layout.getWidth(),
                      layout.getDepth());
  LayerGeometry geometry = layer.getGeometry();
  RankedTensorType weights = layer.getWeights().getType();
  EncodingAttr params = layer.getWeightParamsAttr();
  SmallVector<int64_t> offsets(
      weights.getShape().take_front(geometry.batchRank));
  offsets.push_back(weights.getShape().back());

  OpBuilder builder(layer);
  SmallVector<Value, 2> packed;
  // The offsets of floats are just their bias, which then need not keep
  // constant weights from folding.
  bool keepsBias = !params && geometry.batchRank == 0 && layer.getBias();
  builder.createOrFold<PackOp>(
      packed, layer.getLoc(), layout.type,
      RankedTensorType::get(offsets, layer.getAccumulatorType()),
      layer.getWeights(), keepsBias ? Value() : Value(layer.getBias()), params,
      params ? layer.getInputParamsAttr().getGrid().zeroPoint : 0);

  SetVector<Value> plain;
  plain.insert(packed[1]);
  if (layer.getBias())
    plain.insert(layer.getBias());
  replaceWithPanels(layer.getWeightsMutable(), packed[0]);
  if (!keepsBias)
    layer.getBiasMutable().assign(packed[1]);
  layer.setWeightParamsAttr({});
  layer.setPacked(true);
  for (Value value : plain)
    if (auto constant = value.getDefiningOp<arith::ConstantOp>();
        constant && constant->use_empty())
      constant.erase();
}

static void packForGPU(LayerOpInterface layer, const Target &target) {
  EncodingAttr params = layer.getWeightParamsAttr();
  if (params && !PackOp::getPanelElementType(params))
    return;
  auto [width, depth] = gpu_kernels::choosePanels(layer, target);
  PanelLayout layout = getLayout(layer, width, depth);
  if (canRun(layer, layout, target))
    pack(layer, layout);
}

/// Moves an input of bytes, and its zero point, by 128 if it has the other
/// sign.
static void setInputSign(LayerOpInterface layer, bool isSigned) {
  EncodingAttr params = layer.getInputParamsAttr();
  if (params.getIsSigned() == isSigned)
    return;
  OpBuilder builder(layer);
  layer.getInputMutable().set(
      TensorBuilder(builder, layer.getLoc()).flipSigns(layer.getInput()));
  Grid grid = params.getGrid();
  int64_t shift = isSigned ? INT8_MIN : -INT8_MIN;
  layer.setInputParamsAttr(
      EncodingAttr::get(layer.getContext(), CodeType{8, isSigned},
                        Grid{grid.scale, grid.zeroPoint + shift,
                             grid.min + shift, grid.max + shift}));
}

static void explain(LayerOpInterface layer, const cpu::Strategy &strategy,
                    const PackWeightsPassOptions &options) {
  if (options.remarks)
    emitRemark(layer.getLoc(), "'")
        << layer.getName() << "': " << strategy.getName() << ", as "
        << strategy.reason;
}

static void packForCPU(LayerOpInterface layer, const Target &target,
                       const PackWeightsPassOptions &options) {
  ArrayRef<int64_t> terms = layer.getWeights()
                                .getType()
                                .getShape()
                                .drop_front(layer.getGeometry().batchRank)
                                .drop_back();
  IRRewriter rewriter(layer);
  if (auto conv = dyn_cast<ConvOp>(*layer);
      conv && !cpu::isDepthwise(layer, target))
    mergeGroups(rewriter, conv, target.vectorBits / 32);

  auto strategy = cpu::Strategy::choose(layer, target, options.denseBits);
  strategy.products =
      ShapedType::isStaticShape(terms) ? llvm::product_of(terms) : 0;
  explain(layer, strategy, options);
  if (!strategy.kernel)
    return;
  if (strategy.instruction.isBytes())
    setInputSign(layer, !strategy.instruction.takesUnsigned);
  else if (strategy.kernel == KernelKind::Winograd)
    setInputSign(layer, /*isSigned=*/false);
  pack(layer, getLayout(layer, strategy.width, strategy.instruction.depth));
  strategy.write(layer);
}

static void packGroups(LayerOpInterface layer, const Target &target,
                       const PackWeightsPassOptions &options) {
  auto matmul = cast<MatmulOp>(*layer);
  if (target.isGPU()) {
    if (!layer.getPacked() &&
        gpu_kernels::canRunGroups(matmul, gpu_kernels::kGroupedWidth))
      packScaled(matmul, gpu_kernels::kGroupedWidth, BitPlanes::kStep);
    return;
  }
  cpu::Strategy strategy = cpu::Strategy::chooseForGroups(layer, target);
  if (!layer.getPacked()) {
    explain(layer, strategy, options);
    packScaled(matmul, strategy.width, BitPlanes::kStep);
  }
  strategy.write(layer);
}

static void packLayer(LayerOpInterface layer, const Target &target,
                      const PackWeightsPassOptions &options) {
  if (target.isReference() || layer.isPerToken())
    return;
  if (layer.isGrouped())
    return packGroups(layer, target, options);
  if (!layer.getPacked())
    return target.isGPU() ? packForGPU(layer, target)
                          : packForCPU(layer, target, options);
  if (!target.isGPU() && !layer.isFP8())
    cpu::Strategy::fitToPanels(layer, target).write(layer);
}

std::string quantopt::getKernelName(LayerOpInterface layer,
                                    const Target &target) {
  if (!hasKernel(layer, target))
    return "loops";
  if (target.isGPU())
    return gpu_kernels::isDepthwise(layer) ? "depthwise" : "tensor cores";
  return cpu::Strategy::read(layer, target).getName();
}

/// A plan would keep a second copy of the weights, in their plain layout.
static void dropLayerPlans(func::FuncOp function) {
  MLIRContext *context = function.getContext();
  if (PlanAttr plan = PlanAttr::of(function))
    function->setAttr(QuantOptDialect::kPlanAttr,
                      PlanAttr::get(context, ArrayAttr::get(context, {}),
                                    plan.getTensors(), plan.getFloatTables(),
                                    plan.getTables(), plan.getError()));
}

namespace {

struct PackWeightsPass : quantopt::impl::PackWeightsPassBase<PackWeightsPass> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<Target> resolved = Target::get(target, &getContext());
    if (failed(resolved))
      return signalPassFailure();
    if (denseBits > 8) {
      emitError(UnknownLoc::get(&getContext()),
                "expected nbits-in-non-outlier to be at most 8, but got ")
          << denseBits.getValue();
      return signalPassFailure();
    }
    ModuleOp module = getOperation();
    SmallVector<LayerOpInterface> layers;
    module.walk([&](LayerOpInterface layer) { layers.push_back(layer); });
    for (LayerOpInterface layer : layers)
      packLayer(layer, *resolved, {target, denseBits, remarks});
    if (!resolved->isReference())
      llvm::for_each(module.getOps<func::FuncOp>(), dropLayerPlans);
  }
};

} // namespace
