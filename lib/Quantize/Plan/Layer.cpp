//===- Layer.cpp - A marked contraction, and how to quantize it -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Layer.h"

#include "FittedOperand.h"
#include "Groups.h"
#include "QuantOpt/Analysis/Groups.h"
#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Numerics/Rotation.h"
#include "QuantOpt/Transforms/RaiseContraction.h"
#include "QuantOpt/Transforms/TensorBuilder.h"
#include "Weights.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace mlir::quantopt;

static ElementsAttr makeFloats(MLIRContext *context, ArrayRef<int64_t> shape,
                               ArrayRef<float> values) {
  auto type = RankedTensorType::get(shape, Float32Type::get(context));
  return makeConstant(type, [&](MutableArrayRef<char> bytes) {
    std::memcpy(bytes.data(), values.data(), bytes.size());
  });
}

ElementsAttr quantopt::makeVector(MLIRContext *context,
                                  ArrayRef<float> values) {
  return values.empty() ? ElementsAttr()
                        : makeFloats(context, std::ssize(values), values);
}

static std::vector<float> readVector(ElementsAttr vector) {
  return vector ? readInOrder(*ConstantData::get(vector), {})
                : std::vector<float>();
}

/// Whether a size of `tensor` is computed from the elements of any tensor.
static bool findSizeFromData(Value tensor) {
  SetVector<Value> values;
  values.insert(tensor);
  for (size_t next = 0; next < values.size(); ++next) {
    auto value = dyn_cast<OpResult>(values[next]);
    auto type = dyn_cast<ShapedType>(values[next].getType());
    if (!value || (type && type.hasStaticShape()))
      continue;
    Operation *op = value.getOwner();
    if (isa<tensor::ExtractOp>(op))
      return true;
    if (auto update = dyn_cast<DestinationStyleOpInterface>(op))
      values.insert(update.getTiedOpOperand(value)->get());
    else if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op))
      values.insert_range(slice.getSizes());
    else
      values.insert_range(op->getOperands());
  }
  return false;
}

SmallVector<Layer, 0> Layer::find(func::FuncOp function) {
  SmallVector<Layer, 0> layers;
  llvm::StringSet<> names = {""};
  function.walk([&](linalg::LinalgOp op) {
    std::optional<Contraction> contraction = matchContraction(op);
    if (!contraction ||
        !getElementTypeOrSelf(contraction->input.get()).isF32() ||
        !getElementTypeOrSelf(contraction->weights.get()).isF32() ||
        !getElementTypeOrSelf(contraction->getResult()).isF32())
      return;
    Layer layer{*contraction, findMarkedUse(contraction->input),
                findMarkedUse(contraction->weights),
                findSizeFromData(contraction->input.get())};
    if (!layer.input || !layer.weights ||
        layer.getInputMark().getChannelAxes() ||
        !names.insert(layer.getName()).second)
      return;
    // Constant weights have to be a plain matrix, with their own mark.
    if (!layer.hasConstantWeights() ||
        (layer.weights == contraction->weights.use &&
         layer.getWeightMark().getChannelAxes() ==
             contraction->weights.getChannelAxes() &&
         contraction->weights.dims.size() == contraction->strides.size() + 2 &&
         ShapedType::isStatic(layer.getInputChannels())))
      layers.push_back(layer);
  });
  return layers;
}

tensor::ExtractSliceOp Layer::getChosenRows() const {
  auto slice =
      getInputMark().getInput().getDefiningOp<tensor::ExtractSliceOp>();
  bool takesWholeRows =
      slice && hasSizeFromData && !isNested() && hasConstantWeights() &&
      input == contraction.input.use && slice.getSourceType().getRank() == 2 &&
      slice.hasUnitStride() &&
      slice.getType().getShape() ==
          ArrayRef{ShapedType::kDynamic, getInputChannels()} &&
      slice.getSourceType().getDimSize(1) == getInputChannels();
  return takesWholeRows && !findSizeFromData(slice.getSource()) ? slice
                                                                : nullptr;
}

StringRef Layer::getName() const { return getLayerName(contraction.op); }

CalibrateOp Layer::getInputMark() const {
  return input->get().getDefiningOp<CalibrateOp>();
}

CalibrateOp Layer::getWeightMark() const {
  return weights->get().getDefiningOp<CalibrateOp>();
}

