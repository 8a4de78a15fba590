//===- Runtime.h - Calls into the runtime of a compiled module ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CODEGEN_EMIT_RUNTIME_H
#define QUANTOPT_LIB_CODEGEN_EMIT_RUNTIME_H

#include "Emitter.h"

#include "QuantOpt/CodeGen/Interface.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/SymbolTable.h"

namespace mlir::quantopt {

/// The kernels between calls of these run as late as the second; see
/// `Runtime/CPU/Chains.h`.
inline constexpr StringLiteral kBeginChainSymbol = "quantopt_begin_chain";
inline constexpr StringLiteral kEndChainsSymbol = "quantopt_end_chains";
/// Only a module whose calls can run in batches has this function.
inline constexpr StringLiteral kRunBatchSymbol = "quantopt_run_batch";

/// Builds a module's globals, and its calls into `lib/Runtime`. Entry points
/// and tasks take the context first and return a `Status`.
class Runtime {
public:
  /// Adds the `source` of a back end's runtime to `module`, and exports it
  /// under `prefix`.
  static void link(ModuleOp module, StringRef prefix, StringRef source);
  static bool isLinked(ModuleOp module);

  explicit Runtime(ModuleOp linked) : module(linked), symbols(linked) {}

  /// Returns the callee's result, if it has one. A function that the runtime
  /// lacks is taken to be the host's, and to have none.
  Value call(Emitter &e, StringRef name, ValueRange arguments);
  /// The address of a constant's elements; null if they are not whole bytes.
  Value getConstant(Emitter &e, Attribute value);
  Value getString(Emitter &e, StringRef text);
  /// The bytes of the constant at `address`; nothing if it is no tensor.
  std::optional<int64_t> getTensorSize(LLVM::AddressOfOp address);
  /// Adds an empty, private function, whose name starts with `stem`.
  func::FuncOp addFunction(Location loc, StringRef stem, FunctionType type);

  bool hasSymbol(StringRef name) { return symbols.lookup(name); }
  void eraseSymbol(Operation *symbol) { symbols.erase(symbol); }

  /// Gives each context one more slot, and returns its index.
  int64_t addSlot();
  /// The address of at least `bytes` that `slot` owns.
  Value getMemory(Emitter &e, Value context, int64_t slot, Value bytes);

  static Value getStatus(Emitter &e, Status status);
  /// Has the call end with `status` unless `condition` holds.
  static void require(Emitter &e, Value condition, Status status,
                      const Twine &message);
  /// Turns the assertions outside of structured control flow into early
  /// returns.
  void lowerAssertions();

private:
  Value getAddress(Emitter &e, Attribute bytes, int64_t size, bool isTensor);

  ModuleOp module;
  SymbolTable symbols;
  /// By their bytes, and by whether they are tensors.
  DenseMap<std::pair<Attribute, unsigned>, LLVM::GlobalOp> globals;
  int64_t numFunctions = 0;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_CODEGEN_EMIT_RUNTIME_H
