//===- GPUBackEnd.cpp - Kernels as launches through the CUDA driver -------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// An entry point stays on the host, and all of its buffers move to the device.
// Each `gpu.launch` becomes a kernel and a call to the runtime.

#include "Emit/BackEnd.h"
#include "Emit/Closure.h"
#include "KernelEmitter.h"
#include "Kernels.h"

#include "QuantOpt/Analysis/Model.h"
#include "QuantOpt/Dialect/Constants.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace mlir::quantopt;

static constexpr StringLiteral kRuntime =
#include "GPURuntime.inc"
    ;

namespace {

class GPUBackEnd : public BackEnd {
public:
  GPUBackEnd(ModuleOp module, const Target &target) : BackEnd(module, target) {}

  void emitLayer(LayerOpInterface layer) override {
    gpu_kernels::emitLayer(layer, target);
  }

  void emitBlockCast(BlockCastOpInterface op) override {
    gpu_kernels::emitBlockCast(op, target);
  }

  void emitAttention(AttentionOp op) override {
    gpu_kernels::emitAttention(op);
  }
  void emitRows(RowsOp op) override { gpu_kernels::emitRows(op, target); }
  void emitRotation(RotateOp op) override { gpu_kernels::emitRotation(op); }

  void enter(Emitter &e, Value context) override {
    // Only Hopper itself has `wgmma`.
    int64_t newest = target.hasWGMMA() ? target.computeCapability : INT32_MAX;
    SmallVector<Value> limits = llvm::map_to_vector(
        ArrayRef<int64_t>{target.computeCapability, newest, target.cudaVersion},
        [&](int64_t limit) -> Value {
          return arith::ConstantIntOp::create(e, limit, 32);
        });
    call(e, "quantopt_enter", {context, limits[0], limits[1], limits[2]},
         Status::UnsupportedGPU);
  }

  Value mapBuffer(Emitter &e, Value context, Value pointer, Value bytes,
                  bool isInput) override {
    Value slot = e.index(runtime.addSlot());
    Value mapped = call(e, "quantopt_map", {context, slot, pointer, bytes});
    if (isInput)
      call(e, "quantopt_copy", {context, mapped, pointer, bytes});
    return mapped;
  }

  void unmapResult(Emitter &e, Value context, Value pointer, Value mapped,
                   Value bytes) override {
    call(e, "quantopt_copy", {context, pointer, mapped, bytes});
  }

  void leave(Emitter &e, Value context) override {
    call(e, "quantopt_leave", context);
  }

  LogicalResult emitLoops(linalg::LinalgOp op) override {
    return gpu_kernels::emitLoops(op, target);
  }

  void outlineKernels(func::FuncOp function) override;
  void finish(ModuleOp module) override;

private:
  /// Calls the runtime, and ends the entry point if the driver has failed.
  Value call(Emitter &e, StringRef name, ValueRange arguments,
             Status status = Status::GPUError);
  Value fetch(Emitter &e, Value context, Value address, Type type);
  void upload(LLVM::AddressOfOp constant, int64_t size, Value context);
  void observe(LLVM::CallOp observer, Value context);
  void moveAccessesToDevice(Block &block, Value context);
  void raiseAssertions(gpu::LaunchOp launch, Value context);
  func::FuncOp createKernel(gpu::LaunchOp launch, const Closure &closure);
  void outline(gpu::LaunchOp launch, Value context);

  /// The slot that all buffers of one `name` share.
  int64_t getSlot(StringRef name) {
    auto [entry, isNew] = slots.try_emplace(name);
    if (isNew)
      entry->second = runtime.addSlot();
    return entry->second;
  }

  llvm::StringMap<int64_t> slots;
};

} // namespace

Value GPUBackEnd::call(Emitter &e, StringRef name, ValueRange arguments,
                       Status status) {
  Value result = runtime.call(e, name, arguments);
  // The runtime's own message is the first, and so the one that stays.
  Runtime::require(e, runtime.call(e, "quantopt_is_ok", arguments[0]), status,
                   "");
  return result;
}

/// Waits for the device, and reads one element.
Value GPUBackEnd::fetch(Emitter &e, Value context, Value address, Type type) {
  Value local = e.reserveStack(e.getI64Type());
  Value bytes = e.index(static_cast<int64_t>(getElementSize(type)));
  call(e, "quantopt_copy", {context, local, address, bytes});
  call(e, "quantopt_wait", context);
  return e.load(local, type, 1);
}

void GPUBackEnd::upload(LLVM::AddressOfOp constant, int64_t size,
                        Value context) {
  Emitter e(constant);
  Value host = e.clone(*constant)->getResult(0);
  Value slot = e.index(getSlot(constant.getGlobalName()));
  Value bytes = e.index(size);
  IRRewriter(constant).replaceOp(
      constant, call(e, "quantopt_upload", {context, slot, host, bytes}));
}