bool Layer::hasConstantWeights() const {
  return getWeightMark().getChannelAxes().has_value();
}

int64_t Layer::getInputChannels() const {
  return contraction.input.getLayerShape().back();
}

int64_t Layer::getColumns() const {
  return contraction.weights.getLayerShape().back();
}

double Layer::countWeights() const {
  return hasConstantWeights()
             ? static_cast<double>(
                   contraction.weights.getType().getNumElements())
             : 0;
}

LogicalResult Layer::checkWeights() const {
  return readFiniteWeights(getWeightMark());
}

LayerMatrix Layer::readMatrix() const {
  int64_t channels = contraction.getGroupChannels();
  return {contraction.groups, contraction.getDepth() / channels, channels,
          readInOrder(*ConstantData::get(getWeightMark().getInput()),
                      contraction.getColumnOrder())};
}

LayerMatrix Layer::readSomeColumns(int64_t count) const {
  SmallVector<int64_t> strides =
      applyPermutation(computeStrides(contraction.weights.getType().getShape()),
                       contraction.getColumnOrder());
  if (count >= getColumns() || strides.size() != 2)
    return readMatrix();
  int64_t depth = contraction.getDepth();
  LayerMatrix matrix{.channels = depth,
                     .weights = std::vector<float>(count * depth)};
  copyStrided(ConstantData::get(getWeightMark().getInput())->getBytes().data(),
              reinterpret_cast<char *>(matrix.weights.data()), sizeof(float),
              {count, depth}, {getColumns() / count * strides[0], strides[1]});
  return matrix;
}

std::vector<char> Layer::transposeCodes(ArrayRef<int32_t> codes,
                                        CodeType type) const {
  // The low bytes of a code come first, so the rest can be stepped over.
  int64_t size = type.storageBits() / 8, step = int64_t{sizeof(int32_t)} / size;
  int64_t depth = contraction.getDepth();
  std::vector<char> bytes(codes.size() * size);
  copyStrided(reinterpret_cast<const char *>(codes.data()), bytes.data(), size,
              {depth, getColumns()}, {step, step * depth});
  return bytes;
}

/// A convolution rounds its input ahead of the padding.
std::pair<OpOperand *, SmallVector<int64_t>> Layer::getSite() const {
  SmallVector<int64_t> axes(contraction.input.getChannelAxes());
  OpOperand *use = contraction.input.use;
  while (contraction.isConv() && use != input) {
    Operation *producer = use->get().getDefiningOp();
    if (auto expand = dyn_cast<tensor::ExpandShapeOp>(producer)) {
      auto groups = expand.getReassociationIndices();
      auto *group = llvm::find(groups, ArrayRef(axes));
      axes.clear();
      if (group != groups.end())
        axes.push_back(group - groups.begin());
    }
    use = &producer->getOpOperand(0);
  }
  return {use, axes};
}

bool Layer::canScale() const {
  auto [use, axes] = getSite();
  ArrayRef<int64_t> shape = cast<ShapedType>(use->get().getType()).getShape();
  return hasConstantWeights() && axes.size() == 1 &&
         shape[axes[0]] == getInputChannels();
}

int64_t Layer::getRotation() const {
  bool isLast = contraction.input.getChannelAxes() ==
                ArrayRef(contraction.input.getType().getRank() - 1);
  return canScale() && allowsPerToken(contraction) && isLast
             ? chooseRotation(getInputChannels())
             : 0;
}

/// Gives `changed` where `flag` is set or null, and otherwise `plain`.
static Value choose(TensorBuilder &b, Value flag, Value changed, Value plain) {
  if (!flag || changed == plain)
    return changed;
  return b.map(changed, {{plain, b.getIdentity(plain)}},
               getElementTypeOrSelf(plain), [&](ValueRange args) {
                 return b.create<arith::SelectOp>(flag, args[0], args[1]);
               });
}

static Value transformInput(TensorBuilder &b, Value input, int64_t axis,
                            LayerPlanAttr plan) {
  AffineMap channel = b.getIdentity(input).getSubMap(axis);
  auto combine = [&](ElementsAttr values, auto op) {
    if (values)
      input = b.map(input, {{b.constant(values), channel}},
                    values.getElementType(), [&](ValueRange args) {
                      return b.create<decltype(op)>(args[0], args[1]);
                    });
  };
  combine(plan.getShift(), arith::SubFOp());
  combine(plan.getFactor(), arith::MulFOp());
  return plan.getRotation() > 0 ? b.create<RotateOp>(input, plan.getRotation())
                                : input;
}

