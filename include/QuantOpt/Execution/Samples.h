//===- Samples.h - From data files to batches, and back -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_EXECUTION_SAMPLES_H
#define QUANTOPT_EXECUTION_SAMPLES_H

#include "QuantOpt/Execution/Executable.h"
#include "QuantOpt/Support/NumPy.h"

namespace mlir::quantopt {

/// Feeds the arrays of data files to a function, one batch at a time.
///
/// An array that fits an argument's shape is one batch, which every call gets.
/// One with a longer or an extra leading axis is many.
class SampleStream {
public:
  /// With a file for each port, they bind in order. Otherwise an array binds by
  /// its name, or by being the only one that fits.
  static llvm::Expected<SampleStream> open(ArrayRef<std::string> paths,
                                           ArrayRef<Port> ports);

  int64_t getNumBatches() const { return numBatches; }
  /// Reads the next batch. It stays valid until the following call.
  llvm::Expected<SmallVector<TensorRef>> next();
  /// Reports the first NaN in the current batch.
  llvm::Error checkForNaN() const;
  /// Whether a result of this shape can be joined. After a short last batch,
  /// which is filled by repeating its rows, that takes a row for each of the
  /// input's.
  bool canJoin(ArrayRef<int64_t> resultShape) const;
  /// The shape of all batches' results, joined as the inputs were.
  SmallVector<int64_t> getJoinedShape(ArrayRef<int64_t> resultShape) const;

private:
  enum class Batching : uint8_t { Whole, MissingAxis, LongerAxis, ExtraAxis };
  struct Binding {
    Port port;
    ArrayReader reader;
    Batching batching;
  };

  static std::optional<Batching> getBatching(const ArrayReader &array,
                                             const Port &port);
  static llvm::Expected<size_t> choose(ArrayRef<ArrayReader> arrays,
                                       const Port &port, size_t position);
  llvm::Error bind(const Port &port, ArrayReader reader);

  std::vector<Binding> bindings;
  SmallVector<HostTensor> batch;
  int64_t numBatches = 1;
  int64_t numRead = 0;
  /// The rows that a short last batch has, and those that it should have.
  std::optional<std::pair<int64_t, int64_t>> lastRows;
  /// The widest batching among the inputs.
  Batching batching = Batching::Whole;
};

/// Replaces folders with their .npy and .npz files, in the order of their
/// names. Each element of the result is what `SampleStream::open` takes.
llvm::Expected<std::vector<std::vector<std::string>>>
listSampleFiles(ArrayRef<std::string> paths);

/// The NumPy type for a port. `bf16`, which NumPy lacks, widens to `float32`.
DType getDType(const Port &port);

/// Appends the elements of `tensor` as `getDType` describes them.
void appendElements(std::string &bytes, const HostTensor &tensor);

} // namespace mlir::quantopt

#endif // QUANTOPT_EXECUTION_SAMPLES_H
