//===- BitPlanes.h - How narrow codes are packed into bytes ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_NUMERICS_BITPLANES_H
#define QUANTOPT_NUMERICS_BITPLANES_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"

#include <cstdint>

namespace mlir::quantopt {

/// The layout that `quantopt.unpack` describes. A *bundle* of 32 codes takes
/// `bits` words of 4 bytes. It has 8 *steps* of 4 codes, and a shift and a mask
/// of one word give the same bits of all codes of a step, each in a byte.
struct BitPlanes {
  static constexpr int64_t kBundle = 32, kStep = 4;

  /// Some bits of each code. They fill `width` words, from word `first` on, and
  /// start at bit `first` of a code.
  struct Plane {
    int64_t width, first;

    int64_t getStepsPerWord() const { return 8 / width; }
    int64_t getWord(int64_t step) const {
      return first + step / getStepsPerWord();
    }
    int64_t getShift(int64_t step) const {
      return step % getStepsPerWord() * width;
    }
    int64_t getMask() const { return (1 << width) - 1; }
  };

  int64_t bits;

  /// A plane for each power of two in `bits`, the widest first.
  llvm::SmallVector<Plane, 3> getPlanes() const;
  int64_t countBytes(int64_t codes) const;

  /// `pack` and `unpack` take row-major matrices, and work down their columns.
  /// `packed` starts as zeros.
  void pack(llvm::ArrayRef<char> codes, llvm::MutableArrayRef<char> packed,
            int64_t columns) const;
  void unpack(llvm::ArrayRef<char> packed, llvm::MutableArrayRef<char> codes,
              int64_t columns, bool isSigned) const;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_NUMERICS_BITPLANES_H
