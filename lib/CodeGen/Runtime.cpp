//===- Runtime.cpp - Calls into the runtime of a compiled module ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime.h"

#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Dialect/Constants.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace mlir::quantopt;

static constexpr StringLiteral kStatusAttr = "quantopt.status";
static constexpr StringLiteral kNumSlots = "quantopt_num_slots";
static constexpr StringLiteral kSource =
#include "Runtime.inc"
    ;

void Runtime::link(ModuleOp module, StringRef prefix) {
  OwningOpRef<ModuleOp> library =
      parseSourceString<ModuleOp>(kSource, module.getContext(), "runtime");
  for (func::FuncOp function : getEntryPoints(*library))
    function.setName((prefix + "_" + function.getName()).str());
  module.getBody()->getOperations().splice(module.end(),
                                           library->getBody()->getOperations());
}

bool Runtime::isLinked(ModuleOp module) {
  return module.lookupSymbol(kNumSlots);
}

Value Runtime::call(Emitter &e, StringRef name, ValueRange arguments) {
  auto call =
      func::CallOp::create(e, symbols.lookup<func::FuncOp>(name), arguments);
  return call.getNumResults() == 0 ? Value() : call.getResult(0);
}

Value Runtime::getAddress(Emitter &e, Attribute bytes, int64_t size) {
  LLVM::GlobalOp &global = globals[bytes];
  if (!global) {
    OpBuilder detached(e.getContext());
    global = LLVM::GlobalOp::create(
        detached, e.getLoc(), LLVM::LLVMArrayType::get(e.getI8Type(), size),
        /*isConstant=*/true, LLVM::Linkage::Internal, "quantopt.data", bytes,
        /*alignment=*/64);
    symbols.insert(global);
  }
  return LLVM::AddressOfOp::create(e, global);
}

Value Runtime::getConstant(Emitter &e, Attribute value) {
  std::optional<ConstantData> data = ConstantData::get(value);
  if (!data)
    return {};
  int64_t size = std::ssize(data->getBytes());
  auto resource = dyn_cast<DenseResourceElementsAttr>(value);
  if (!resource)
    return getAddress(e, e.getStringAttr(llvm::toStringRef(data->getBytes())),
                      size);
  return getAddress(
      e,
      DenseResourceElementsAttr::get(RankedTensorType::get(size, e.getI8Type()),
                                     resource.getRawHandle()),
      size);
}

Value Runtime::getString(Emitter &e, StringRef text) {
  StringAttr terminated = e.getStringAttr(text.str() + '\0');
  return getAddress(e, terminated, std::ssize(terminated));
}

Value Runtime::getScratch(Emitter &e, Value context, int64_t slot,
                          Value bytes) {
  auto numSlots = symbols.lookup<LLVM::GlobalOp>(kNumSlots);
  if (cast<IntegerAttr>(numSlots.getValueAttr()).getInt() <= slot)
    numSlots.setValueAttr(e.getI64IntegerAttr(slot + 1));
  Value pointer = call(e, "quantopt_scratch", {context, e.index(slot), bytes});
  Value null = LLVM::ZeroOp::create(e, e.getPointerType());
  require(e, LLVM::ICmpOp::create(e, LLVM::ICmpPredicate::ne, pointer, null),
          Status::OutOfMemory, "out of memory");
  return pointer;
}

/// Copies the constants that `region` captures into it, and returns the other
/// values that it captures.
static SmallVector<Value> sinkConstants(Region &region) {
  SetVector<Value> captures;
  getUsedValuesDefinedAbove(region, captures);
  OpBuilder builder(region);
  captures.remove_if([&](Value value) {
    auto constant = value.getDefiningOp<arith::ConstantOp>();
    if (constant)
      replaceAllUsesInRegionWith(value, builder.clone(*constant)->getResult(0),
                                 region);
    return constant != nullptr;
  });
  return captures.takeVector();
}

