//===- Marks.h - Between marks and the layers that read them --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_ANALYSIS_MARKS_H
#define QUANTOPT_ANALYSIS_MARKS_H

#include "QuantOpt/Analysis/Contraction.h"

namespace mlir::quantopt {

/// Follows a use of a mark, through padding and reshapes, to its contraction.
std::optional<Contraction> findReader(OpOperand &use);

/// The mark on an operand of a contraction, and the use that leads from it
/// there.
OpOperand *findMarkedUse(const Contraction::Operand &operand);

/// Whether the input of `layer` can have a scale for each row.
bool allowsPerToken(const Contraction &layer);

} // namespace mlir::quantopt

#endif // QUANTOPT_ANALYSIS_MARKS_H
