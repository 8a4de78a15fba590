//===- ConvertToTosa.cpp - From layers and linalg to TOSA -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Casts.h"
#include "Lowerings.h"
#include "Windows.h"

#include "QuantOpt/Analysis/Elementwise.h"
#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Conversion/Passes.h"
#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Transforms/Patterns.h"
#include "mlir/Dialect/Tosa/IR/TargetEnv.h"
#include "mlir/IR/Matchers.h"

namespace mlir::quantopt {
#define GEN_PASS_DEF_CONVERTTOTOSAPASS
#include "QuantOpt/Conversion/Passes.h.inc"
} // namespace mlir::quantopt

using namespace mlir;
using namespace mlir::quantopt;

/// The ops of other dialects belong to the user's compiler, and stay.
static bool needsLowering(Operation *op) {
  return !op->hasTrait<OpTrait::IsTerminator>() &&
         isa_and_present<affine::AffineDialect, arith::ArithDialect,
                         cf::ControlFlowDialect, linalg::LinalgDialect,
                         math::MathDialect, ml_program::MLProgramDialect,
                         QuantOptDialect, scf::SCFDialect,
                         tensor::TensorDialect>(op->getDialect());
}

static LogicalResult checkValues(TosaBuilder &b, Operation *op) {
  SetVector<Value> values = getDependencies(op);
  values.insert_range(op->getResults());
  for (Value value : values) {
    auto type = dyn_cast<TensorType>(value.getType());
    if (type && (!type.hasStaticShape() || type.getNumElements() == 0))
      return b.refuse() << "expected a static shape with elements, but got "
                        << type;
    if (!type && value.getDefiningOp() != op && !getUniform(value))
      return b.refuse() << "'" << op->getName()
                        << "' reads a scalar that is not a constant";
  }
  return success();
}

static FailureOr<SmallVector<Value>> lower(TosaBuilder &b, Operation *op) {
  if (failed(checkValues(b, op)))
    return failure();
  if (isa<FitOp, RotateOp, BlockCastOpInterface>(op))
    return b.refuse() << "its scales are fixed, but those of '" << op->getName()
                      << "' are not; quantize with deploy=tosa";
  bool givesTensors =
      op->getNumResults() > 0 &&
      llvm::all_of(op->getResultTypes(), llvm::IsaPred<TensorType>);
  if (!givesTensors)
    return b.refuse() << "it has no operator for '" << op->getName() << "'";
  FailureOr<Value> result;
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    result = b.constant(cast<ElementsAttr>(constant.getValue()));
  else if (auto transpose = dyn_cast<linalg::TransposeOp>(op))
    result = b.transpose(transpose.getInput(), transpose.getPermutation());
  else if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    return lowerStructuredOp(b, structured);
  else if (auto layer = dyn_cast<LayerOpInterface>(op))
    result = lowerLayer(b, layer);
  else if (auto cast = dyn_cast<QuantCastOpInterface>(op))
    result = Cast::get(cast).lower(b, op->getOperand(0));
  else
    result = lowerMovement(b, op);
  if (failed(result))
    return failure();
  return SmallVector<Value>{*result};
}

/// Erases the unused ops between `op` and `end`, such as those that a fused
/// `rescale` has replaced. They would keep the operands of `op` alive.
static void eraseUnusedBetween(Operation *op, Operation *end) {
  for (Operation *last = end->getPrevNode(); last != op;)
    if (Operation *each = std::exchange(last, last->getPrevNode());
        isOpTriviallyDead(each))
      each->erase();
}

/// Goes from the results to the arguments. So each op still sees its operands
/// as they were written, and one that only served another, such as the `fill`
/// that starts a sum, is dead by its turn.
static LogicalResult lowerBlock(Block &block) {
  IRRewriter rewriter(block.getParentOp());
  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(
           llvm::make_filter_range(llvm::reverse(block), [](Operation &each) {
             return needsLowering(&each);
           })))) {
    if (isOpTriviallyDead(op)) {
      rewriter.eraseOp(op);
      continue;
    }
    Operation *next = op->getNextNode();
    rewriter.setInsertionPoint(next);
    TosaBuilder b(rewriter, op->getLoc());
    FailureOr<SmallVector<Value>> results = lower(b, op);
    if (failed(results))
      return failure();
    for (auto [old, result] : llvm::zip_equal(op->getResults(), *results)) {
      if (old.getType() != result.getType())
        return b.refuse() << "it has no such type as " << old.getType();
      rewriter.replaceAllUsesWith(old, result);
    }
    eraseUnusedBetween(op, next);
    rewriter.eraseOp(op);
  }
  return success();
}

