//===- toy-opt.cpp - A compiler that uses QuantOpt ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// `toy.dense`, a linear layer, becomes quantizable by saying, through an
// upstream interface, what it computes. `toy.conv` is what the hardware runs,
// and a pattern finds its work among upstream's quant types.

#include "QuantOpt/Pipelines/Pipelines.h"
#include "QuantOpt/Pipelines/Stages.h"

#include "mlir/Dialect/Quant/IR/Quant.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"

using namespace mlir;

namespace {

/// Multiplies `f32` matrices of static shape. A real dialect would use ODS.
class DenseOp : public Op<DenseOp, OpTrait::OneResult,
                          OpTrait::OneTypedResult<RankedTensorType>::Impl,
                          OpTrait::NOperands<2>::Impl,
                          linalg::AggregatedOpInterface::Trait> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(DenseOp)
  using Op::Op;

  static StringRef getOperationName() { return "toy.dense"; }
  static ArrayRef<StringRef> getAttributeNames() { return {}; }

  /// The new ops get this op's location, and with it the name of the layer.
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method)
  FailureOr<SmallVector<Value>> decomposeOperation(OpBuilder &builder) {
    Value zeros = arith::ConstantOp::create(builder, getLoc(),
                                            builder.getZeroAttr(getType()));
    return SmallVector<Value>(linalg::MatmulOp::create(builder, getLoc(),
                                                       (*this)->getOperands(),
                                                       zeros)
                                  .getResults());
  }
};

/// Convolves codes, from a float bias, and gives codes.
class ConvOp
    : public Op<ConvOp, OpTrait::OneResult, OpTrait::NOperands<3>::Impl> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ConvOp)
  using Op::Op;

  static StringRef getOperationName() { return "toy.conv"; }
  static ArrayRef<StringRef> getAttributeNames() { return {}; }
};

class ToyDialect : public Dialect {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ToyDialect)

  explicit ToyDialect(MLIRContext *context)
      : Dialect(getDialectNamespace(), context, TypeID::get<ToyDialect>()) {
    addOperations<DenseOp, ConvOp>();
  }
  static StringRef getDialectNamespace() { return "toy"; }
};

struct ToyFlags : PassPipelineOptions<ToyFlags> {
  Option<std::string> data{*this, "data", llvm::cl::desc("A file of samples")};
};

} // namespace

/// `qcast(conv(dcast(image), dcast(weights)))` becomes one op on codes. Their
/// types have the scales and the zero points.
static LogicalResult selectConv(quant::QuantizeCastOp op,
                                PatternRewriter &rewriter) {
  auto conv = op.getInput().getDefiningOp<linalg::Conv2DNhwcHwcfOp>();
  Value image, weights, bias;
  auto dcast = [](Value *codes) {
    return m_Op<quant::DequantizeCastOp>(matchers::m_Any(codes));
  };
  if (!conv || !matchPattern(conv, m_Op<linalg::Conv2DNhwcHwcfOp>(
                                       dcast(&image), dcast(&weights),
                                       matchers::m_Any(&bias))))
    return failure();
  rewriter.replaceOp(op,
                     rewriter.create({op.getLoc(),
                                      "toy.conv",
                                      {image, weights, bias},
                                      op.getType(),
                                      {{"strides", conv.getStrides()},
                                       {"dilations", conv.getDilations()}}}));
  return success();
}

namespace {

struct SelectPass : PassWrapper<SelectPass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(SelectPass)

  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<ToyDialect>();
  }
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add(selectConv);
    walkAndApplyPatterns(getOperation(), std::move(patterns));
  }
};

} // namespace

static void buildSelectPipeline(OpPassManager &pm) {
  quantopt::buildLowerToLinalg(pm, /*quantTypes=*/true);
  pm.addPass(createCanonicalizerPass());
  pm.addPass(std::make_unique<SelectPass>());
  pm.addPass(createCanonicalizerPass());
}

static void buildToyPipeline(OpPassManager &pm, const ToyFlags &flags) {
  pm.addPass(createCanonicalizerPass());
  quantopt::QuantizeOptions options;
  options.calibration.data = {flags.data};
  quantopt::buildQuantize(pm, options);
  quantopt::buildLowerToLinalg(pm);
}

int main(int argc, char **argv) {
  DialectRegistry registry;
  registry.insert<ToyDialect>();
  quantopt::registerDialects(registry);
  PassPipelineRegistration<ToyFlags>(
      "toy-compile", "Quantizes, and lowers to linalg", buildToyPipeline);
  PassPipelineRegistration<>(
      "toy-select", "Gives the convolutions of a quantized module to toy.conv",
      buildSelectPipeline);
  return asMainReturnCode(MlirOptMain(argc, argv, "Toy compiler\n", registry));
}