/// The channels of a row that share a scale.
static int64_t getGroupSize(const Contraction &layer, EncodingAttr input) {
  bool hasGroups = allowsGroups(layer) && !input.getBlock().empty();
  return hasGroups ? input.getBlock().back() : EncodingAttr::kWholeAxis;
}

/// Joins a constant bias, as only one can become part of the sums.
void Layer::shiftBias(ArrayRef<float> shift, Value flag) const {
  MLIRContext *context = contraction.op->getContext();
  AffineMap channels = contraction.getChannelMap();
  SmallVector<int64_t> shape =
      applyPermutationMap(channels, contraction.init.getType().getShape());
  OpBuilder builder(contraction.op);
  TensorBuilder b(builder, contraction.op->getLoc());
  std::optional<BiasAdd> add = matchBiasAdd(contraction);
  if (std::optional<ConstantData> bias =
          add && !flag ? ConstantData::get(add->bias) : std::nullopt) {
    std::vector<float> sum = readInOrder(*bias, {});
    for (auto [value, addend] : llvm::zip_equal(sum, shift))
      value += addend;
    add->op->replaceUsesOfWith(add->bias,
                               b.constant(makeFloats(context, shape, sum)));
    return;
  }
  Value addend = b.constant(makeFloats(context, shape, shift));
  if (flag)
    addend = choose(b, flag, addend,
                    b.fill(b.getSizes(addend), b.zero(builder.getF32Type())));
  Value result = contraction.getResult();
  auto uses = llvm::to_vector(llvm::make_pointer_range(result.getUses()));
  builder.setInsertionPointAfter(contraction.op);
  Value shifted = b.addTo(result, {addend, channels});
  for (OpOperand *use : uses)
    use->set(shifted);
}

LogicalResult Layer::checkFits(LayerPlanAttr plan) const {
  auto hasShape = [](ElementsAttr values, ArrayRef<int64_t> shape) {
    return !values || (values.getShapedType().getShape() == shape &&
                       ConstantData::get(values));
  };
  EncodingAttr input = plan.getInput(), weights = plan.getWeights();
  bool inputFits =
      !input ||
      (plan.isPerToken() ? allowsPerToken(contraction) && input.isInteger()
                         : input.isPerTensor() && input.getBits() <= 16);
  SmallVector<int64_t> shape = contraction.weights.getLayerShape();
  bool weightsFit =
      plan.isGrouped()
          ? allowsGroups(contraction) && groupsFit(plan.getValue(), shape)
          : !weights || (!weights.hasScaleTensor() && weights.getBits() <= 16 &&
                         (weights.isPerTensor() ||
                          weights.getNumChannels() == getColumns()) &&
                         hasShape(plan.getCodes(), shape));
  bool tieFits =
      !plan.getTied() || plan.isGrouped() ||
      (plan.getCodes() && weights.getBits() <= 8 && weights.getIsSigned() &&
       weights.getZeroPoints() == ArrayRef<int64_t>{0});
  auto holdsZero = [](EncodingAttr params) {
    return !params ||
           (params.isPerTensor() && !params.hasScaleTensor() &&
            params.getGrid().quantize(0) == params.getGrid().zeroPoint);
  };
  bool canFit =
      !plan.getLeastFill() ||
      (holdsZero(input) && (hasConstantWeights() || holdsZero(weights)));
  if (inputFits && weightsFit && tieFits && canFit &&
      (!plan.transformsInput() || canScale()) &&
      (plan.getRotation() == 0 ||
       (getRotation() > 0 && getInputChannels() % plan.getRotation() == 0)) &&
      hasShape(plan.getShift(), getInputChannels()) &&
      hasShape(plan.getFactor(), getInputChannels()) &&
      hasShape(plan.getBias(), getColumns()))
    return success();
  return emitError(contraction.op->getLoc(), "the plan for layer '")
         << getName() << "' does not fit it; it was made for another model";
}

