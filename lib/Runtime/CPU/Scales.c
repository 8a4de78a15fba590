//===- Scales.c - Settling the scales that a kernel guessed ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// See `quantopt.fit` for the rule, and `CodeGen/CPU/Speculation.cpp` for the
// kernel's part.

#include <stdint.h>

/// What the tasks of a kernel have noted of one sample. The records follow the
/// scales in memory.
typedef struct {
  /// As integers, the highest float is the largest signed one. The lowest is
  /// the largest unsigned one, if it is negative. A NaN is beyond both.
  float highest, lowest;
  /// The tasks that wrote the sample. The first is complemented, so that all
  /// four fields only ever rise from zero.
  uint32_t notFirstTask, endTask;
} Record;

typedef struct {
  int64_t first, count;
} Tasks;

[[gnu::noinline]] void quantopt_guess_scales(float *scales, int64_t count,
                                             float usual) {
  Record *records = (Record *)(scales + count);
  for (int64_t i = 0; i < count; ++i) {
    scales[i] = usual;
    records[i] = (Record){};
  }
}

static float getNeed(float value, float above, float below) {
  return value * (value > 0 ? above : below);
}

/// Gives the next sample whose guess was wrong its scale, and sets `tasks` to
/// those that have to run again. Returns false if there is no such sample.
[[gnu::noinline]] bool quantopt_settle_scale(float *scales, int64_t count,
                                             float above, float below,
                                             float least, float usual,
                                             int64_t *next, Tasks *tasks) {
  while (*next < count) {
    int64_t sample = (*next)++;
    Record record = ((Record *)(scales + count))[sample];
    float high = getNeed(record.highest, above, below);
    float low = getNeed(record.lowest, above, below);
    float need = high > low ? high : low;
    if (!__builtin_isfinite(record.highest) ||
        !__builtin_isfinite(record.lowest))
      scales[sample] = __builtin_nanf("");
    else if (need > usual || (need < least && need > 0))
      scales[sample] = need > 0x1p-60f ? need : 0x1p-60f;
    else
      continue;
    // A single sample has all tasks, which do not note that.
    if (record.endTask > 0)
      *tasks =
          (Tasks){~record.notFirstTask, record.endTask - ~record.notFirstTask};
    return true;
  }
  return false;
}
