//===- Runtime.cpp - Calls into the runtime of a compiled module ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime.h"

#include "QuantOpt/Dialect/Constants.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/Parser/Parser.h"

using namespace mlir;
using namespace mlir::quantopt;

static constexpr StringLiteral kNumSlots = "quantopt_num_slots";
/// What the names of constants start with.
static constexpr StringLiteral kTensorStem = "quantopt.data",
                               kStringStem = "quantopt.text";
/// What the exported names of the runtime start with in its source.
static constexpr StringLiteral kSourcePrefix = "model_";

/// The runtime was compiled for the machine that built it. Here it becomes part
/// of a module for any target.
static void adopt(LLVM::LLVMFuncOp function, StringRef prefix) {
  function.removeTargetCpuAttr();
  function.removePassthroughAttr();
  function.removeTargetFeaturesAttr();
  function.removeTuneCpuAttr();
  if (StringRef name = function.getName(); name.consume_front(kSourcePrefix))
    function.setName((prefix + "_" + name).str());
  else
    function.setPrivate();
}

void Runtime::link(ModuleOp module, StringRef prefix, StringRef source) {
  OwningOpRef<ModuleOp> library =
      parseSourceString<ModuleOp>(source, module.getContext(), "runtime");
  for (Operation &op : llvm::make_early_inc_range(*library->getBody())) {
    if (auto function = dyn_cast<LLVM::LLVMFuncOp>(op)) {
      // A module without state may have a function of that name.
      if (llvm::is_contained({"model_reset", "model_truncate", "model_fork",
                              "model_copy_state"},
                             function.getName()) &&
          module.getOps<ml_program::GlobalOp>().empty())
        continue;
      adopt(function, prefix);
    }
    if (isa<SymbolOpInterface>(op))
      op.moveBefore(module.getBody(), module.end());
  }
  auto numSlots = module.lookupSymbol<LLVM::GlobalOp>(kNumSlots);
  numSlots.setLinkage(LLVM::Linkage::Internal);
  numSlots.setValueAttr(IntegerAttr::get(numSlots.getType(), 0));
}

bool Runtime::isLinked(ModuleOp module) {
  return module.lookupSymbol(kNumSlots);
}

Value Runtime::call(Emitter &e, StringRef name, ValueRange arguments) {
  // An index, or the symbol of a function, gets its LLVM type only later.
  auto operands = llvm::map_to_vector(arguments, [&](Value value) -> Value {
    if (value.getType().isIndex())
      return e.createOrFold<arith::IndexCastOp>(e.getI64Type(), value);
    if (isa<FunctionType>(value.getType()))
      return UnrealizedConversionCastOp::create(e, e.getPointerType(), value)
          .getResult(0);
    return value;
  });
  auto callee = symbols.lookup<LLVM::LLVMFuncOp>(name);
  if (!callee) {
    OpBuilder detached(e.getContext());
    callee = LLVM::LLVMFuncOp::create(
        detached, e.getLoc(), name,
        LLVM::LLVMFunctionType::get(
            e.getType<LLVM::LLVMVoidType>(),
            llvm::to_vector(ValueRange(operands).getTypes())));
    symbols.insert(callee);
  }
  return LLVM::CallOp::create(e, callee, operands).getResult();
}

Value Runtime::getAddress(Emitter &e, Attribute bytes, int64_t size,
                          bool isTensor) {
  LLVM::GlobalOp &global = globals[{bytes, isTensor}];
  if (!global) {
    OpBuilder detached(e.getContext());
    global = LLVM::GlobalOp::create(
        detached, e.getLoc(), LLVM::LLVMArrayType::get(e.getI8Type(), size),
        /*isConstant=*/true, LLVM::Linkage::Internal,
        isTensor ? kTensorStem : kStringStem, bytes,
        /*alignment=*/64);
    symbols.insert(global);
  }
  return LLVM::AddressOfOp::create(e, global);
}