Value Layer::roundWeights(OpBuilder &builder, LayerPlanAttr plan,
                          CalibrateOp mark) const {
  Value floats = mark.getInput();
  EncodingAttr params = plan.getWeights();
  if (!params)
    return floats;
  if (plan.isGrouped())
    return fromLayerLayout(builder,
                           buildDecodedGroups(builder, contraction.op->getLoc(),
                                              plan.getValue(),
                                              getInputChannels()),
                           contraction.weights);
  if (!params.isPerTensor())
    params = params.withAxes(contraction.weights.getChannelAxes());
  TensorBuilder b(builder, contraction.op->getLoc());
  if (!plan.getCodes() || !hasConstantWeights())
    return b.create<FakeQuantOp>(floats, params, Rounding::HalfEven,
                                 mark.getNameAttr());
  Value codes = fromLayerLayout(builder, b.constant(plan.getCodes()),
                                contraction.weights);
  return b.create<DequantizeOp>(floats.getType(), codes, params);
}

Value Layer::apply(LayerPlanAttr plan, Value flag) const {
  auto [site, axes] = getSite();
  CalibrateOp inputMark = getInputMark(), weightMark = getWeightMark();
  OpBuilder builder(weights->getOwner());
  TensorBuilder b(builder, contraction.op->getLoc());
  bool fitsInput = plan.getLeastFill() && plan.getInput();
  bool fitsWeights =
      plan.getLeastFill() && plan.getWeights() && !hasConstantWeights();
  Value plain = weightMark.getInput();
  weights->set(fitsWeights
                   ? plain
                   : choose(b, hasConstantWeights() ? Value() : flag,
                            roundWeights(builder, plan, weightMark), plain));
  input->set(inputMark.getInput());
  // The mean error of the weights grows with the input. Ahead of a sample's
  // scale, its correction does too.
  bool scalesBias = fitsInput && !flag && !plan.getShift() &&
                    plan.getLeastFill().getValueAsDouble() < 1;
  std::vector<float> bias = readVector(plan.getBias());
  if (!bias.empty() && !scalesBias)
    shiftBias(bias, flag);

  // Without scaling, the cast goes where others can share it.
  if (!plan.transformsInput() && !plan.isPerToken())
    site = input;
  builder.setInsertionPoint(site->getOwner());
  Value scaled = site->get();
  if (plan.transformsInput())
    scaled = transformInput(b, scaled, axes[0], plan);
  Value rounded = scaled;
  if (plan.isPerToken())
    rounded = buildPerTokenCast(
        builder, scaled, contraction,
        getGroupSize(contraction, plan.getInput()),
        std::min<int64_t>(plan.getInput().getMax(), INT8_MAX));
  else if (plan.getInput() && !fitsInput)
    rounded = b.create<FakeQuantOp>(scaled, plan.getInput(), Rounding::HalfEven,
                                    inputMark.getNameAttr());
  site->set(choose(b, flag, rounded, site->get()));

  auto fit = [&](const Contraction::Operand &operand, OpOperand *first,
                 EncodingAttr params) {
    FittedOperand fitted(contraction, operand, first, params,
                         plan.getLeastFill());
    if (!flag)
      return fitted.factorOut();
    OpOperand *use = fitted.getSite();
    builder.setInsertionPoint(use->getOwner());
    use->set(choose(b, flag, fitted.buildRounded(b), use->get()));
  };
  if (fitsInput)
    fit(contraction.input, site, plan.getInput());
  if (fitsWeights)
    fit(contraction.weights, weights, plan.getWeights());
  if (!bias.empty() && scalesBias) {
    for (float &value : bias)
      value /= static_cast<float>(plan.getInput().getGrid().scale);
    shiftBias(bias, flag);
  }
  return scaled;
}

Value Layer::buildSharedInput(LayerPlanAttr plan) const {
  // The mark stays out of the way of the search for a pool.
  CalibrateOp mark = getInputMark();
  input->set(mark.getInput());
  FittedOperand fitted(contraction, contraction.input, input, plan.getInput(),
                       plan.getLeastFill());
  input->set(mark);
  if (fitted.getSite() != input)
    return mark.getInput();
  OpBuilder builder(mark);
  TensorBuilder b(builder, mark.getLoc());
  return fitted.buildRounded(b);
}
