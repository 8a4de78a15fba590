//===- Samples.cpp - From data files to batches, and back -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Execution/Samples.h"

#include "QuantOpt/Dialect/Constants.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/APSInt.h"
#include "llvm/ADT/StringExtras.h"

#include <cmath>

using namespace mlir;
using namespace mlir::quantopt;
using llvm::createStringError;
using llvm::Error;
using llvm::Expected;

DType quantopt::getDType(const Port &port) {
  Type type = port.type.getElementType();
  if (isa<FloatType>(type))
    return {'f', type.isBF16() ? sizeof(float) : getElementSize(type)};
  if (type.isInteger(1))
    return {'b', 1};
  return {port.isUnsigned ? 'u' : 'i', getElementSize(type)};
}

std::string quantopt::getTypeName(const Port &port) {
  return port.type.getElementType().isBF16() ? "bfloat16"
                                             : getDType(port).str();
}

void quantopt::appendElements(std::string &bytes, const HostTensor &tensor) {
  if (!tensor.type.getElementType().isBF16()) {
    bytes += llvm::toStringRef(tensor.getBytes());
    return;
  }
  ConstantData data(tensor.type, tensor.getBytes());
  for (int64_t i = 0; i < data.size(); ++i) {
    auto word =
        std::bit_cast<std::array<char, sizeof(float)>>(data.getFloat(i));
    bytes.append(word.begin(), word.end());
  }
}

//===----------------------------------------------------------------------===//
// Binding
//===----------------------------------------------------------------------===//

/// Integers are not taken for floats: raw pixels would calibrate a model that
/// expects normalized ones without complaint.
static bool hasSuitableKind(const ArrayReader &array, const Port &port) {
  return StringRef("fiub").contains(array.type.kind) &&
         (array.type.kind == 'f') == (getDType(port).kind == 'f');
}

static std::string describe(DType type, ArrayRef<int64_t> shape) {
  return type.str() + " " + formatShape(shape);
}

std::optional<SampleStream::Batching>
SampleStream::getBatching(const ArrayReader &array, const Port &port) {
  ArrayRef<int64_t> actual = array.shape;
  ArrayRef<int64_t> wanted = port.type.getShape();
  auto fits = [](ArrayRef<int64_t> lhs, ArrayRef<int64_t> rhs) {
    return succeeded(verifyCompatibleShape(lhs, rhs));
  };
  if (!hasSuitableKind(array, port))
    return std::nullopt;
  if (fits(actual, wanted))
    return Batching::Whole;
  if (actual.empty())
    return std::nullopt;
  // One sample, saved without its batch axis.
  if (wanted.size() > 1 && fits(actual, wanted.drop_front()))
    return Batching::MissingAxis;
  if (fits(actual.drop_front(), wanted))
    return Batching::ExtraAxis;
  if (!wanted.empty() && wanted[0] > 0 &&
      fits(actual.drop_front(), wanted.drop_front()))
    return Batching::LongerAxis;
  return std::nullopt;
}

static Error reportMismatch(ArrayRef<ArrayReader> arrays, const Port &port) {
  std::string message = "input '" + port.name + "' expects " +
                        describe(getDType(port), port.type.getShape()) +
                        ", or several such batches along the first axis, but ";
  if (arrays.empty())
    return createStringError(message + "no array was given for it");
  auto found = llvm::map_range(arrays, [](const ArrayReader &array) {
    return array.describe() + " is " + describe(array.type, array.shape);
  });
  message += llvm::join(found, " and ");
  if (getDType(port).kind == 'f' &&
      llvm::all_of(arrays, [](const ArrayReader &array) {
        return StringRef("iu").contains(array.type.kind);
      }))
    return createStringError(
        message +
        "; convert the samples to floats, normalized as the model expects");
  if (arrays[0].type.kind == 'U')
    return createStringError(
        message + "; for files, give the path of one, or of a folder of them");

  ArrayRef<int64_t> wanted = port.type.getShape();
  for (const ArrayReader &array : arrays) {
    if (wanted.size() < 3 || array.shape.size() + 1 < wanted.size())
      continue;
    SmallVector<int64_t> image(
        ArrayRef(array.shape).take_back(wanted.size() - 1));
    SmallVector<int64_t> first = image, last = image;
    std::rotate(first.begin(), first.end() - 1, first.end());
    std::rotate(last.begin(), last.begin() + 1, last.end());
    auto fits = [&](ArrayRef<int64_t> shape) {
      return succeeded(verifyCompatibleShape(shape, wanted.drop_front()));
    };
    if (!fits(image) && (fits(first) || fits(last)))
      return createStringError(message + "; the model wants its channels " +
                               (fits(first) ? "first" : "last") +
                               ", so transpose the samples");
  }
  return createStringError(message);
}

