//===- Outliers.h - Weights that are added on their own -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CODEGEN_CPU_OUTLIERS_H
#define QUANTOPT_LIB_CODEGEN_CPU_OUTLIERS_H

#include "Emit/Emitter.h"
#include "Strategy.h"

namespace mlir::quantopt::cpu {

/// The weights that would let a 16-bit run overflow, as a sparse matrix in
/// compressed columns. Its product with the input is computed ahead of the
/// dense one, with lanes along the rows, and added in the epilogue. A single
/// row would leave those lanes idle, and takes the outliers one by one.
class Outliers {
public:
  /// The input as a matrix for each slice of the layer.
  struct Input {
    Value numSlices, numRows;
    function_ref<Value(Value slice, Value row)> getRow;
    /// Where in a row the bytes of a step lie.
    function_ref<Value(Value step)> getOffset;
  };

  /// Moves the outliers out of the panels of `layer`, if its strategy has any.
  Outliers(Emitter &e, LayerOpInterface layer, const Strategy &strategy);

  explicit operator bool() const { return starts != nullptr; }
  /// Emits the tasks that compute the product. Returns a view of it, by slice,
  /// row and column.
  View multiply(const Input &input);
  /// Adds the product of one row and one panel, which is counted across all
  /// slices, to the `sums` of that panel.
  void addToRow(Value row, function_ref<Value(Value step)> getOffset,
                Value panel, Value sums);

  /// The rows that share a pass over the outliers.
  static int64_t getRowsPerPass(int64_t rows);

private:
  void split(LayerOpInterface layer, const Strategy &strategy);
  Value loadIndex(Value table, Value position);
  /// Copies some rows to `[step][row][4]`.
  void transposeRows(const Input &input, Value slice, Value firstRow,
                     Value steps);
  /// Writes the sums of one column, counted across all slices, for those rows.
  void multiplyColumn(Value column, Value steps, Value sums);

  Emitter &e;
  DotInstruction instruction;
  int64_t numSteps = 0, numColumns = 0, width = 0, passRows = 0;
  /// An entry is a step, and four weights of which one is not zero.
  Value starts, entries;
  /// For each entry, which byte of its panel's step the weight was.
  std::vector<uint8_t> places;
};

} // namespace mlir::quantopt::cpu

#endif // QUANTOPT_LIB_CODEGEN_CPU_OUTLIERS_H
