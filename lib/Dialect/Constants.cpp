//===- Constants.cpp - Reading and making large constants -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Dialect/Resources.h"
#include "QuantOpt/Support/Storage.h"

#include "mlir/IR/AsmState.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/bit.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/xxhash.h"

#include <cstring>

using namespace mlir;
using namespace mlir::quantopt;

static_assert(llvm::endianness::native == llvm::endianness::little,
              "elements are read as the low bytes of an integer");

/// Constants up to this size stay inline, where they can be read.
static constexpr size_t kMaxInlineBytes = 4096;

size_t quantopt::getElementSize(Type type) {
  if (type.isIndex())
    return sizeof(int64_t);
  if (!type.isIntOrFloat())
    return 0;
  unsigned bits = type.getIntOrFloatBitWidth();
  return llvm::is_contained({1u, 8u, 16u, 32u, 64u}, bits)
             ? llvm::divideCeil(bits, 8)
             : 0;
}

ConstantData::ConstantData(ShapedType type, ArrayRef<char> bytes)
    : type(type), elementSize(getElementSize(type.getElementType())),
      stored(bytes) {}

std::optional<ConstantData> ConstantData::get(Attribute attr) {
  auto elements = dyn_cast_if_present<ElementsAttr>(attr);
  if (!elements)
    return std::nullopt;
  ConstantData data(elements.getShapedType(), {});
  if (data.elementSize == 0)
    return std::nullopt;

  if (auto resource = dyn_cast<DenseResourceElementsAttr>(attr)) {
    if (AsmResourceBlob *blob = resource.getRawHandle().getBlob())
      data.stored = blob->getData();
    data.reading = Storage::borrow(data.stored);
  } else if (auto dense = dyn_cast<DenseIntOrFPElementsAttr>(attr)) {
    if (data.type.getElementType().isInteger(1))
      llvm::append_range(data.expanded, dense.getValues<bool>());
    else if (!dense.isSplat())
      data.stored = dense.getRawData();
    else
      for (int64_t i = 0; i < data.size(); ++i)
        llvm::append_range(data.expanded, dense.getRawData());
  }
  if (data.getBytes().size() != data.size() * data.elementSize)
    return std::nullopt;
  return data;
}

static Attribute getConstant(Value value) {
  Attribute attr;
  matchPattern(value, m_Constant(&attr));
  return attr;
}

std::optional<ConstantData> ConstantData::get(Value value) {
  return get(getConstant(value));
}

static std::shared_ptr<const Storage> findDeferred(Attribute attr) {
  std::shared_ptr<const Storage> storage = findStorage(attr);
  return storage && storage->isDeferred() ? storage : nullptr;
}

bool ConstantData::isReadable(Attribute attr) {
  return findDeferred(attr) || get(attr);
}

bool ConstantData::isReadable(Value value) {
  return isReadable(getConstant(value));
}

uint64_t ConstantData::hash(Attribute attr) {
  if (std::shared_ptr<const Storage> storage = findStorage(attr))
    return storage->getHash();
  return llvm::xxh3_64bits(llvm::toStringRef(get(attr)->getBytes()));
}

static float widenBF16(uint16_t bits) {
  return llvm::bit_cast<float>(uint32_t{bits} << 16);
}

/// In the places of an f32, the bits of an f16 have an exponent that is 112 too
/// small. Subnormals are converted apart, as the CPU may flush those of f32.
static float widenF16(uint16_t bits) {
  uint32_t magnitude = bits & 0x7FFFU;
  uint32_t wide =
      (magnitude << 13) + ((magnitude >= 0x7C00 ? 224U : 112U) << 23);
  if (magnitude < 0x400)
    wide = llvm::bit_cast<uint32_t>(
        static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F);
  return llvm::bit_cast<float>(wide | (bits & 0x8000U) << 16);
}

float ConstantData::getFloat(int64_t index) const {
  if (elementSize == sizeof(float))
    return load<float>(index);
  if (elementSize == sizeof(double))
    return static_cast<float>(load<double>(index));
  if (type.getElementType().isBF16())
    return widenBF16(load<uint16_t>(index));
  if (type.getElementType().isF16())
    return widenF16(load<uint16_t>(index));
  auto floatType = cast<FloatType>(type.getElementType());
  APInt bits(floatType.getWidth(), getInteger(index, /*isSigned=*/false));
  return static_cast<float>(
      APFloat(floatType.getFloatSemantics(), bits).convertToDouble());
}