Expected<size_t> SampleStream::choose(ArrayRef<ArrayReader> arrays,
                                      const Port &port, size_t position) {
  SmallVector<size_t> fitting;
  for (auto [index, array] : llvm::enumerate(arrays)) {
    // `numpy.savez` numbers the arrays that it is given by position.
    if (array.name == "arr_" + std::to_string(position) &&
        getBatching(array, port))
      return index;
    if (getBatching(array, port))
      fitting.push_back(index);
  }
  // A vector of labels can look like one sample without its batch axis.
  auto lacksAxis = [&](size_t index) {
    return getBatching(arrays[index], port) == Batching::MissingAxis;
  };
  if (!llvm::all_of(fitting, lacksAxis))
    llvm::erase_if(fitting, lacksAxis);
  if (fitting.empty())
    return reportMismatch(arrays, port);
  if (fitting.size() > 1)
    return createStringError("both " + arrays[fitting[0]].describe() + " and " +
                             arrays[fitting[1]].describe() + " fit input '" +
                             port.name + "'; name the right one '" + port.name +
                             "', or put files of samples in a folder");
  return fitting[0];
}

Error SampleStream::bind(const Port &port, ArrayReader reader) {
  std::optional<Batching> own = getBatching(reader, port);
  if (!own)
    return reportMismatch(reader, port);
  if (*own == Batching::MissingAxis) {
    reader.shape.insert(reader.shape.begin(), 1);
    return bind(port, std::move(reader));
  }
  // Whole batches would hide a difference of a few rows.
  for (const Binding &earlier : bindings)
    if (std::max(*own, earlier.batching) == Batching::LongerAxis &&
        port.type.getRank() > 0 && earlier.port.type.getRank() > 0 &&
        port.type.getDimSize(0) == earlier.port.type.getDimSize(0) &&
        reader.shape[0] != earlier.reader.shape[0] &&
        (*own == earlier.batching ||
         std::min(reader.shape[0], earlier.reader.shape[0]) <
             port.type.getDimSize(0)))
      return createStringError(reader.describe() + " holds " +
                               Twine(reader.shape[0]) +
                               " rows, but an earlier input holds " +
                               Twine(earlier.reader.shape[0]));
  SmallVector<int64_t> shape = reader.shape;
  int64_t count = 1;
  if (*own != Batching::Whole) {
    count = shape[0];
    if (*own == Batching::ExtraAxis)
      shape.erase(shape.begin());
    else
      count = llvm::divideCeilSigned(count, shape[0] = port.type.getDimSize(0));
    if (int64_t rest =
            *own == Batching::LongerAxis ? reader.shape[0] % shape[0] : 0)
      lastRows = {rest, shape[0]};
    if (numBatches != 1 && count != 1 && count != numBatches)
      return createStringError(reader.describe() + " holds " + Twine(count) +
                               " batches, but an earlier input holds " +
                               Twine(numBatches));
    if (count != 1)
      numBatches = count;
    batching = std::max(batching, *own);
  }
  bindings.push_back({port, std::move(reader), *own, count});
  return HostTensor::allocate(port.type.clone(shape))
      .moveInto(batch.emplace_back());
}

Expected<SampleStream> SampleStream::open(ArrayRef<std::string> paths,
                                          ArrayRef<Port> ports) {
  bool filePerPort = paths.size() == ports.size();
  std::vector<std::vector<ArrayReader>> pools(filePerPort ? paths.size() : 1);
  for (auto [index, path] : llvm::enumerate(paths)) {
    Expected<std::vector<ArrayReader>> arrays = ArrayReader::open(path);
    if (!arrays)
      return arrays.takeError();
    llvm::move(*arrays, std::back_inserter(pools[filePerPort ? index : 0]));
  }
  std::string origin = paths.empty() ? "" : "'" + paths[0] + "'";
  Expected<SampleStream> stream = bindPools(std::move(pools), ports, origin);
  if (stream && stream->numBatches == 0)
    return createStringError(origin + " holds no samples");
  return stream;
}

