//===- Runtime.h - Calls into the runtime of a compiled module ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CODEGEN_RUNTIME_H
#define QUANTOPT_LIB_CODEGEN_RUNTIME_H

#include "Emitter.h"

#include "QuantOpt/CodeGen/Interface.h"
#include "QuantOpt/CodeGen/Target.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/SymbolTable.h"

namespace mlir::quantopt {

/// Builds a module's globals, and its calls into `Runtime.mlir`. Entry points
/// and tasks take the context first and return a `Status`.
class Runtime {
public:
  /// Adds the runtime to `module`, and exports it under `prefix`.
  static void link(ModuleOp module, StringRef prefix);
  static bool isLinked(ModuleOp module);

  explicit Runtime(ModuleOp linked) : module(linked), symbols(linked) {}

  /// Returns the callee's result, if it has one.
  Value call(Emitter &e, StringRef name, ValueRange arguments);
  /// The address of a constant's elements; null if they are not whole bytes.
  Value getConstant(Emitter &e, Attribute value);
  Value getString(Emitter &e, StringRef text);
  /// The address of a scratch buffer of at least `bytes`.
  Value getScratch(Emitter &e, Value context, int64_t slot, Value bytes);

  /// Moves the body of `tasks` into a function for the thread pool.
  void outline(scf::ParallelOp tasks, const Target &target);

  static Value getStatus(Emitter &e, Status status);
  /// Has the call end with `status` unless `condition` holds.
  static void require(Emitter &e, Value condition, Status status,
                      const Twine &message);
  /// Turns the assertions of a module without structured control flow into
  /// early returns.
  void lowerAssertions();

private:
  Value getAddress(Emitter &e, Attribute bytes, int64_t size);

  ModuleOp module;
  SymbolTable symbols;
  DenseMap<Attribute, LLVM::GlobalOp> globals;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_CODEGEN_RUNTIME_H
