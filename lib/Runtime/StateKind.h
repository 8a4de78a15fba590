//===- StateKind.h - How the state in a slot can go back ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_RUNTIME_STATEKIND_H
#define QUANTOPT_LIB_RUNTIME_STATEKIND_H

// The compiler includes this file too.

// NOLINTBEGIN(performance-enum-size): generated code passes these as integers.
typedef enum {
  /// Truncating leaves it alone: a tensor that is only read or only written, or
  /// the cache of another sequence.
  kKeptState,
  /// A cache with an entry for each step of the sequence.
  kSequenceState,
  /// A tensor that calls overwrite, so its earlier values are lost.
  kOverwrittenState,
} StateKind;

/// The values of `Status` that the runtime returns itself.
enum { kStatusOk = 0, kStatusInvalidInput = 1, kStatusOutOfMemory = 3 };

/// The most inputs and results of layers whose rows a batch pools at once.
enum { kMaxPooledTensors = 12 };
// NOLINTEND(performance-enum-size)

#endif // QUANTOPT_LIB_RUNTIME_STATEKIND_H
