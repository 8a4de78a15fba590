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

/// Feeds arrays to a function, one batch at a time. All samples come this way,
/// from files and from Python alike.
///
/// An array that fits an argument's shape is one batch, which every call gets.
/// One with a longer or an extra leading axis is many.
class SampleStream {
public:
  /// With a file for each port, they bind in order. Otherwise an array binds by
  /// its name, or by being the only one that fits.
  static llvm::Expected<SampleStream> open(ArrayRef<std::string> paths,
                                           ArrayRef<Port> ports);

  /// Binds arrays as those of one file do. `origin` names them in messages.
  static llvm::Expected<SampleStream>
  bindByName(std::vector<ArrayReader> arrays, ArrayRef<Port> ports,
             StringRef origin);
  /// Binds arrays in order, and ignores surplus ones such as labels.
  static llvm::Expected<SampleStream>
  bindInOrder(std::vector<ArrayReader> arrays, ArrayRef<Port> ports,
              StringRef origin);

  bool hasNext() const { return numRead < numBatches; }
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
    /// With one batch, the array is part of every batch.
    int64_t numBatches;
  };

  static std::optional<Batching> getBatching(const ArrayReader &array,
                                             const Port &port);
  static llvm::Expected<size_t> choose(ArrayRef<ArrayReader> arrays,
                                       const Port &port, size_t position);
  /// Takes one pool of arrays for all ports, or one for each.
  static llvm::Expected<SampleStream>
  bindPools(std::vector<std::vector<ArrayReader>> pools, ArrayRef<Port> ports,
            StringRef origin);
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

/// The batches of one stream after another, none of which holds a NaN.
class SampleSource {
public:
  /// Takes what `SampleStream::open` does, or folders of such files. Those are
  /// read in the order of their names, and opened only when their turn comes.
  static llvm::Expected<SampleSource> open(ArrayRef<std::string> paths,
                                           ArrayRef<Port> ports);
  explicit SampleSource(SampleStream only) : stream(std::move(only)) {}

  /// Gives nothing after the last batch. A batch stays valid until the next
  /// call.
  llvm::Expected<std::optional<SmallVector<TensorRef>>> next();

private:
  SampleSource() = default;

  ArrayRef<Port> ports;
  /// The files of the streams that are still to come, the last first.
  std::vector<std::vector<std::string>> pending;
  std::optional<SampleStream> stream;
};

/// The NumPy type for a port. `bf16`, which NumPy lacks, widens to `float32`.
DType getDType(const Port &port);
/// Its name in NumPy, or `bfloat16`.
std::string getTypeName(const Port &port);

/// Appends the elements of `tensor` as `getDType` describes them.
void appendElements(std::string &bytes, const HostTensor &tensor);

} // namespace mlir::quantopt

#endif // QUANTOPT_EXECUTION_SAMPLES_H
