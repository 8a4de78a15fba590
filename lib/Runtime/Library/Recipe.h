//===- Recipe.h - Making one layout of weights from another ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_RUNTIME_LIBRARY_RECIPE_H
#define QUANTOPT_LIB_RUNTIME_LIBRARY_RECIPE_H

// Each target wants its weights in panels of its own, and a library stores only
// one set. This header is C, for the library, and C++, for the compiler, which
// tries each recipe before it relies on that.

#include <stdint.h>

/// Integers as `[group][panel][tap][step][width][depth]`. A column of the
/// matrix is a panel and a place in its width, and a channel is a step and a
/// place in its depth.
typedef struct {
  /// Where they start, among the stored or the derived bytes.
  int64_t offset;
  /// 1, 2 or 4.
  int64_t elementSize;
  int64_t panels, taps, steps, width, depth;
} Panels;

/// An element that does not follow the rule.
typedef struct {
  uint32_t index;
  int32_t value;
} Patch;

enum { kMaxMixedTaps = 9 };

/// Its tables are offsets into the stored bytes, or 0 if it has none.
typedef struct {
  Panels from, to;
  int64_t groups;
  /// What to flip in each element of the source, to read it as signed.
  int64_t signBit;
  /// An `int32_t` for each column of `to`, to add to the source.
  int64_t shifts;
  /// An `int32_t` for each tap of `to` and each of `from`, if each of the first
  /// is a weighted sum of the second.
  int64_t mixture;
  int64_t patches, numPatches;
} Recipe;

static inline int32_t loadElement(const char *data, int64_t size,
                                  int64_t index) {
  return size == 1   ? ((const int8_t *)data)[index]
         : size == 2 ? ((const int16_t *)data)[index]
                     : ((const int32_t *)data)[index];
}

static inline void storeElement(char *data, int64_t size, int64_t index,
                                int32_t value) {
  if (size == 1)
    ((int8_t *)data)[index] = (int8_t)value;
  else if (size == 2)
    ((int16_t *)data)[index] = (int16_t)value;
  else
    ((int32_t *)data)[index] = value;
}

static inline int64_t getTapSize(const Panels *layout) {
  return layout->steps * layout->width * layout->depth;
}

/// The index of the first tap and channel of a column.
static inline int64_t locateColumn(const Panels *layout, int64_t group,
                                   int64_t column) {
  int64_t panel = group * layout->panels + column / layout->width;
  return panel * layout->taps * getTapSize(layout) +
         column % layout->width * layout->depth;
}

/// From there to another channel. The depth is a power of two.
static inline int64_t locateChannel(const Panels *layout, int64_t channel) {
  return (channel & -layout->depth) * layout->width +
         (channel & (layout->depth - 1));
}

static inline int32_t loadSource(const Recipe *recipe, const char *stored,
                                 int64_t index) {
  int32_t value = loadElement(stored + recipe->from.offset,
                              recipe->from.elementSize, index);
  return value ^ (int32_t)recipe->signBit;
}

static inline void deriveColumn(Recipe recipe, const char *stored, char *result,
                                int64_t group, int64_t column) {
  const Panels *from = &recipe.from, *to = &recipe.to;
  int64_t source = locateColumn(from, group, column);
  int64_t target = locateColumn(to, group, column);
  int32_t shift = recipe.shifts
                      ? loadElement(stored + recipe.shifts, 4,
                                    group * to->panels * to->width + column)
                      : 0;
  for (int64_t channel = 0;
       channel < to->steps * to->depth && channel < from->steps * from->depth;
       ++channel) {
    int64_t read = source + locateChannel(from, channel);
    int64_t write = target + locateChannel(to, channel);
    int32_t taps[kMaxMixedTaps];
    for (int64_t tap = 0; tap < from->taps; ++tap) {
      int32_t value =
          loadSource(&recipe, stored, read + tap * getTapSize(from)) + shift;
      if (recipe.mixture)
        taps[tap] = value;
      else
        storeElement(result, to->elementSize, write + tap * getTapSize(to),
                     value);
    }
    for (int64_t tap = 0; recipe.mixture && tap < to->taps; ++tap) {
      int32_t sum = 0;
      for (int64_t own = 0; own < from->taps; ++own)
        sum += taps[own] *
               loadElement(stored + recipe.mixture, 4, tap * from->taps + own);
      storeElement(result, to->elementSize, write + tap * getTapSize(to), sum);
    }
  }
}

/// Writes over `result`, which starts as zeros. Those stay as the padding.
static inline void followRecipe(const Recipe *recipe, const char *stored,
                                char *result) {
  const Panels *from = &recipe->from, *to = &recipe->to;
  for (int64_t group = 0; group < recipe->groups; ++group)
    for (int64_t column = 0;
         column < to->panels * to->width && column < from->panels * from->width;
         ++column)
      deriveColumn(*recipe, stored, result, group, column);
  const Patch *patches = (const Patch *)(stored + recipe->patches);
  for (int64_t i = 0; i < recipe->numPatches; ++i)
    storeElement(result, to->elementSize, patches[i].index, patches[i].value);
}

#endif // QUANTOPT_LIB_RUNTIME_LIBRARY_RECIPE_H