void quantopt::setInteger(MutableArrayRef<char> bytes, Type type, int64_t index,
                          int64_t value) {
  size_t size = getElementSize(type);
  std::memcpy(&bytes[index * size], &value, size);
}

void quantopt::setFloat(MutableArrayRef<char> bytes, Type type, int64_t index,
                        float value) {
  if (type.isF32())
    return setInteger(bytes, type, index, llvm::bit_cast<int32_t>(value));
  APFloat converted(value);
  bool losesInfo = false;
  converted.convert(cast<FloatType>(type).getFloatSemantics(),
                    APFloat::rmNearestTiesToEven, &losesInfo);
  setInteger(bytes, type, index, converted.bitcastToAPInt().getSExtValue());
}

ElementsAttr
quantopt::makeConstant(ShapedType type,
                       function_ref<void(MutableArrayRef<char>)> fill) {
  std::unique_ptr<llvm::WritableMemoryBuffer> buffer = Storage::allocate(
      type.getNumElements() * getElementSize(type.getElementType()));
  MutableArrayRef<char> bytes = buffer->getBuffer();
  llvm::fill(bytes, 0);
  fill(bytes);
  if (type.getElementType().isInteger(1))
    return DenseElementsAttr::get(
        type,
        ArrayRef(reinterpret_cast<const bool *>(bytes.data()), bytes.size()));
  if (bytes.size() <= kMaxInlineBytes)
    return DenseElementsAttr::getFromRawBuffer(type, bytes);
  return makeResource(type, std::move(buffer));
}

ElementsAttr quantopt::deriveConstant(ShapedType type, Attribute source,
                                      const Twine &recipe, Derivation derive) {
  std::shared_ptr<const Storage> storage = findDeferred(source);
  if (!storage)
    return makeConstant(type, [&](MutableArrayRef<char> bytes) {
      derive(*ConstantData::get(source), bytes);
    });
  auto resource = cast<DenseResourceElementsAttr>(source);
  ShapedType sourceType = resource.getType();
  std::string description =
      llvm::formatv("{0} {1} {2} {3}", resource.getRawHandle().getKey(),
                    sourceType, recipe, type);
  // This holds the storage itself, as the source's resource may be freed.
  auto fill = [storage, sourceType,
               derive = std::move(derive)](MutableArrayRef<char> bytes) {
    std::shared_ptr<const void> reading = Storage::borrow(storage->getBytes());
    derive({sourceType, storage->getBytes()}, bytes);
  };
  return makeResource(type, llvm::xxh3_64bits(description),
                      Storage::defer(type.getNumElements() *
                                         getElementSize(type.getElementType()),
                                     std::move(fill)));
}

template <float (*Widen)(uint16_t)>
static void widenElements(const ConstantData &halves,
                          MutableArrayRef<char> bytes) {
  constexpr int64_t kPartSize = 1 << 20;
  int64_t size = halves.size();
  forEachInParallel(
      llvm::divideCeilSigned(size, kPartSize),
      [&](int64_t part) {
        const char *source = halves.getBytes().data();
        auto *target = reinterpret_cast<float *>(bytes.data());
        int64_t end = std::min(size, (part + 1) * kPartSize);
        for (int64_t i = part * kPartSize; i < end; ++i)
          target[i] = Widen(llvm::support::endian::read16le(source + 2 * i));
      },
      size);
}

ElementsAttr quantopt::widenConstant(ElementsAttr halves) {
  return deriveConstant(
      halves.getShapedType().clone(Float32Type::get(halves.getContext())),
      halves, "widen",
      halves.getElementType().isBF16() ? widenElements<widenBF16>
                                       : widenElements<widenF16>);
}

SmallVector<int64_t> quantopt::getChannelStrides(ArrayRef<int64_t> shape,
                                                 ArrayRef<int64_t> axes) {
  SmallVector<int64_t> strides(shape.size());
  int64_t stride = 1;
  for (int64_t axis : llvm::reverse(axes)) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}
