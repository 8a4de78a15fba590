//===- Destinations.h - Computing results where they are needed -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CODEGEN_EMIT_DESTINATIONS_H
#define QUANTOPT_LIB_CODEGEN_EMIT_DESTINATIONS_H

// A tensor that belongs in a larger buffer, such as a padded image or a cache,
// is copied there by a `bufferization.materialize_in_destination`. If the
// buffer exists ahead of the kernel that computes the tensor, it is the
// kernel's *destination*: the kernel writes there, and the copy goes.

#include "Emitter.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"

namespace mlir::quantopt {

using CopyToBufferOp = bufferization::MaterializeInDestinationOp;

CopyToBufferOp copyToBuffer(Emitter &e, Value tensor, Value buffer);

/// The copy of `result` into its destination; null if it has no destination.
CopyToBufferOp findDestination(Value result);

/// The buffer in which a kernel is to compute `result`. This is the result's
/// destination, whose copy is erased, or else a new buffer of `sizes`.
Value allocateResult(Emitter &e, Value result, ArrayRef<OpFoldResult> sizes);

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_CODEGEN_EMIT_DESTINATIONS_H
