//===- ForeignParts.h - Hiding what is not QuantOpt's ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_TRANSFORMS_FOREIGNPARTS_H
#define QUANTOPT_TRANSFORMS_FOREIGNPARTS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace mlir::quantopt {

/// While it lives, a module holds only its model's functions and their state,
/// with private copies of the other symbols that those use. Each foreign op in
/// them is a call to a declaration, which no pass looks into, moves or drops:
///
///   %y = "npu.act"(%x)   becomes   %y = call @"npu.act#0"(%x)
class ForeignParts {
public:
  explicit ForeignParts(ModuleOp module);
  /// Puts everything back.
  ~ForeignParts();

private:
  void replaceForeignOps(func::FuncOp function);
  void replaceWithCall(Operation *op);
  void restoreCall(func::CallOp call, Block &original);

  ModuleOp module;
  /// The module's ops in order. One that stays in the module is given by its
  /// name, as a pass may build it again.
  SmallVector<PointerUnion<Operation *, StringAttr>> order;
  Block hidden;
  /// The hidden ops that have a copy in the module.
  SmallVector<Operation *> copied;
  /// By the name of its declaration, each foreign op in a block whose arguments
  /// are the values that the op depends on.
  DenseMap<StringAttr, std::unique_ptr<Block>> foreignOps;
};

/// Replaces each op under `root` that names a reference function with a call to
/// that function. Reports one that has another type.
LogicalResult callReferences(Operation *root);

/// Erases the ops of `module` that the `functions` do not use.
void keepOnly(ModuleOp module, ArrayRef<func::FuncOp> functions);

} // namespace mlir::quantopt

#endif // QUANTOPT_TRANSFORMS_FOREIGNPARTS_H
