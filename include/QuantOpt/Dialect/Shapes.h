//===- Shapes.h - Small changes to tensor types ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_DIALECT_SHAPES_H
#define QUANTOPT_DIALECT_SHAPES_H

#include "mlir/IR/BuiltinTypes.h"

namespace mlir::quantopt {

inline RankedTensorType withSize(RankedTensorType type, int64_t axis,
                                 int64_t size) {
  SmallVector<int64_t> shape(type.getShape());
  shape[axis] = size;
  return type.clone(shape);
}

} // namespace mlir::quantopt

#endif // QUANTOPT_DIALECT_SHAPES_H