static Error reportUnstacked(StringRef origin, size_t count, const Port &port) {
  return createStringError(
      origin + " holds " + Twine(count) + " arrays that fit input '" +
      port.name + "'; stack the samples into one, or name the right one");
}

Expected<SampleStream> SampleStream::bindByName(std::vector<ArrayReader> arrays,
                                                ArrayRef<Port> ports,
                                                StringRef origin) {
  std::vector<std::vector<ArrayReader>> pools(1);
  pools[0] = std::move(arrays);
  return bindPools(std::move(pools), ports, origin);
}

Expected<SampleStream>
SampleStream::bindInOrder(std::vector<ArrayReader> arrays, ArrayRef<Port> ports,
                          StringRef origin) {
  if (arrays.size() < ports.size())
    return createStringError(origin + " has nothing for input '" +
                             ports[arrays.size()].name + "'");
  // Labels come once. Many arrays like the bound one are more samples.
  if (ports.size() == 1 && arrays.size() > 2 &&
      llvm::all_of(arrays, [&](const ArrayReader &array) {
        return getBatching(array, ports[0]);
      }))
    return reportUnstacked(origin, arrays.size(), ports[0]);
  SampleStream stream;
  for (auto [port, array] : llvm::zip_first(ports, arrays))
    if (Error error = stream.bind(port, std::move(array)))
      return error;
  return stream;
}

Expected<SampleStream>
SampleStream::bindPools(std::vector<std::vector<ArrayReader>> pools,
                        ArrayRef<Port> ports, StringRef origin) {
  bool filePerPort = pools.size() > 1;

  // Names go first, so that no other port takes a named array for its shape.
  std::vector<std::optional<ArrayReader>> named(ports.size());
  auto take = [](std::vector<ArrayReader> &pool, auto position) {
    ArrayReader reader = std::move(*position);
    pool.erase(position);
    return reader;
  };
  for (size_t i = 0; i < ports.size(); ++i) {
    std::vector<ArrayReader> &pool = pools[filePerPort ? i : 0];
    auto match = llvm::find_if(pool, [&](const ArrayReader &array) {
      return array.name == ports[i].name;
    });
    if (match != pool.end())
      named[i] = take(pool, match);
  }

  // Where some arrays are named for their inputs, the others are no inputs,
  // unless an input has no name of its own.
  bool goesByName = !filePerPort && llvm::any_of(named, [](const auto &reader) {
    return reader.has_value();
  });
  SampleStream stream;
  for (auto [i, reader] : llvm::enumerate(named)) {
    std::vector<ArrayReader> &pool = pools[filePerPort ? i : 0];
    if (!reader && goesByName && ports[i].name != "arg" + std::to_string(i))
      return createStringError(origin +
                               " names some inputs, but no array is named '" +
                               ports[i].name + "'");
    if (!reader) {
      Expected<size_t> index = choose(pool, ports[i], i);
      if (!index)
        return index.takeError();
      reader =
          take(pool, std::next(pool.begin(), static_cast<ptrdiff_t>(*index)));
    }
    if (Error error = stream.bind(ports[i], std::move(*reader)))
      return error;
  }
  // Unnamed arrays like the bound one may be more samples. Labels come once,
  // and can look like one sample without its batch axis.
  if (ports.size() == 1 && !pools[0].empty() &&
      stream.bindings[0].reader.name == "arr_0" &&
      llvm::all_of(pools[0], [&](const ArrayReader &array) {
        std::optional<Batching> own = getBatching(array, ports[0]);
        return own && (pools[0].size() > 1 || own != Batching::MissingAxis ||
                       stream.bindings[0].reader.shape[0] == 1);
      }))
    return reportUnstacked(origin, pools[0].size() + 1, ports[0]);
  return stream;
}

//===----------------------------------------------------------------------===//
// Reading
//===----------------------------------------------------------------------===//

static Type getElementType(DType type, MLIRContext *context) {
  Builder builder(context);
  if (type.kind != 'f')
    return builder.getIntegerType(8 * type.size);
  if (type.size == 2)
    return builder.getF16Type();
  return type.size == 4 ? builder.getF32Type() : builder.getF64Type();
}

