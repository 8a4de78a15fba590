//===- Switchboard.cpp - A float model whose layers can be quantized ------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Switchboard.h"

#include "QuantOpt/Execution/Passes.h"
#include "QuantOpt/Execution/Steps.h"
#include "QuantOpt/Transforms/Patterns.h"
#include "QuantOpt/Transforms/TensorBuilder.h"

using namespace mlir;
using namespace mlir::quantopt;

static Value addArgument(func::FuncOp function, Type type) {
  (void)function.insertArgument(function.getNumArguments(), type, {},
                                function.getLoc());
  return function.getArguments().back();
}

/// Adds an argument with a switch for each layer. A switch turns on all of the
/// layer's plan except the rounding of constant weights.
static void addSwitches(LayerBlock &block, ArrayRef<LayerPlanAttr> plans) {
  func::FuncOp function = block.copy.function;
  OpBuilder builder(function.getBody());
  TensorBuilder b(builder, function.getLoc());
  Value switches = addArgument(
      function, RankedTensorType::get(std::ssize(plans), builder.getI1Type()));
  for (auto [index, layer, plan] : llvm::enumerate(block.layers, plans)) {
    Value flag = b.create<tensor::ExtractOp>(
        switches, Value(b.create<arith::ConstantIndexOp>(index)));
    LayerPlan own = plan.getValue();
    if (layer.hasConstantWeights())
      own.weights = {};
    own.codes = own.scales = own.zeroPoints = {};
    layer.apply(LayerPlanAttr::get(own), flag);
  }
  eraseMarks(function);
}

/// Calls `store` with what each code of `plan` stands for.
static void decodeWeights(LayerPlanAttr plan, ShapedType type,
                          function_ref<void(int64_t, float)> store) {
  ConstantData codes = *ConstantData::get(plan.getCodes());
  EncodingAttr params = plan.getWeights();
  if (plan.isGrouped()) {
    std::vector<char> bytes = unpackCodes(params, codes, type.getDimSize(0));
    std::optional<ConstantData> zeroPoints =
        ConstantData::get(plan.getZeroPoints());
    return decodeBlocks(params, {params.getBlockShape(type.getShape())},
                        {type, bytes}, *ConstantData::get(plan.getScales()),
                        zeroPoints ? &*zeroPoints : nullptr, store);
  }
  SmallVector<Grid> grids = params.getGrids();
  for (int64_t i = 0; i < codes.size(); ++i)
    store(i, grids[i % grids.size()].dequantize(
                 codes.getInteger(i, params.getIsSigned())));
}

/// The floats that the codes of `plan` stand for, in the layout of `layer`.
static ElementsAttr dequantizeWeights(LayerPlanAttr plan,
                                      LayerOpInterface layer) {
  ShapedType codes = plan.getCodes().getShapedType();
  if (plan.isGrouped())
    codes = codes.clone(cast<MatmulOp>(*layer).getWeightMatrixShape());
  std::vector<char> plain(codes.getNumElements() * sizeof(float));
  decodeWeights(plan, codes, [&](int64_t index, float value) {
    std::memcpy(&plain[index * sizeof(float)], &value, sizeof(float));
  });
  RankedTensorType type = layer.getWeights().getType();
  return makeConstant(type, [&](MutableArrayRef<char> bytes) {
    if (!layer.getPacked())
      llvm::copy(plain, bytes.begin());
    else
      packPanels({codes.clone(type.getElementType()), plain},
                 /*params=*/{}, {type, /*batchRank=*/0}, bytes);
  });
}

LogicalResult Switchboard::passWeights(func::FuncOp function,
                                       ArrayRef<LayerPlanAttr> plans) {
  llvm::StringMap<size_t> numbers;
  for (auto [number, plan] : llvm::enumerate(plans))
    if (plan.getCodes())
      numbers[plan.getName()] = number;
  SmallVector<LayerOpInterface> layers;
  function.walk([&](LayerOpInterface layer) { layers.push_back(layer); });
  for (LayerOpInterface layer : layers) {
    auto found = numbers.find(layer.getName());
    if (found == numbers.end() || layer.getInputParamsAttr())
      continue;
    if (!ConstantData::isReadable(layer.getWeights()))
      return emitError(layer.getLoc(), "cannot simulate layer '")
             << layer.getName() << "', whose weights did not fold";
    // In this order, the exact weights are not yet in memory beside two others.
    ElementsAttr rounded = dequantizeWeights(plans[found->second], layer);
    weights.push_back({found->second, *ConstantData::get(layer.getWeights()),
                       *ConstantData::get(rounded)});
    layer.getWeightsMutable().set(
        addArgument(function, layer.getWeights().getType()));
    numbers.erase(found);
  }
  return success();
}

std::unique_ptr<Switchboard> Switchboard::create(LayerBlock &block,
                                                 ArrayRef<LayerPlanAttr> plans,
                                                 KernelCache &cache) {
  FunctionCopy &copy = block.copy;
  addSwitches(block, plans);
  auto pack = [](OpPassManager &pm) {
    pm.addPass(createNormalizeLinalgPass());
    pm.addPass(createRaiseContractionsPass());
    buildPack(pm, {});
  };
  if (failed(StepScope::runPasses(*copy.module, pack)))
    return nullptr;

  auto board = std::make_unique<Switchboard>();
  board->numLayers = std::ssize(plans);
  if (failed(board->passWeights(copy.function, plans)))
    return nullptr;
  board->runner = Runner::create(copy.function, cache);
  return board->runner ? std::move(board) : nullptr;
}

FailureOr<Results> Switchboard::run(const BlockCall &call,
                                    ArrayRef<size_t> quantized) {
  std::vector<uint8_t> switches(numLayers);
  for (size_t layer : quantized)
    switches[layer] = true;
  Sample inputs = call.getArguments();
  inputs.push_back({switches.data(), ArrayRef(numLayers)});
  // Rounded weights that are mapped from disk leave the memory after the call.
  std::vector<std::shared_ptr<const void>> reading;
  for (const Weights &own : weights) {
    const ConstantData &form = switches[own.layer] ? own.rounded : own.exact;
    inputs.push_back({form.getBytes().data(), form.getType().getShape()});
    if (switches[own.layer])
      reading.push_back(Storage::borrow(form.getBytes()));
  }
  return runner->run(inputs);
}
