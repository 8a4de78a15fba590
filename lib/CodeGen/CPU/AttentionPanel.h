//===- AttentionPanel.h - Attention with a query in each lane -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CODEGEN_CPU_ATTENTIONPANEL_H
#define QUANTOPT_LIB_CODEGEN_CPU_ATTENTIONPANEL_H

// A *panel* is as many queries as two registers have lanes. In both products,
// the keys and the values are broadcast. So the softmax runs down the lanes,
// and never across them:
//
//                    queries                        queries
//   broadcast key  [ scores  ]    broadcast channel  [ sums ]
//    ...                           of a value
//
// All buffers belong to the task, and hold 32-bit *words*: a float, or as many
// codes as an instruction multiplies in one lane.

#include "AttentionTasks.h"

namespace mlir::quantopt::cpu {

/// What the kernels that work on panels share.
class AttentionPanel {
public:
  using Values = Emitter::Values;

  static constexpr int64_t kVectors = 2;
  /// The words of keys that the second product takes at once. Their values and
  /// weights stay in the L1 cache, and any height of a tile divides it.
  static constexpr int64_t kBlockSteps = 48;
  /// Rows that lie far apart share few sets of the L1 cache, so more would
  /// evict one another.
  static constexpr int64_t kRowsAhead = 8;

protected:
  AttentionPanel(AttentionTasks &frame, const AttentionFrame::Batch &batch);

  /// Makes the queries from `first` on the panel.
  void selectQueries(Value first);
  Value clampQuery(Value number) {
    return e.min(e.add(panelStart, number), e.add(frame.numQueries, -1));
  }
  Type getSumType(const DotInstruction &instruction) {
    return instruction.isFloat ? f32 : word;
  }
  Value locate(Value buffer, Value row, int64_t pitch, int64_t column = 0) {
    return e.advance(buffer, word, e.add(e.mul(row, pitch), column));
  }
  /// The same for a buffer with a word for each query.
  Value locate(Value buffer, Value row) { return locate(buffer, row, width); }

  /// Joins the same lane of each of `rows` into a word.
  Value interleave(ValueRange rows);
  /// Transposes a matrix of words.
  void transpose(Value source, Value target, int64_t rows, int64_t columns);
  /// Takes and gives a row of sums for each of some `rows` of words.
  Values multiply(const DotInstruction &instruction, ValueRange start,
                  Value panel, Value numSteps, ValueRange rows,
                  Value stepStride);
  Value score(Value products, Value key);
  AttentionTasks::Range findOpenKeys();
  /// Writes the results of the panel, which `sums` has by channel, by way of
  /// the buffer `staged`.
  void storeRows(Value sums, Value staged);

  Emitter &e;
  AttentionTasks &frame;
  const AttentionFrame::Batch &batch;
  Type f32, word;
  int64_t lanes, width, tileRows;

private:
  Value gather(const View &view, Value key);

  Value panelStart;
  /// The extras that are the same for all keys; null for the others.
  Values queryExtras;
};

} // namespace mlir::quantopt::cpu

#endif // QUANTOPT_LIB_CODEGEN_CPU_ATTENTIONPANEL_H
