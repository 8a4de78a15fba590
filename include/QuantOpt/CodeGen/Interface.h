//===- Interface.h - The C interface of a compiled module -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_CODEGEN_INTERFACE_H
#define QUANTOPT_CODEGEN_INTERFACE_H

#include "QuantOpt/Dialect/QuantOptOps.h"
#include "mlir/IR/BuiltinOps.h"

#include <string>

namespace mlir::quantopt {

/// An argument or a result. A scalar is passed like a tensor of rank 0.
struct Port {
  std::string name;
  RankedTensorType type;
  bool isUnsigned = false;
  /// What codes stand for; the scale is 0 for anything else.
  double scale = 0;
  int64_t zeroPoint = 0;
};

/// The C functions for one entry point:
///
///   int symbol(context, data and dynamic sizes of each input...,
///              data of each result...)
///   int sizesSymbol(context, dynamic sizes of the inputs...,
///                   int64_t * for each dynamic size of the results...)
///   int batchSymbol(context, calls, int64_t count)
///
/// Each of the `calls` has a word of 64 bits for each argument of `symbol`, and
/// one that starts with its status.
struct EntryPoint {
  std::string name;
  std::string symbol;
  /// Empty if all results are static.
  std::string sizesSymbol;
  /// Empty if the module has no caches. Only code for a CPU defines it.
  std::string batchSymbol;
  SmallVector<Port> inputs, results;
};

inline constexpr StringLiteral kBatchSuffix = "_batch";

/// The exported symbols of a module. They all start with `prefix` and `_`:
/// `create`, `destroy`, `error`, with state `reset`, `truncate`, `fork` and on
/// a CPU `copy_state`, for a GPU `set_stream`, and those of the entry points.
struct Interface {
  std::string prefix;
  SmallVector<EntryPoint, 1> entryPoints;
  /// Whether a context keeps tensors between calls, and whether some grow.
  bool hasState = false, hasCaches = false;

  /// Whether samples follow on from each other, as in a stream. With a cache,
  /// each is a sequence of its own.
  bool carriesState() const { return hasState && !hasCaches; }
  /// `name` must be that of an entry point.
  const EntryPoint &getEntryPoint(StringRef name) const;

  /// Reports a signature that C cannot express.
  static FailureOr<Interface> get(ModuleOp module, StringRef modelName);
};

/// Replaces all that a C identifier cannot hold.
std::string toIdentifier(StringRef name);

/// What the symbols of a model of that name start with.
std::string getSymbolPrefix(StringRef modelName);

/// The host function that observed tensors are passed to:
///
///   void quantopt_observe(const char *name, const float *data, int64_t size)
inline constexpr StringLiteral kObserveSymbol = "quantopt_observe";
/// A GPU passes the table that `Histogram::addTable` reads instead:
///
///   void quantopt_observe_table(const char *name, const uint64_t *table)
inline constexpr StringLiteral kObserveTableSymbol = "quantopt_observe_table";

/// Profiled code calls this before each kernel. The label is the layer's name,
/// a tab and the kind of kernel.
///
///   void quantopt_profile(const char *label, int64_t operations)
inline constexpr StringLiteral kProfileSymbol = "quantopt_profile";

/// What the name of each kernel for a CPU starts with.
inline constexpr StringLiteral kTaskPrefix = "quantopt.task";

/// The `gpu.module` of a lowered module, and the global that takes its PTX.
inline constexpr StringLiteral kKernelsSymbol = "quantopt_kernels";
inline constexpr StringLiteral kPTXSymbol = "quantopt_ptx";

/// Whether an argument or a result can have elements of `type`.
bool isPortElement(Type type);

} // namespace mlir::quantopt

#endif // QUANTOPT_CODEGEN_INTERFACE_H