/// MLIR 22's validator holds the amounts of a `pad` to the highest rank, 6,
/// though an axis has two. So a pad that no pool or convolution has absorbed
/// goes axis by axis, on a view of rank 3.
static void splitPad(tosa::PadOp op) {
  DenseIntElementsAttr attr;
  if (getRank(op) <= 3 || !matchPattern(op.getPadding(), m_Constant(&attr)))
    return;
  auto amounts = llvm::to_vector(attr.getValues<int64_t>());
  IRRewriter rewriter(op);
  TosaBuilder b(rewriter, op.getLoc());
  Value tensor = op.getInput1();
  Shape shape(getShape(tensor));
  for (int64_t axis : llvm::seq(getRank(op))) {
    int64_t low = amounts[2 * axis], high = amounts[2 * axis + 1];
    if (low + high == 0)
      continue;
    tensor = b.reshape(
        tensor,
        {llvm::product_of(ArrayRef(shape).take_front(axis)), shape[axis],
         llvm::product_of(ArrayRef(shape).drop_front(axis + 1))});
    tensor = b.pad(tensor, {0, low, 0}, {0, high, 0}, op.getPadConst());
    shape[axis] += low + high;
  }
  rewriter.replaceOp(op, b.reshape(tensor, shape));
}

/// TOSA's tools read no resources.
static void inlineResources(ModuleOp module) {
  module.walk([](tosa::ConstOp op) {
    std::optional<ConstantData> data = ConstantData::get(op.getValues());
    if (!data || isa<DenseElementsAttr>(op.getValues()))
      return;
    ArrayRef<char> bytes = data->getBytes();
    op.setValuesAttr(
        getBits(op) == 1
            ? DenseElementsAttr::get(data->getType(),
                                     ArrayRef(llvm::to_vector_of<bool>(bytes)))
            : DenseElementsAttr::getFromRawBuffer(data->getType(), bytes));
  });
}

/// Says in builtin attributes what a port is called, and what its codes mean.
static DictionaryAttr describePort(DictionaryAttr attrs) {
  Builder builder(attrs.getContext());
  NamedAttrList list(attrs);
  if (Attribute name = attrs.get(QuantOptDialect::kNameAttr))
    list.set("tosa.tensor_name", name);
  if (auto params = attrs.getAs<EncodingAttr>(QuantOptDialect::kParamsAttr);
      params && params.isPerTensor()) {
    list.set("port.scale", builder.getF64FloatAttr(params.getGrid().scale));
    list.set("port.zero_point",
             builder.getI64IntegerAttr(params.getGrid().zeroPoint));
  }
  return list.getDictionary(attrs.getContext());
}

static void describePorts(func::FuncOp function) {
  SmallVector<DictionaryAttr> arguments, results;
  function.getAllArgAttrs(arguments);
  function.getAllResultAttrs(results);
  function.setAllArgAttrs(llvm::map_to_vector(arguments, describePort));
  function.setAllResultAttrs(llvm::map_to_vector(results, describePort));
}

/// Declares the profiles and the extensions that the module needs.
static void declareTarget(ModuleOp module) {
  bool hasFloats = false, hasInt16 = false;
  module.walk([&](tosa::TosaOp op) {
    for (Type type : op->getResultTypes()) {
      hasFloats |= isa<FloatType>(getElementTypeOrSelf(type));
      hasInt16 |= getElementTypeOrSelf(type).isInteger(48);
    }
    hasFloats |= isa<tosa::CastOp>(*op) &&
                 isa<FloatType>(getElementTypeOrSelf(op->getOperand(0)));
    if (isa<tosa::TableOp, tosa::AvgPool2dOp, tosa::MaxPool2dOp, tosa::ClampOp,
            tosa::ConcatOp>(*op))
      hasInt16 |= getElementTypeOrSelf(op->getOperand(0)).isInteger(16);
  });
  SmallVector<tosa::Profile> profiles = {tosa::Profile::pro_int};
  if (hasFloats)
    profiles.push_back(tosa::Profile::pro_fp);
  // Each integer layer of bytes rounds twice, and an empty list would not
  // parse.
  SmallVector<tosa::Extension> extensions = {tosa::Extension::doubleround};
  if (hasInt16)
    extensions.push_back(tosa::Extension::int16);
  module->setAttr(tosa::TargetEnvAttr::name,
                  tosa::TargetEnvAttr::get(
                      module.getContext(), tosa::SpecificationVersion::V_1_0,
                      tosa::Level::eightK, profiles, extensions));
}

static void populateCleanupPatterns(RewritePatternSet &patterns) {
  patterns.add(cancelSignFlips);
  patterns.add(formAveragePool);
}

static LogicalResult convertToTosa(ModuleOp module) {
  for (auto function : module.getOps<func::FuncOp>()) {
    for (Block &block : function.getBody())
      if (failed(lowerBlock(block)))
        return failure();
    describePorts(function);
  }
  if (failed(applyPatterns(module, populateCleanupPatterns)))
    return failure();
  module.walk(splitPad);
  inlineResources(module);
  mergeDuplicates(module);
  declareTarget(module);
  return success();
}

namespace {

struct ConvertToTosaPass
    : quantopt::impl::ConvertToTosaPassBase<ConvertToTosaPass> {
  void runOnOperation() override {
    if (failed(convertToTosa(getOperation())))
      signalPassFailure();
  }
};

} // namespace
