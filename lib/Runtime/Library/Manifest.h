//===- Manifest.h - What the compiler tells a library of itself -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_RUNTIME_LIBRARY_MANIFEST_H
#define QUANTOPT_LIB_RUNTIME_LIBRARY_MANIFEST_H

#include <stdint.h>

/// The code for one target.
typedef struct {
  /// The fields of `CPUIDBits`.
  uint32_t ebx, ecx, eax, savedState, edx, unused;
  /// Its recipes, among the stored bytes.
  int64_t recipes, numRecipes;
} Variant;

enum { kMaxVariants = 5, kMaxFileName = 256 };

typedef struct {
  /// From the fastest to the most portable.
  Variant variants[kMaxVariants];
  int64_t numVariants;
  /// The rest is for stored bytes that have a file of their own, which starts
  /// with the fingerprint. Otherwise the size is 0.
  int64_t fileSize;
  uint64_t fingerprint;
  char fileName[kMaxFileName];
} Manifest;

#endif // QUANTOPT_LIB_RUNTIME_LIBRARY_MANIFEST_H
