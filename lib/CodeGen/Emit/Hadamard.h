//===- Hadamard.h - The Hadamard transform, in registers ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CODEGEN_EMIT_HADAMARD_H
#define QUANTOPT_LIB_CODEGEN_EMIT_HADAMARD_H

#include "Emitter.h"

namespace mlir::quantopt {

/// Rotates each `block` lanes of a vector.
Value rotateBlocks(Emitter &e, Value values, int64_t block);

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_CODEGEN_EMIT_HADAMARD_H
