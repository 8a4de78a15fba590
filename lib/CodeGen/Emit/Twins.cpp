//===- Twins.cpp - Emitting the kernels of repeated blocks once -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Twins.h"
#include "Destinations.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

using namespace mlir;
using namespace mlir::quantopt;

/// A constant size is part of the kernel.
static bool isInput(Value operand) {
  return isa<TensorType>(operand.getType()) ||
         !matchPattern(operand, m_Constant());
}

static std::vector<const void *> describe(Operation *root) {
  Builder b(root);
  std::vector<const void *> key = {
      root->getParentOfType<FunctionOpInterface>()};
  DenseMap<Value, int64_t> numbers;
  auto define = [&](ValueRange values) {
    for (Value value : values) {
      numbers.try_emplace(value, numbers.size());
      key.push_back(value.getType().getAsOpaquePointer());
    }
  };
  root->walk<WalkOrder::PreOrder>([&](Operation *op) {
    NamedAttrList attributes(op->getAttrDictionary());
    if (op == root)
      attributes.erase("name");
    key.push_back(op->getName().getAsOpaquePointer());
    key.push_back(
        attributes.getDictionary(b.getContext()).getAsOpaquePointer());
    for (Value operand : op->getOperands()) {
      if (op == root && isInput(operand))
        key.push_back(operand.getType().getAsOpaquePointer());
      else if (numbers.contains(operand))
        key.push_back(b.getIndexAttr(numbers[operand]).getAsOpaquePointer());
      else
        key.push_back(operand.getAsOpaquePointer());
    }
    define(op->getResults());
    for (Region &region : op->getRegions())
      define(region.empty() ? ValueRange() : region.getArguments());
  });
  return key;
}

void Twins::replace(Operation *op, function_ref<void()> emit,
                    function_ref<void(Operation *)> finish) {
  Key key = describe(op);
  SmallVector<OpOperand *> inputs;
  for (OpOperand &operand : op->getOpOperands())
    if (isInput(operand.get()))
      inputs.push_back(&operand);
  // A destination is one more input, and its result then has no other user.
  SmallVector<Value> results;
  SmallVector<CopyToBufferOp> copies;
  for (Value result : op->getResults()) {
    CopyToBufferOp copy = findDestination(result);
    key.push_back(copy ? copy.getDest().getType().getAsOpaquePointer()
                       : nullptr);
    if (copy)
      inputs.push_back(&copies.emplace_back(copy).getDestMutable());
    else
      results.push_back(result);
  }

  auto [entry, isFirst] = known.try_emplace(std::move(key));
  Code &code = entry->second;
  IRRewriter rewriter(op);
  if (!isFirst) {
    IRMapping mapping;
    for (auto [cast, input] : llvm::zip_equal(code.inputs, inputs))
      mapping.map(cast.getResult(0), input->get());
    for (Operation *step : code.ops)
      rewriter.clone(*step, mapping);
    for (auto [result, own] :
         llvm::zip_equal(results, code.results.getInputs()))
      result.replaceAllUsesWith(mapping.lookup(own));
    for (CopyToBufferOp copy : copies)
      copy.erase();
    return op->erase();
  }

  auto fence = [&](ValueRange values) {
    return UnrealizedConversionCastOp::create(rewriter, op->getLoc(),
                                              values.getTypes(), values);
  };
  for (OpOperand *input : inputs)
    input->set(code.inputs.emplace_back(fence(input->get())).getResult(0));
  rewriter.setInsertionPointAfter(op);
  code.results = fence(results);
  for (auto [result, fenced] :
       llvm::zip_equal(results, code.results.getResults()))
    result.replaceAllUsesExcept(fenced, code.results);
  auto listOps = [&] {
    return llvm::to_vector(llvm::make_pointer_range(
        llvm::make_range(std::next(code.inputs.back()->getIterator()),
                         code.results->getIterator())));
  };
  emit();
  llvm::for_each(listOps(), finish);
  code.ops = listOps();
}

void Twins::clear() {
  for (Code &code : llvm::make_second_range(known)) {
    code.inputs.push_back(code.results);
    for (UnrealizedConversionCastOp cast : code.inputs)
      IRRewriter(cast).replaceOp(cast, cast.getInputs());
  }
  known.clear();
}
