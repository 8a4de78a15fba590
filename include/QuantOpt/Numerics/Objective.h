//===- Objective.h - Comparing two quantized models -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_NUMERICS_OBJECTIVE_H
#define QUANTOPT_NUMERICS_OBJECTIVE_H

#include <vector>

namespace mlir::quantopt {

/// What the planner minimises: `error + price * log(cost)`, where the unit of
/// error is the larger of the two that are compared. At a price of 1, a tenth
/// more cost has to remove about a tenth of the error.
struct Objective {
  /// Whether this model should replace `other`. A gain within its standard
  /// error goes to the cheaper model, and at equal costs to `other`.
  bool beats(const Objective &other, double price) const;

  /// Both are positive, and in units that the compared models share.
  double error = 1, cost = 1;
  /// Each sample's part of the error, in any unit.
  std::vector<double> sampleErrors = {};
};

} // namespace mlir::quantopt

#endif // QUANTOPT_NUMERICS_OBJECTIVE_H