/// Counts the values on the device, and hands the host only the counts.
void GPUBackEnd::observe(LLVM::CallOp observer, Value context) {
  Emitter e(observer);
  Value bytes = e.index(Histogram::kTableSize * sizeof(uint64_t));
  Value table = call(e, "quantopt_zeros",
                     {context, e.index(getSlot("histogram")), bytes});
  Value count = e.createOrFold<arith::IndexCastOp>(e.getIndexType(),
                                                   observer.getOperand(2));
  gpu_kernels::emitHistogram(observer, observer.getOperand(1), count, table);
  call(e, "quantopt_report", {context, observer.getOperand(0), table, bytes});
  observer.erase();
}

/// Scalar code cannot reach the buffers from the host. What only writes them,
/// such as the loops of a scan, becomes a kernel of one thread.
void GPUBackEnd::moveAccessesToDevice(Block &block, Value context) {
  for (Operation &op : llvm::make_early_inc_range(block)) {
    if (isa<gpu::LaunchOp>(op) ||
        !containsOp<memref::LoadOp, memref::StoreOp>(&op))
      continue;
    KernelEmitter e(&op);
    if (auto load = dyn_cast<memref::LoadOp>(op)) {
      Value address = e.getAddress(e.getView(load.getMemRef()),
                                   SmallVector<Value>(load.getIndices()));
      IRRewriter(e).replaceOp(load, fetch(e, context, address, load.getType()));
    } else if (op.getNumResults() == 0 &&
               !containsOp<gpu::LaunchOp, LLVM::CallOp>(&op)) {
      e.launch(e.index(1), 1, /*sharedBytes=*/0, [&](Value, Value) {
        op.moveBefore(e.getInsertionBlock(), e.getInsertionPoint());
      });
    } else {
      for (Region &region : op.getRegions())
        for (Block &nested : region)
          moveAccessesToDevice(nested, context);
    }
  }
}

/// A thread that fails an assertion leaves its number in a flag and exits. The
/// host waits for such a kernel, and then makes the same assertions.
void GPUBackEnd::raiseAssertions(gpu::LaunchOp launch, Value context) {
  SmallVector<cf::AssertOp> assertions;
  launch.walk([&](cf::AssertOp op) { assertions.push_back(op); });
  if (assertions.empty())
    return;
  Emitter e(launch);
  Value slot = e.index(getSlot("assertion"));
  Value flag = call(e, "quantopt_zeros", {context, slot, e.index(8)});
  e.setInsertionPointAfter(launch);
  Value failed = fetch(e, context, flag, e.getIndexType());
  int64_t number = 0;
  for (cf::AssertOp op : assertions) {
    Value own = e.index(++number);
    Runtime::require(
        e, arith::CmpIOp::create(e, arith::CmpIPredicate::ne, failed, own),
        Status::InvalidInput, op.getMsg());
    Emitter device(op);
    device.branch(
        op.getArg(), [] {},
        [&] {
          device.store(device.index(number), flag);
          NVVM::Exit::create(device);
        });
    op.erase();
  }
}

func::FuncOp GPUBackEnd::createKernel(gpu::LaunchOp launch,
                                      const Closure &closure) {
  Emitter e(launch);
  auto threads = static_cast<int32_t>(
      getConstantIntValue(launch.getBlockSizeX()).value_or(1));
  func::FuncOp kernel =
      runtime.addFunction(e.getLoc(), "quantopt_kernel",
                          e.getFunctionType(closure.getType().getBody(), {}));
  kernel->setAttr(gpu::GPUDialect::getKernelFuncAttrName(), e.getUnitAttr());
  kernel->setAttr(NVVM::NVVMDialect::getReqntidAttrName(),
                  e.getDenseI32ArrayAttr(threads));
  StringRef sharing = NVVM::NVVMDialect::getMinctasmAttrName();
  if (Attribute blocks = launch->getAttr(sharing))
    kernel->setAttr(sharing, blocks);
  e.setInsertionPointToStart(&kernel.front());
  closure.bind(e, kernel.getArguments());

  // The launch's other arguments are not used.
  Block &body = launch.getBody().front();
  auto replace = [&](Value argument, Value id) {
    argument.replaceAllUsesWith(
        arith::IndexCastUIOp::create(e, e.getIndexType(), id));
  };
  replace(launch.getBlockIds().x, NVVM::BlockIdXOp::create(e, e.getI32Type()));
  replace(launch.getThreadIds().x,
          NVVM::ThreadIdXOp::create(
              e, e.getI32Type(),
              e.getAttr<LLVM::ConstantRangeAttr>(32, 0, threads)));
  body.getTerminator()->erase();
  kernel.front().getOperations().splice(kernel.front().end(),
                                        body.getOperations());
  e.setInsertionPointToEnd(&kernel.front());
  func::ReturnOp::create(e);
  return kernel;
}