/// Reads the elements of `tensor`, converting those of another width.
static Error readInto(ArrayReader &reader, const Port &port,
                      const HostTensor &tensor) {
  Type type = tensor.type.getElementType();
  Type storedType = getElementType(reader.type, type.getContext());
  if (storedType == type && reader.type == getDType(port))
    return reader.read(tensor.getBytes());
  Expected<HostTensor> stored = HostTensor::allocate(
      RankedTensorType::get(tensor.type.getShape(), storedType));
  if (!stored)
    return stored.takeError();
  if (Error error = reader.read(stored->getBytes()))
    return error;

  ConstantData data(stored->type, stored->getBytes());
  unsigned bits = type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
  // MLIR's integers have no sign, unless the port gives them one.
  bool mayBeSigned = bits > 1 && !port.isUnsigned;
  bool mayBeUnsigned = port.isUnsigned || port.scale == 0;
  for (int64_t i = 0; i < data.size(); ++i) {
    if (isa<FloatType>(type)) {
      setFloat(tensor.getBytes(), type, i, data.getFloat(i));
      continue;
    }
    int64_t value = data.getInteger(i, reader.type.kind == 'i');
    llvm::APSInt number(APInt(64, value),
                        /*isUnsigned=*/reader.type.kind != 'i');
    if (!(mayBeUnsigned && !number.isNegative() &&
          llvm::isUIntN(bits, value)) &&
        !(mayBeSigned && number.isRepresentableByInt64() &&
          llvm::isIntN(bits, value)))
      return createStringError(
          reader.describe() + " holds " + toString(number, 10) +
          ", which does not fit in " + getDType(port).str());
    setInteger(tensor.getBytes(), type, i, value);
  }
  return Error::success();
}

/// Fills `tensor` by repeating the few `rows` that are left.
static Error readShort(ArrayReader &reader, const Port &port,
                       const HostTensor &tensor, int64_t rows) {
  SmallVector<int64_t> shape(tensor.type.getShape());
  shape[0] = rows;
  Expected<HostTensor> rest = HostTensor::allocate(tensor.type.clone(shape));
  if (!rest)
    return rest.takeError();
  if (Error error = readInto(reader, port, *rest))
    return error;
  for (auto [index, byte] : llvm::enumerate(tensor.getBytes()))
    byte = rest->getBytes()[index % rest->getBytes().size()];
  return Error::success();
}

Expected<SmallVector<TensorRef>> SampleStream::next() {
  for (auto [binding, tensor] : llvm::zip_equal(bindings, batch)) {
    if (numRead > 0 && binding.numBatches == 1)
      continue;
    int64_t rows = binding.batching == Batching::LongerAxis
                       ? tensor.type.getDimSize(0)
                       : 0;
    int64_t left = rows > 0 ? binding.reader.shape[0] - numRead * rows : 0;
    if (Error error =
            left < rows ? readShort(binding.reader, binding.port, tensor, left)
                        : readInto(binding.reader, binding.port, tensor))
      return error;
  }
  ++numRead;
  return llvm::map_to_vector(batch, std::mem_fn(&HostTensor::getRef));
}

Error SampleStream::checkForNaN() const {
  for (auto [binding, tensor] : llvm::zip_equal(bindings, batch)) {
    bool isWhole = binding.numBatches == 1;
    if (!isa<FloatType>(tensor.type.getElementType()) ||
        (isWhole && numRead > 1))
      continue;
    ConstantData data(tensor.type, tensor.getBytes());
    for (int64_t i = 0; i < data.size(); ++i) {
      if (!std::isnan(data.getFloat(i)))
        continue;
      ArrayRef<int64_t> shape = binding.reader.shape;
      int64_t sample =
          ((numRead - 1) * data.size() + i) /
          llvm::product_of(shape.drop_front(shape.empty() ? 0 : 1));
      return createStringError("input '" + binding.port.name +
                               "' is NaN in sample " + Twine(sample) + " of " +
                               binding.reader.describe());
    }
  }
  return Error::success();
}

bool SampleStream::canJoin(ArrayRef<int64_t> resultShape) const {
  return !lastRows ||
         (batching == Batching::LongerAxis && !resultShape.empty() &&
          resultShape[0] == lastRows->second);
}

SmallVector<int64_t>
SampleStream::getJoinedShape(ArrayRef<int64_t> resultShape) const {
  SmallVector<int64_t> shape(resultShape);
  if (batching == Batching::LongerAxis && !shape.empty())
    shape[0] = shape[0] * numBatches -
               (lastRows ? lastRows->second - lastRows->first : 0);
  else if (batching != Batching::Whole)
    shape.insert(shape.begin(), numBatches);
  return shape;
}
