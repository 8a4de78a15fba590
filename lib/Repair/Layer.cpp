//===- Layer.cpp - A marked contraction, and how to quantize it -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Layer.h"

#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Transforms/TensorBuilder.h"
#include "QuantOpt/Transforms/Weights.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::quantopt;

static ElementsAttr makeFloats(MLIRContext *context, ArrayRef<int64_t> shape,
                               ArrayRef<float> values) {
  auto type = RankedTensorType::get(shape, Float32Type::get(context));
  return makeConstant(type, [&](MutableArrayRef<char> bytes) {
    std::memcpy(bytes.data(), values.data(), bytes.size());
  });
}

//===----------------------------------------------------------------------===//
// Recipe
//===----------------------------------------------------------------------===//

DictionaryAttr Recipe::getNotes(MLIRContext *context) const {
  NamedAttrList notes;
  auto add = [&](StringRef name, ArrayRef<float> values) {
    if (!values.empty())
      notes.set(name, makeFloats(context, std::ssize(values), values));
  };
  add("shift", scaling.shift);
  add("scale", scaling.scale);
  add("bias", biasShift);

  return notes.empty() ? DictionaryAttr() : notes.getDictionary(context);
}

void Recipe::readNotes(DictionaryAttr notes, int64_t channels,
                       int64_t columns) {
  auto read = [&](StringRef name, int64_t size) {
    std::optional<ConstantData> data = ConstantData::get(notes.get(name));
    return data && data->size() == size &&
                   data->getType().getElementType().isF32()
               ? readInOrder(*data, {})
               : std::vector<float>();
  };
  scaling = {read("shift", channels), read("scale", channels)};
  biasShift = read("bias", columns);
}

//===----------------------------------------------------------------------===//
// Layer
//===----------------------------------------------------------------------===//

SmallVector<Layer, 0> Layer::find(func::FuncOp function) {
  SmallVector<Layer, 0> layers;
  for (Operation &op : function.front()) {
    std::optional<Contraction> contraction = matchContraction(&op);
    if (!contraction ||
        !getElementTypeOrSelf(contraction->input.get()).isF32() ||
        !getElementTypeOrSelf(contraction->weights.get()).isF32() ||
        !getElementTypeOrSelf(contraction->getResult()).isF32())
      continue;
    Layer layer{*contraction, findMarkedUse(contraction->input),
                findMarkedUse(contraction->weights)};
    if (!layer.input || !layer.weights || layer.getInputMark().getChannelAxes())
      continue;
    // Constant weights have to be a plain matrix, with their own mark.
    if (!layer.hasConstantWeights() ||
        (layer.weights == contraction->weights.use &&
         layer.getWeightMark().getChannelAxes() ==
             contraction->weights.getChannelAxes() &&
         contraction->weights.dims.size() == contraction->strides.size() + 2 &&
         ShapedType::isStatic(layer.getInputChannels())))
      layers.push_back(layer);
  }
  return layers;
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

FailureOr<LayerMatrix> Layer::readMatrix() const {
  FailureOr<std::vector<float>> values =
      readWeights(getWeightMark(), contraction.getColumnOrder());
  if (failed(values))
    return failure();
  int64_t channels = contraction.getGroupChannels();
  return LayerMatrix{contraction.groups, contraction.getDepth() / channels,
                     channels, std::move(*values)};
}

ElementsAttr Layer::makeCodes(ArrayRef<int32_t> codes, Type storage) const {
  RankedTensorType type = contraction.weights.getType();
  SmallVector<int64_t> strides =
      getChannelStrides(type.getShape(), contraction.getColumnOrder());
  return makeConstant(type.clone(storage), [&](MutableArrayRef<char> bytes) {
    walkStrided(type.getShape(), strides, [&](int64_t to, int64_t from) {
      setInteger(bytes, storage, to, codes[from]);
    });
  });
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

/// Gives `changed` where `flag` is set or null, and otherwise `plain`.
static Value choose(TensorBuilder &b, Value flag, Value changed, Value plain) {
  if (!flag || changed == plain)
    return changed;
  return b.map(changed, {{plain, b.getIdentity(plain)}},
               getElementTypeOrSelf(plain), [&](ValueRange args) {
                 return b.create<arith::SelectOp>(flag, args[0], args[1]);
               });
}

static Value scaleChannels(TensorBuilder &b, Value input, int64_t axis,
                           const InputScaling &scaling) {
  MLIRContext *context = input.getContext();
  AffineMap channel = b.getIdentity(input).getSubMap(axis);
  auto combine = [&](ArrayRef<float> values, auto op) {
    Value table = b.constant(makeFloats(context, std::ssize(values), values));
    input = b.map(input, {{table, channel}}, Float32Type::get(context),
                  [&](ValueRange args) {
                    return b.create<decltype(op)>(args[0], args[1]);
                  });
  };
  if (!scaling.shift.empty())
    combine(scaling.shift, arith::SubFOp());
  if (!scaling.scale.empty())
    combine(llvm::map_to_vector(scaling.scale,
                                [](float scale) { return 1 / scale; }),
            arith::MulFOp());
  return input;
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

Value Layer::apply(const Recipe &recipe, Value flag) const {
  auto [site, axes] = getSite();
  CalibrateOp inputMark = getInputMark(), weightMark = getWeightMark();
  input->set(inputMark.getInput());
  weights->set(weightMark.getInput());
  // Without scaling, the cast goes where others can share it.
  if (recipe.scaling.isIdentity() && !recipe.scaling.isPerToken)
    site = input;

  OpBuilder builder(site->getOwner());
  TensorBuilder b(builder, contraction.op->getLoc());
  auto round = [&](Value tensor, ParamsAttr params, CalibrateOp mark) -> Value {
    if (!params)
      return tensor;
    return b.create<FakeQuantOp>(tensor, params, Rounding::HalfEven,
                                 mark.getNameAttr());
  };
  Value scaled = site->get();
  if (!recipe.scaling.isIdentity())
    scaled = scaleChannels(b, scaled, axes[0], recipe.scaling);
  Value rounded = recipe.scaling.isPerToken
                      ? buildPerTokenCast(builder, scaled, contraction)
                      : round(scaled, recipe.inputParams, inputMark);
  site->set(choose(b, flag, rounded, site->get()));

  builder.setInsertionPoint(weights->getOwner());
  Value plain = weights->get();
  rounded = recipe.codes ? b.create<DequantizeOp>(plain.getType(),
                                                  b.constant(recipe.codes),
                                                  recipe.weightParams)
                         : round(plain, recipe.weightParams, weightMark);
  weights->set(choose(b, flag, rounded, plain));
  if (!recipe.biasShift.empty())
    shiftBias(recipe.biasShift, flag);
  if (DictionaryAttr notes = recipe.getNotes(builder.getContext()))
    contraction.op->setAttr(QuantOptDialect::kRepairsAttr, notes);
  return scaled;
}
