//===- BackEnd.h - What differs between CPU and GPU code ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CODEGEN_EMIT_BACKEND_H
#define QUANTOPT_LIB_CODEGEN_EMIT_BACKEND_H

#include "Runtime.h"

#include "QuantOpt/CodeGen/Target.h"
#include "QuantOpt/Dialect/QuantOptOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::quantopt {

/// The steps of `--quantopt-emit-code` that depend on where kernels run, in the
/// order in which it takes them.
class BackEnd {
public:
  virtual ~BackEnd() = default;

  /// Sees all layers, before any is emitted.
  virtual void prepareLayers(ArrayRef<LayerOpInterface> layers) {}
  /// These replace an op on tensors with a kernel. The layer is packed, and
  /// its input staged.
  virtual void emitLayer(LayerOpInterface layer) = 0;
  virtual void emitBlockCast(BlockCastOpInterface op) = 0;
  virtual void emitAttention(AttentionOp op) = 0;
  virtual void emitRows(RowsOp op) = 0;
  virtual void emitRotation(RotateOp op) = 0;
  /// Selection leaves this op only to a back end that overrides it.
  virtual void emitGuess(GuessScalesOp op) {}

  /// Follows the last of those.
  virtual void finishTensorOps() {}

  /// Starts a call, and ends it if the machine cannot run the kernels.
  virtual void enter(Emitter &e, Value context) = 0;
  /// Gives the address at which kernels see one of the caller's buffers.
  virtual Value mapBuffer(Emitter &e, Value context, Value pointer, Value bytes,
                          bool isInput) {
    return pointer;
  }
  /// Brings a result from that address to the caller's.
  virtual void unmapResult(Emitter &e, Value context, Value pointer,
                           Value mapped, Value bytes) {}
  /// Ends a call that has succeeded so far.
  virtual void leave(Emitter &e, Value context) {}

  /// Replaces a structured op on buffers with a kernel.
  virtual LogicalResult emitLoops(linalg::LinalgOp op) = 0;
  /// Moves the kernels of an entry point into functions of their own.
  virtual void outlineKernels(func::FuncOp function) = 0;
  /// Runs once identical kernels have been merged.
  virtual void finish(ModuleOp module) = 0;

  const Target target;
  Runtime runtime;

protected:
  BackEnd(ModuleOp module, const Target &target)
      : target(target), runtime(module) {}
};

/// `prefix` is that of the exported symbols.
void linkCPURuntime(ModuleOp module, StringRef prefix);
void linkGPURuntime(ModuleOp module, StringRef prefix);

/// These take a module that has its runtime.
std::unique_ptr<BackEnd> createCPUBackEnd(ModuleOp module, const Target &target,
                                          bool profiles);
std::unique_ptr<BackEnd> createGPUBackEnd(ModuleOp module,
                                          const Target &target);

inline std::unique_ptr<BackEnd>
createBackEnd(ModuleOp module, const Target &target, bool profiles = false) {
  return target.isGPU() ? createGPUBackEnd(module, target)
                        : createCPUBackEnd(module, target, profiles);
}

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_CODEGEN_EMIT_BACKEND_H
