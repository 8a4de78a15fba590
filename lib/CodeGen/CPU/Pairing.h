//===- Pairing.h - Two products from one multiplication -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CODEGEN_CPU_PAIRING_H
#define QUANTOPT_LIB_CODEGEN_CPU_PAIRING_H

// For two inputs `x`, their weights `w`, and any offsets `c` and `d`:
//
//   (x0 + w1 + c) (x1 + w0 + d) = x0 w0 + x1 w1
//                               + x0 x1 + d x0 + c x1      the row's term
//                               + (w1 + c) (w0 + d)        the column's term
//
// Each term serves a whole row or column of sums (Winograd, 1968). The first
// factor has to be an unsigned byte and the second a signed one, so the spans
// of the inputs and of the weights must add up to at most 255.

#include "Emit/Emitter.h"

#include "QuantOpt/Dialect/QuantOptOps.h"

namespace mlir::quantopt::cpu {

/// The offsets that make both factors bytes.
class Pairing {
public:
  /// Of so many steps, the first two are a pair. Pairing more would leave the
  /// multipliers waiting for the additions.
  static constexpr int64_t kPeriod = 4;
  static constexpr int64_t kStepChannels = 4,
                           kPeriodChannels = kPeriod * kStepChannels;

  /// The pairing for the input of `layer`. Signed weights are taken to lie
  /// evenly around zero, and weights in groups to start from zero.
  explicit Pairing(LayerOpInterface layer);

  /// Whether `weight` keeps both factors in range, for any input.
  bool allows(int64_t weight) const {
    return weight >= lowestWeight && weight <= highestWeight;
  }
  /// The offset that the weights of a step take.
  int64_t getOffset(int64_t step) const;
  Value addOffset(Emitter &e, Value weights, int64_t step) const {
    return e.add(weights,
                 e.constantLike(weights, static_cast<int8_t>(getOffset(step))));
  }
  /// Takes whole periods of one row's codes, and gives words whose sum is the
  /// row's term.
  Value getRowTerms(Emitter &e, Value codes, bool areSigned) const;

private:
  int64_t lowestWeight, highestWeight, unsignedOffset;
};

/// Takes the terms of its columns off the bias of a layer with constant panels.
void subtractColumnTerms(LayerOpInterface layer);

} // namespace mlir::quantopt::cpu

#endif // QUANTOPT_LIB_CODEGEN_CPU_PAIRING_H
