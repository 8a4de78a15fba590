//===- Probe.h - Shows what each layer of a float model reads -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_QUANTIZE_REPAIR_PROBE_H
#define QUANTOPT_LIB_QUANTIZE_REPAIR_PROBE_H

#include "Measure.h"
#include "Plan/Layer.h"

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
  /// Those of the result, without its channels.
  SmallVector<int64_t> rowSizes;
};

/// The float function, with the input of each layer as a further result. Where
/// the weights are not constant, as in attention, that has only the largest
/// magnitude of each row.
class Probe {
public:
  static std::unique_ptr<Probe> create(func::FuncOp annotated,
                                       KernelCache &cache);

  /// The ports of the original function.
  ArrayRef<Port> getInputs() const { return runner->getEntryPoint().inputs; }
  ArrayRef<Port> getResults() const {
    return ArrayRef(runner->getEntryPoint().results).take_front(numResults);
  }

  Runner &getRunner() { return *runner; }
  /// The same for layers that read the same values.
  size_t getInputNumber(size_t layer) const { return inputNumbers[layer]; }

  /// Calls `visit` for each layer, on all cores, and returns the function's own
  /// results.
  FailureOr<Results>
  run(const Sample &sample,
      function_ref<void(size_t layer, const HostTensor &input)> visit);

private:
  std::unique_ptr<Runner> runner;
  size_t numResults = 0;
  /// The result that holds the input of each layer.
  SmallVector<size_t> inputNumbers;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_QUANTIZE_REPAIR_PROBE_H
