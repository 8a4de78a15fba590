//===- LowerToLLVM.cpp - From loops to the LLVM dialect -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ExpandMath.h"
#include "GPU/KernelEmitter.h"
#include "Runtime.h"

#include "QuantOpt/CodeGen/Passes.h"
#include "QuantOpt/CodeGen/Target.h"
#include "QuantOpt/Dialect/Constants.h"
#include "mlir/Conversion/Passes.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/MemRef/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_LOWERTOLLVMPASS
#include "QuantOpt/CodeGen/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

/// States the alignment that `kAccessBytes` promises, without which LLVM would
/// access a vector element by element.
static void alignVectorAccesses(gpu::GPUModuleOp kernels) {
  auto align = [](auto access, Type type) {
    if (auto vector = dyn_cast<VectorType>(type))
      access.setAlignment(std::min<int64_t>(
          kAccessBytes,
          vector.getNumElements() * getElementSize(vector.getElementType())));
  };
  kernels.walk([&](LLVM::LoadOp op) { align(op, op.getType()); });
  kernels.walk([&](LLVM::StoreOp op) { align(op, op.getValue().getType()); });
}

/// Upstream ignores the sizes that the op is given, and works them out again by
/// dividing. That crashes, or goes wrong, if an axis splits into several
/// dynamic ones.
static void lowerDynamicExpansion(memref::ExpandShapeOp op) {
  MemRefType type = op.getResultType();
  if (type.getNumDynamicDims() < 2)
    return;
  IRRewriter rewriter(op);
  auto source = memref::ExtractStridedMetadataOp::create(rewriter, op.getLoc(),
                                                         op.getSrc());
  SmallVector<OpFoldResult> sizes = op.getMixedOutputShape();
  SmallVector<OpFoldResult> strides(sizes.size());
  auto [fixedStrides, fixedOffset] = type.getStridesAndOffset();
  auto choose = [&](int64_t fixed, Value computed) -> OpFoldResult {
    if (ShapedType::isStatic(fixed))
      return rewriter.getIndexAttr(fixed);
    return computed;
  };
  for (auto [group, innermost] :
       llvm::zip_equal(op.getReassociationIndices(), source.getStrides())) {
    Value stride = innermost;
    for (int64_t dim : llvm::reverse(group)) {
      Value size =
          getValueOrCreateConstantIndexOp(rewriter, op.getLoc(), sizes[dim]);
      sizes[dim] = choose(type.getDimSize(dim), size);
      strides[dim] = choose(fixedStrides[dim], stride);
      stride = arith::MulIOp::create(rewriter, op.getLoc(), stride, size);
    }
  }
  rewriter.replaceOpWithNewOp<memref::ReinterpretCastOp>(
      op, type, source.getBaseBuffer(), choose(fixedOffset, source.getOffset()),
      sizes, strides);
}

static void buildExpansion(OpPassManager &pm) {
  pm.addPass(memref::createExpandStridedMetadataPass());
  pm.addPass(createLowerAffinePass());
  pm.addPass(createConvertMathToFuncs());
  arith::ArithExpandOpsPassOptions expansions;
  expansions.includeBf16 = true;
  pm.addPass(arith::createArithExpandOpsPass(expansions));
}

static void buildControlFlowLowering(OpPassManager &pm) {
  pm.addPass(createSCFToControlFlowPass());
}

static void buildConversion(OpPassManager &pm) {
  pm.addPass(createSymbolDCEPass());
  pm.addPass(createConvertVectorToLLVMPass());
  pm.addPass(createConvertNVVMToLLVMPass());
  pm.addPass(createConvertMathToLLVMPass());
  pm.addPass(createConvertMathToLibmPass());
  pm.addPass(createConvertToLLVMPass());
  pm.addPass(createReconcileUnrealizedCastsPass());
}

/// Hides all but the interface, and reports an op that is left over.
static LogicalResult finalizeSymbols(ModuleOp module) {
  // Stock tools could not parse it.
  module->removeAttr(QuantOptDialect::kFormatAttr);
  for (auto function : module.getOps<LLVM::LLVMFuncOp>())
    if (function.isPrivate() && !function.isExternal())
      function.setLinkage(LLVM::Linkage::Internal);

  // Only an LLVM function can carry NVVM's mark.
  module.walk([](LLVM::LLVMFuncOp function) {
    if (Attribute mark =
            function->removeAttr(gpu::GPUDialect::getKernelFuncAttrName()))
      function->setAttr(NVVM::NVVMDialect::getKernelFuncAttrName(), mark);
  });

  // A cast is only the symptom of some other op.
  Operation *leftOver = nullptr;
  module.getBody()->walk([&](Operation *op) {
    if (!isa_and_present<LLVM::LLVMDialect, NVVM::NVVMDialect>(
            op->getDialect()) &&
        !isa<gpu::GPUModuleOp>(op) &&
        (!leftOver || isa<UnrealizedConversionCastOp>(leftOver)))
      leftOver = op;
  });
  if (leftOver)
    return emitError(leftOver->getLoc(), "cannot lower '")
           << leftOver->getName() << "' to native code";
  return success();
}

namespace {

struct LowerToLLVMPass : quantopt::impl::LowerToLLVMPassBase<LowerToLLVMPass> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    Base::getDependentDialects(registry);
    OpPassManager pm;
    buildExpansion(pm);
    buildControlFlowLowering(pm);
    buildConversion(pm);
    pm.getDependentDialects(registry);
  }

  void runOnOperation() override {
    ModuleOp module = getOperation();
    FailureOr<Target> resolved = Target::get(target, &getContext());
    if (failed(resolved))
      return signalPassFailure();
    if (!Runtime::isLinked(module) ||
        module->hasAttr(QuantOptDialect::kNextPassAttr)) {
      emitError(module.getLoc(), "run --quantopt-emit-code first");
      return signalPassFailure();
    }
    auto run = [&](void (*build)(OpPassManager &)) {
      OpPassManager pm(ModuleOp::getOperationName());
      build(pm);
      return runPipeline(pm, module);
    };

    for (auto kernels : module.getOps<gpu::GPUModuleOp>()) {
      if (failed(expandDeviceMath(kernels)))
        return signalPassFailure();
      alignVectorAccesses(kernels);
    }
    if (!resolved->isReference() && !resolved->isGPU())
      expandMath(module, *resolved);
    module.walk(lowerDynamicExpansion);
    if (failed(run(buildExpansion)))
      return signalPassFailure();
    // Lowering a loop moves the rest of its block, so blocks should be short.
    Runtime(module).lowerAssertions();
    if (failed(run(buildControlFlowLowering)))
      return signalPassFailure();
    Runtime(module).lowerAssertions();
    if (failed(run(buildConversion)) || failed(finalizeSymbols(module)))
      signalPassFailure();
  }
};

} // namespace