void GPUBackEnd::outline(gpu::LaunchOp launch, Value context) {
  raiseAssertions(launch, context);
  Closure closure(launch.getBody());
  func::FuncOp kernel = createKernel(launch, closure);

  // The runtime takes the address of each parameter, and that of their end.
  Emitter e(launch);
  Type pointer = e.getPointerType();
  Value fields = closure.store(e);
  int32_t count = static_cast<int32_t>(kernel.getNumArguments());
  Value parameters =
      e.reserveStack(LLVM::LLVMArrayType::get(pointer, count + 1));
  auto storeAddress = [&](int32_t number, ArrayRef<LLVM::GEPArg> path) {
    Value address =
        LLVM::GEPOp::create(e, pointer, closure.getType(), fields, path);
    LLVM::StoreOp::create(e, address,
                          LLVM::GEPOp::create(e, pointer, pointer, parameters,
                                              ArrayRef<LLVM::GEPArg>{number}));
  };
  for (int32_t field = 0; field < count; ++field)
    storeAddress(field, {0, field});
  storeAddress(count, {1});
  Value blocks = launch.getGridSizeX();
  if (launch->hasAttr(kResidentAttr)) {
    Value most = runtime.call(e, "quantopt_count_multiprocessors", context);
    blocks = e.min(blocks,
                   e.createOrFold<arith::IndexCastOp>(e.getIndexType(), most));
  }
  // This is a symbol until `finish`, so that it follows a merge.
  Value name =
      func::ConstantOp::create(e, kernel.getFunctionType(), kernel.getName());
  call(e, "quantopt_launch",
       {context, e.index(runtime.addSlot()), name, blocks,
        launch.getBlockSizeX(), launch.getDynamicSharedMemorySize(), parameters,
        e.index(count)});
  launch.erase();
}

void GPUBackEnd::outlineKernels(func::FuncOp function) {
  Value context = function.getArgument(0);
  function.walk([&](Operation *op) {
    auto constant = dyn_cast<LLVM::AddressOfOp>(op);
    if (auto size = constant ? runtime.getTensorSize(constant) : std::nullopt)
      upload(constant, *size, context);
    else if (auto call = dyn_cast<LLVM::CallOp>(op);
             call && call.getCallee() == kObserveSymbol)
      observe(call, context);
  });
  moveAccessesToDevice(function.front(), context);
  SmallVector<gpu::LaunchOp> launches;
  function.walk([&](gpu::LaunchOp launch) { launches.push_back(launch); });
  for (gpu::LaunchOp launch : launches)
    outline(launch, context);
}

/// Moves the kernels to a module of their own, where the host finds them by
/// name.
void GPUBackEnd::finish(ModuleOp module) {
  module.walk([&](func::ConstantOp symbol) {
    Emitter e(symbol);
    Value name = runtime.getString(e, symbol.getValue());
    for (Operation *cast : llvm::make_early_inc_range(symbol->getUsers()))
      IRRewriter(e).replaceOp(cast, name);
    symbol.erase();
  });

  auto builder =
      ImplicitLocOpBuilder::atBlockEnd(module.getLoc(), module.getBody());
  Attribute chip = NVVM::NVVMTargetAttr::get(
      module.getContext(), /*optLevel=*/2, "nvptx64-nvidia-cuda", target.chip,
      target.features);
  auto kernels = gpu::GPUModuleOp::create(builder, kKernelsSymbol, chip);
  for (Operation &op : llvm::make_early_inc_range(*module.getBody())) {
    bool isKernel = op.hasAttr(gpu::GPUDialect::getKernelFuncAttrName());
    auto global = dyn_cast<LLVM::GlobalOp>(op);
    if (!isKernel && !(global && global.getName() == kSharedMemory))
      continue;
    op.moveBefore(kernels.getBody(), kernels.getBody()->end());
    SymbolTable::setSymbolVisibility(&op, SymbolTable::Visibility::Public);
  }
}

void quantopt::linkGPURuntime(ModuleOp module, StringRef prefix) {
  Runtime::link(module, prefix, kRuntime);
  auto builder =
      ImplicitLocOpBuilder::atBlockEnd(module.getLoc(), module.getBody());
  // Hopper's swizzled tiles repeat every 1,024 bytes.
  LLVM::GlobalOp::create(
      builder, LLVM::LLVMArrayType::get(builder.getI8Type(), 0),
      /*isConstant=*/false, LLVM::Linkage::External, kSharedMemory, Attribute(),
      /*alignment=*/1024, static_cast<unsigned>(NVVM::NVVMMemorySpace::Shared));
}

std::unique_ptr<BackEnd> quantopt::createGPUBackEnd(ModuleOp module,
                                                    const Target &target) {
  return std::make_unique<GPUBackEnd>(module, target);
}