Value Runtime::getConstant(Emitter &e, Attribute value) {
  if (!ConstantData::isReadable(value))
    return {};
  ShapedType type = cast<ElementsAttr>(value).getShapedType();
  int64_t size = type.getNumElements() *
                 static_cast<int64_t>(getElementSize(type.getElementType()));
  Attribute bytes;
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(value))
    bytes = DenseResourceElementsAttr::get(
        RankedTensorType::get(size, e.getI8Type()), resource.getRawHandle());
  else
    bytes = e.getStringAttr(
        llvm::toStringRef(ConstantData::get(value)->getBytes()));
  Value address = getAddress(e, bytes, size, /*isTensor=*/true);
  if (type.getRank() >= PanelLayout::kMinRank)
    globals[{bytes, true}]->setAttr(QuantOptDialect::kPanelsAttr,
                                    TypeAttr::get(type));
  return address;
}

Value Runtime::getString(Emitter &e, StringRef text) {
  StringAttr terminated = e.getStringAttr(text.str() + '\0');
  return getAddress(e, terminated, std::ssize(terminated), /*isTensor=*/false);
}

std::optional<int64_t> Runtime::getTensorSize(LLVM::AddressOfOp address) {
  auto global = symbols.lookup<LLVM::GlobalOp>(address.getGlobalName());
  if (!address.getGlobalName().starts_with(kTensorStem))
    return std::nullopt;
  return static_cast<int64_t>(
      cast<LLVM::LLVMArrayType>(global.getType()).getNumElements());
}

func::FuncOp Runtime::addFunction(Location loc, StringRef stem,
                                  FunctionType type) {
  auto function = func::FuncOp::create(
      loc, (stem + "_" + Twine(numFunctions++)).str(), type);
  function.setPrivate();
  function.addEntryBlock();
  symbols.insert(function);
  return function;
}

int64_t Runtime::addSlot() {
  auto numSlots = symbols.lookup<LLVM::GlobalOp>(kNumSlots);
  auto count = cast<IntegerAttr>(numSlots.getValueAttr());
  numSlots.setValueAttr(IntegerAttr::get(count.getType(), count.getInt() + 1));
  return count.getInt();
}

Value Runtime::getMemory(Emitter &e, Value context, int64_t slot, Value bytes) {
  Value pointer = call(e, "quantopt_scratch", {context, e.index(slot), bytes});
  Value null = LLVM::ZeroOp::create(e, e.getPointerType());
  require(e, LLVM::ICmpOp::create(e, LLVM::ICmpPredicate::ne, pointer, null),
          Status::OutOfMemory, "out of memory");
  return pointer;
}

Value Runtime::getStatus(Emitter &e, Status status) {
  return arith::ConstantIntOp::create(e, static_cast<int>(status), 32);
}

void Runtime::require(Emitter &e, Value condition, Status status,
                      const Twine &message) {
  cf::AssertOp::create(e, condition, message.str())
      ->setAttr(QuantOptDialect::kStatusAttr, e.getAttr<StatusAttr>(status));
}

void Runtime::lowerAssertions() {
  SmallVector<cf::AssertOp> assertions;
  module.walk([&](cf::AssertOp op) {
    if (isa<func::FuncOp>(op->getParentOp()))
      assertions.push_back(op);
  });
  // Backwards, each split moves only the ops up to the next assertion.
  for (cf::AssertOp op : llvm::reverse(assertions)) {
    auto function = op->getParentOfType<func::FuncOp>();
    Block *before = op->getBlock();
    Block *after = before->splitBlock(op);
    Emitter e(op);
    Block *failed = e.createBlock(&function.getBody(), function.end());
    call(e, "quantopt_fail",
         {function.getArgument(0), getString(e, op.getMsg())});
    auto status = op->getAttrOfType<StatusAttr>(QuantOptDialect::kStatusAttr);
    func::ReturnOp::create(
        e, getStatus(e, status ? status.getValue() : Status::InvalidInput));
    e.setInsertionPointToEnd(before);
    cf::CondBranchOp::create(e, op.getArg(), after, failed);
    op.erase();
  }
}