void Runtime::outline(scf::ParallelOp tasks, const Target &target) {
  Emitter e(tasks);
  Type pointer = e.getPointerType();
  auto caller = tasks->getParentOfType<func::FuncOp>();
  auto convert = [&](Value value, Type type) {
    return type == value.getType()
               ? value
               : UnrealizedConversionCastOp::create(e, type, value)
                     .getResult(0);
  };

  // What the body uses from outside travels in a struct.
  SmallVector<Value> captures = sinkConstants(tasks.getRegion());
  LLVMTypeConverter converter(e.getContext());
  auto fields = llvm::map_to_vector(captures, [&](Value value) {
    return converter.convertType(value.getType());
  });
  auto closureType = LLVM::LLVMStructType::getLiteral(e.getContext(), fields);

  auto task = func::FuncOp::create(
      e.getLoc(), "quantopt.task",
      e.getFunctionType({pointer, e.getIndexType(), pointer}, e.getI32Type()));
  task.setPrivate();
  if (!target.features.empty())
    task->setAttr("target_features", LLVM::TargetFeaturesAttr::get(
                                         e.getContext(), target.features));
  symbols.insert(task);
  Block *entry = task.addEntryBlock();
  e.setInsertionPointToStart(entry);
  Value closure = LLVM::LoadOp::create(e, closureType, entry->getArgument(2));
  for (int64_t field = 0; field < std::ssize(captures); ++field) {
    Value value = convert(LLVM::ExtractValueOp::create(e, closure, field),
                          captures[field].getType());
    replaceAllUsesInRegionWith(captures[field], value, tasks.getRegion());
  }
  tasks.getBody()->getTerminator()->erase();
  IRRewriter(e).mergeBlocks(tasks.getBody(), entry, entry->getArgument(1));
  e.setInsertionPointToEnd(entry);
  func::ReturnOp::create(e, getStatus(e, Status::Ok));

  e.setInsertionPointToStart(&caller.front());
  Value memory = LLVM::AllocaOp::create(e, pointer, closureType,
                                        arith::ConstantIntOp::create(e, 1, 64));
  e.setInsertionPoint(tasks);
  closure = LLVM::PoisonOp::create(e, closureType);
  for (int64_t field = 0; field < std::ssize(captures); ++field)
    closure = LLVM::InsertValueOp::create(
        e, closure, convert(captures[field], fields[field]), field);
  LLVM::StoreOp::create(e, closure, memory);
  Value callee =
      func::ConstantOp::create(e, task.getFunctionType(), task.getName());
  Value succeeded =
      call(e, "quantopt_parallel",
           {caller.getArgument(0), callee, memory, tasks.getUpperBound()[0]});
  // The task's own message is the first, and so the one that stays.
  if (task.walk([](cf::AssertOp) { return WalkResult::interrupt(); })
          .wasInterrupted())
    require(e, succeeded, Status::InvalidInput, "");
  tasks.erase();
}

Value Runtime::getStatus(Emitter &e, Status status) {
  return arith::ConstantIntOp::create(e, static_cast<int>(status), 32);
}

void Runtime::require(Emitter &e, Value condition, Status status,
                      const Twine &message) {
  cf::AssertOp::create(e, condition, message.str())
      ->setAttr(kStatusAttr, e.getI32IntegerAttr(static_cast<int>(status)));
}

void Runtime::lowerAssertions() {
  SmallVector<cf::AssertOp> assertions;
  module.walk([&](cf::AssertOp op) { assertions.push_back(op); });
  // Backwards, each split moves only the ops up to the next assertion.
  for (cf::AssertOp op : llvm::reverse(assertions)) {
    auto function = op->getParentOfType<func::FuncOp>();
    Block *before = op->getBlock();
    Block *after = before->splitBlock(op);
    Emitter e(op);
    Block *failed = e.createBlock(&function.getBody(), function.end());
    call(e, "quantopt_fail",
         {function.getArgument(0), getString(e, op.getMsg())});
    auto status = op->getAttrOfType<IntegerAttr>(kStatusAttr);
    func::ReturnOp::create(e, getStatus(e, status ? Status(status.getInt())
                                                  : Status::InvalidInput));
    e.setInsertionPointToEnd(before);
    cf::CondBranchOp::create(e, op.getArg(), after, failed);
    op.erase();
  }
}
