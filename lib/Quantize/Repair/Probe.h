//===- Probe.h - Shows what each layer of a float model reads -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_QUANTIZE_REPAIR_PROBE_H
#define QUANTOPT_LIB_QUANTIZE_REPAIR_PROBE_H

#include "LayerBlocks.h"
#include "Measure.h"

namespace mlir::quantopt {

/// The input of a layer in one call.
class InputView {
public:
  InputView(const Layer &layer, const HostTensor &input);

  /// Channels-last, with any padding.
  ArrayRef<float> getValues() const { return getFloats(input); }
  /// How many rows the result has.
  int64_t countRows() const;
  /// Appends at most `count` windows, spread over the input, as `InputSample`
  /// holds them. The `seed` varies the choice. Takes constant weights.
  void appendRows(std::vector<float> &rows, int64_t count, uint64_t seed) const;
  /// The multiply-adds of the call.
  double countProducts() const;

private:
  const Layer &layer;
  const HostTensor &input;
  /// The sizes of the layer's result, without its channels.
  SmallVector<int64_t> rowSizes;
};

/// A block in float, with the input of each layer as a further result. Of a
/// product of two activations, as in attention, it shows only the input's
/// shape, and of a hidden layer nothing.
class Probe {
public:
  /// Takes the marks out of the `block`.
  static std::unique_ptr<Probe> create(LayerBlock &block, KernelCache &cache);

  Runner &getRunner() { return *runner; }
  /// Equal for the layers of the block that read the same values.
  std::optional<size_t> getInputNumber(size_t layer) const {
    return inputNumbers[layer];
  }

  /// Calls `visit` for each layer that it shows, on all cores, and returns the
  /// block's own results.
  FailureOr<Results>
  run(const BlockCall &call,
      function_ref<void(size_t layer, const HostTensor &input)> visit);

private:
  std::unique_ptr<Runner> runner;
  size_t numResults = 0;
  /// The result that holds the input of each layer.
  SmallVector<std::optional<size_t>> inputNumbers;
  /// For a layer whose rows the data chooses, the result that holds all rows.
  /// The layer's own result then has the first and the count of its rows.
  DenseMap<size_t, size_t> matrixNumbers;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_QUANTIZE_REPAIR_PROBE_H
