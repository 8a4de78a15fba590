//===- Comparison.cpp - Checking an exported model, in the C API ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Handles.h"
#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Dialect/QuantOptOps.h"
#include "QuantOpt/Numerics/OutputError.h"

using namespace mlir;
using namespace mlir::quantopt;

QuantOptError *quantoptModuleCopyPlan(const QuantOptModule *marked,
                                      const QuantOptModule *planned,
                                      QuantOptModule **result) {
  auto build = [&]() -> OwningOpRef<ModuleOp> {
    OwningOpRef<ModuleOp> copy = marked->get().clone();
    OwningOpRef<ModuleOp> donor =
        planned->workspace == marked->workspace
            ? OwningOpRef<ModuleOp>(planned->get().clone())
            : planned->copyInto(copy->getContext());
    if (!donor)
      return {};
    for (auto function : copy->getOps<func::FuncOp>())
      if (auto other = donor->lookupSymbol<func::FuncOp>(function.getName()))
        if (PlanAttr plan = PlanAttr::of(other))
          function->setAttr(QuantOptDialect::kPlanAttr, plan);
    return copy;
  };
  return QuantOptModule::create(marked->workspace, build, result);
}

void quantoptModuleReadSamples(const QuantOptModule *module,
                               QuantOptTensorCallback callback,
                               void *userData) {
  std::scoped_lock lock(module->workspace->mutex);
  auto samples =
      module->get()->getAttrOfType<ArrayAttr>(QuantOptDialect::kSamplesAttr);
  for (Attribute sample :
       samples ? samples.getValue() : ArrayRef<Attribute>()) {
    auto inputs = dyn_cast<ArrayAttr>(sample);
    for (Attribute input : inputs ? inputs.getValue() : ArrayRef<Attribute>()) {
      auto tensor = dyn_cast<DenseResourceElementsAttr>(input);
      if (!tensor || !ConstantData::get(tensor))
        continue;
      ArrayRef<int64_t> shape = tensor.getType().getShape();
      callback({tensor.getData().data(), shape.data()}, shape.size(),
               tensor.getData().size(), userData);
    }
  }
}

double quantoptMeasureSQNR(const QuantOptTensor *exact,
                           const QuantOptTensor *actual, size_t numSamples,
                           size_t rank, bool areLabels) {
  auto view = [&](QuantOptTensor tensor) {
    ArrayRef<int64_t> shape(tensor.shape, rank);
    return ResultView{{static_cast<const float *>(tensor.data),
                       static_cast<size_t>(llvm::product_of(shape))},
                      shape};
  };
  OutputError error(llvm::map_to_vector(ArrayRef(exact, numSamples), view),
                    areLabels ? ResultKind::Labels : ResultKind::Quantities);
  OutputError::Sums sums;
  for (size_t sample = 0; sample < numSamples; ++sample)
    error.add(sums, sample, view(actual[sample]).values);
  return toDecibels(error.getRatio(sums));
}
