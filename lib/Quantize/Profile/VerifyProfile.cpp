//===- VerifyProfile.cpp - Holding a module to its profile ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "DeploymentProfile.h"

#include "QuantOpt/Analysis/Elementwise.h"
#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Quantize/Passes.h"

#include <cmath>

namespace mlir::quantopt {
#define GEN_PASS_DEF_VERIFYPROFILEPASS
#include "QuantOpt/Quantize/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

namespace {

/// Reports every op that breaks a profile, and not only the first.
class Verifier {
public:
  explicit Verifier(DeploymentProfile profile) : profile(profile) {}
  void verify(Operation *op);

  bool hasFailed = false;

private:
  InFlightDiagnostic report(Operation *op) {
    hasFailed = true;
    return emitError(op->getLoc(), "the profile ");
  }
  void require(Operation *op, Features feature) {
    if (!profile.has(feature))
      report(op) << "lacks " << stringifyEnum(feature) << ", which '"
                 << op->getName() << "' needs here";
  }
  void verifyCodes(Operation *op, EncodingAttr encoding, ArrayAttr types);
  void verifyLayer(LayerOpInterface layer);
  void verifySums(LayerOpInterface layer);
  void verifySharing(Operation *op, Operators kind);

  DeploymentProfile profile;
};

} // namespace

void Verifier::verifyCodes(Operation *op, EncodingAttr encoding,
                           ArrayAttr types) {
  if (types && (!encoding.isInteger() ||
                !ProfileAttr::allows(types, encoding.getCodeType())))
    report(op) << "allows codes of " << types << ", but got "
               << encoding.getElementName();
  if (encoding.hasScaleTensor())
    return;
  for (const Grid &grid : encoding.getGrids()) {
    if (!profile.getZeroPoints() && grid.zeroPoint != 0) {
      report(op) << "has no zero points, but got " << grid.zeroPoint;
      return;
    }
    if (int exponent = 0;
        profile.getPowerOfTwo() && std::frexp(grid.scale, &exponent) != 0.5) {
      report(op) << "has scales that are powers of two, but got " << grid.scale;
      return;
    }
  }
}

void Verifier::verifySums(LayerOpInterface layer) {
  EncodingAttr input = layer.getInputParamsAttr();
  EncodingAttr weights = layer.getWeightParamsAttr();
  ArrayRef<int64_t> shape = layer.getWeights().getType().getShape();
  std::optional<ConstantData> codes = ConstantData::get(layer.getWeights());
  ArrayRef<int64_t> summed =
      isa<ConvOp>(*layer) ? shape.drop_back() : shape.take_back(2).drop_back();
  if (!codes || codes->size() == 0) {
    int64_t depth = ShapedType::isDynamicShape(summed)
                        ? ShapedType::kDynamic
                        : llvm::product_of(summed);
    if (!profile.canSum(depth, input.getCodeType(), weights.getCodeType()))
      report(layer) << "has an accumulator of " << profile.getAccumulator()
                    << " bits, which layer '" << layer.getName()
                    << "' can overflow";
    return;
  }
  // For each column of each matrix, the sums of its positive and of its
  // negative steps.
  int64_t columns = shape.back(), depth = llvm::product_of(summed);
  std::vector<int64_t> sums(2 * codes->size() / depth);
  for (int64_t i = 0; i < codes->size(); ++i) {
    int64_t steps = codes->getInteger(i, weights.getIsSigned()) -
                    weights.getGrid(i % columns).zeroPoint;
    sums[2 * (i / columns / depth * columns + i % columns) + (steps < 0)] +=
        std::abs(steps);
  }
  int64_t limit = profile.getMaxWeightSum(input.getCodeType());
  if (int64_t largest = *llvm::max_element(sums); largest > limit)
    report(layer) << "has an accumulator of " << profile.getAccumulator()
                  << " bits, for weights that add up to " << limit
                  << ", but layer '" << layer.getName() << "' has " << largest;
}

static Operators getKind(LayerOpInterface layer) {
  auto conv = dyn_cast<ConvOp>(*layer);
  if (!conv)
    return isKnownAtCompileTime(layer.getWeights()) ? Operators::linear
                                                    : Operators::matmul;
  return conv.getGroups() > 1 &&
                 conv.getWeights().getType().getShape().end()[-2] == 1
             ? Operators::depthwise
             : Operators::conv;
}

void Verifier::verifyLayer(LayerOpInterface layer) {
  EncodingAttr input = layer.getInputParamsAttr();
  EncodingAttr weights = layer.getWeightParamsAttr();
  if (layer.getPacked()) {
    report(layer) << "cannot be checked once the weights are packed";
    return;
  }
  if (!input || !weights)
    return;
  Operators kind = getKind(layer);
  if (!profile.runs(kind))
    report(layer) << "runs " << stringifyEnum(profile.getOperators())
                  << " on codes, but layer '" << layer.getName() << "' is "
                  << stringifyEnum(kind);
  verifyCodes(layer, input, profile.getActivations());
  if (input.hasScaleTensor() && !layer.isGrouped())
    require(layer, Features::row_scales);
  if (layer.isGrouped()) {
    int64_t size =
        weights.getBlockShape(cast<MatmulOp>(*layer).getWeightMatrixShape())[0];
    if (!profile.allowsGroups(weights.isInteger(), weights.getCodeType(), size))
      report(layer) << "has no groups of " << size << " weights in "
                    << weights.getElementName();
    return;
  }
  verifyCodes(layer, weights,
              isKnownAtCompileTime(layer.getWeights())
                  ? profile.getWeights()
                  : profile.getActivations());
  if (weights.hasScaleTensor())
    return;
  auto conv = dyn_cast<ConvOp>(*layer);
  int64_t allowed = profile.getGranularity() == Granularity::channel ? INT64_MAX
                    : profile.getGranularity() == Granularity::group && conv
                        ? static_cast<int64_t>(conv.getGroups())
                        : 1;
  SmallVector<Grid> grids = weights.getGrids();
  if (int64_t count = llvm::unique(grids) - grids.begin(); count > allowed)
    report(layer) << "has a weight scale for each "
                  << stringifyEnum(profile.getGranularity()) << ", but layer '"
                  << layer.getName() << "' has " << count;
  if (profile.getAccumulator() < 64)
    verifySums(layer);
}

/// Sums are not among the tensors that a profile describes.
static bool holdsActivations(EncodingAttr encoding) {
  return encoding && encoding.getBits() <= 16;
}

/// Compares the grids of the casts next to `op`. An op on codes has none.
void Verifier::verifySharing(Operation *op, Operators kind) {
  if (!profile.sharesScales(kind))
    return;
  SmallVector<EncodingAttr> encodings;
  for (Value operand : op->getOperands())
    if (auto cast = operand.getDefiningOp<DequantizeOp>())
      encodings.push_back(cast.getParams());
  for (Operation *user : op->getUsers())
    if (auto cast = dyn_cast<QuantizeOp>(user); cast && kind != Operators::add)
      encodings.push_back(cast.getParams());
  llvm::erase_if(encodings, std::not_fn(holdsActivations));
  for (EncodingAttr other : encodings) {
    Grid first = encodings.front().getGrid(), own = other.getGrid();
    if (own.scale != first.scale || own.zeroPoint != first.zeroPoint) {
      report(op) << "shares one scale and zero point around "
                 << stringifyEnum(kind) << ", but got " << encodings.front()
                 << " and " << other;
      return;
    }
  }
}

void Verifier::verify(Operation *op) {
  if (auto layer = dyn_cast<LayerOpInterface>(op))
    return verifyLayer(layer);
  if (auto cast = dyn_cast<QuantCastOpInterface>(op);
      cast && holdsActivations(cast.getTargetParams()) &&
      !isKnownAtCompileTime(op->getOperand(0)))
    return verifyCodes(op, cast.getTargetParams(), profile.getActivations());
  if (isa<FitOp>(op))
    return require(op, Features::fitted_ranges);
  if (isa<RotateOp>(op))
    return require(op, Features::row_scales);
  auto generic = dyn_cast<linalg::GenericOp>(op);
  if (isa<arith::AddFOp>(op) || (generic && isAddition(generic)))
    verifySharing(op, Operators::add);
  else if (isa<tensor::ConcatOp>(op))
    verifySharing(op, Operators::concat);
  else if (isMaxPool(op))
    verifySharing(op, Operators::pool);
}

namespace {

struct VerifyProfilePass
    : quantopt::impl::VerifyProfilePassBase<VerifyProfilePass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    FailureOr<DeploymentProfile> profile =
        deploy.empty() ? DeploymentProfile::get("native", module)
                       : DeploymentProfile::read(deploy, &getContext());
    if (failed(profile))
      return signalPassFailure();
    Verifier verifier(*profile);
    for (func::FuncOp function : getModelFunctions(module))
      function.walk([&](Operation *op) { verifier.verify(op); });
    if (verifier.hasFailed)
      return signalPassFailure();
    markAllAnalysesPreserved();
  }
};

} // namespace
