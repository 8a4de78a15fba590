//===- Access.h - Elements of a tensor, by the loops of an op -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CODEGEN_SELECT_ACCESS_H
#define QUANTOPT_LIB_CODEGEN_SELECT_ACCESS_H

#include "mlir/IR/AffineMap.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Value.h"

#include <optional>

namespace mlir::quantopt {

/// The element of `tensor` that `map` gives for each iteration of some loops.
struct Access {
  /// An axis of size 1 gets the index 0, so that equal accesses compare equal.
  Access(Value tensor, AffineMap map);

  bool dependsOn(unsigned loop) const { return map.isFunctionOfDim(loop); }
  /// Whether no index divides one of the loops from `first` on.
  bool isLinearFrom(unsigned first) const;
  /// Whether `loop` runs along the last axis, and along no other.
  bool isContiguousAlong(unsigned loop) const;
  /// The same elements in the operand of a reshape, a transpose or a broadcast;
  /// nothing if no such op gives the tensor.
  std::optional<Access> lookThrough() const;

  Value tensor;
  AffineMap map;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_CODEGEN_SELECT_ACCESS_H
