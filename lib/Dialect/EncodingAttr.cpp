//===- EncodingAttr.cpp - How codes stand for values ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Dialect/QuantOptOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;
using namespace mlir::quantopt;

using EmitErrorFn = function_ref<InFlightDiagnostic()>;

/// Keeps the number of elements in a block far from overflow.
static constexpr uint64_t kMaxBlockElements = uint64_t{1} << 40;

EncodingAttr EncodingAttr::get(MLIRContext *context, CodeType type,
                               ArrayRef<Grid> grids, ArrayRef<int64_t> axes) {
  SmallVector<double> scales;
  SmallVector<int64_t> zeroPoints;
  for (const Grid &grid : grids) {
    scales.push_back(grid.scale);
    zeroPoints.push_back(grid.zeroPoint);
  }
  if (llvm::all_equal(zeroPoints))
    zeroPoints.resize(1);
  return get(context, ElementKind::Integer, type.bits, type.isSigned,
             grids[0].min, grids[0].max, axes, /*block=*/{}, ScaleKind::Listed,
             DenseF64ArrayAttr::get(context, scales), zeroPoints);
}

/// Blocks of 1 are the default, and have one spelling.
static ArrayRef<int64_t> dropIfAllOnes(ArrayRef<int64_t> block) {
  return llvm::count(block, 1) == std::ssize(block) ? ArrayRef<int64_t>()
                                                    : block;
}

/// In the order of `ScaleKind`, after `Listed`.
static constexpr StringLiteral kScaleNames[] = {"f32", "bf16", "e8m0_floor",
                                                "e8m0_ceil", "e4m3"};

StringRef quantopt::stringifyScaleKind(ScaleKind kind) {
  return kScaleNames[llvm::to_underlying(kind) - 1];
}

ByteFormat quantopt::getByteFormat(ElementKind kind) {
  constexpr ByteFormat kFormats[] = {kE4M3, kE5M2, kE2M1, kNF4};
  return kFormats[llvm::to_underlying(kind) - 1];
}

static EncodingAttr getWithScaleTensor(MLIRContext *context, ElementKind kind,
                                       const BlockFormat &format, int64_t min,
                                       ArrayRef<int64_t> blockShape) {
  SmallVector<int64_t> axes, block;
  for (auto [axis, size] : llvm::enumerate(blockShape)) {
    if (size == EncodingAttr::kWholeAxis)
      continue;
    axes.push_back(static_cast<int64_t>(axis));
    block.push_back(size);
  }
  DenseF64ArrayAttr factor;
  if (format.scaleKind == ScaleKind::E4M3)
    factor = DenseF64ArrayAttr::get(context, {double{format.tensorScale}});
  return EncodingAttr::get(context, kind, format.type.bits,
                           format.type.isSigned, min, format.type.max(), axes,
                           dropIfAllOnes(block), format.scaleKind, factor,
                           /*zeroPoints=*/{int64_t{0}});
}

EncodingAttr EncodingAttr::getForBlocks(MLIRContext *context, ElementKind kind,
                                        ArrayRef<int64_t> blockShape) {
  return getWithScaleTensor(
      context, kind, {{}, {8, /*isSigned=*/true}, ScaleKind::F32},
      kind == ElementKind::Integer ? -INT8_MAX : INT8_MIN, blockShape);
}

EncodingAttr EncodingAttr::getForBlocks(MLIRContext *context, ElementKind kind,
                                        const BlockFormat &format,
                                        ArrayRef<int64_t> blockShape) {
  return getWithScaleTensor(context, kind, format, format.type.min(),
                            blockShape);
}

EncodingAttr EncodingAttr::getForRows(MLIRContext *context, int64_t rank,
                                      int64_t size, ElementKind kind) {
  SmallVector<int64_t> block(rank, 1);
  block.back() = size;
  return getForBlocks(context, kind, block);
}

EncodingAttr EncodingAttr::getRaw(MLIRContext *context, CodeType type,
                                  int64_t zeroPoint) {
  return get(context, type, Grid{1, zeroPoint, type.min(), type.max()});
}

std::string EncodingAttr::getElementName() const {
  return isInteger() ? getCodeType().str() : stringifyEnum(getKind()).str();
}

BlockFormat EncodingAttr::getBlockFormat() const {
  return {isInteger() ? ByteFormat{static_cast<float>(getMax())}
                      : getByteFormat(getKind()),
          getCodeType(), getScaleKind(),
          getScales() ? static_cast<float>(getScales()[0]) : 1};
}

Type EncodingAttr::getScaleType() const {
  if (getScaleKind() == ScaleKind::F32)
    return Float32Type::get(getContext());
  return IntegerType::get(getContext(), getBlockFormat().getScaleBits());
}

bool EncodingAttr::isForGroups(ArrayRef<int64_t> shape) const {
  if (!hasScaleTensor() || shape.size() != 2 || *llvm::min_element(shape) < 1 ||
      (!isPerTensor() && getAxes().back() > 1))
    return false;
  SmallVector<int64_t> block = getBlockShape(shape);
  return block[1] == 1 &&
         std::min(block[0], shape[0]) <= getBlockFormat().getMaxGroupSize();
}

SmallVector<int64_t>
EncodingAttr::getBlockShape(ArrayRef<int64_t> shape) const {
  auto block = llvm::map_to_vector(
      shape, [](int64_t size) { return std::max<int64_t>(size, 1); });
  for (auto [index, axis] : llvm::enumerate(getAxes()))
    block[axis] = getBlock().empty() ? 1 : getBlock()[index];
  return block;
}

IntegerType EncodingAttr::getStorageType() const {
  return IntegerType::get(getContext(), getCodeType().storageBits());
}

Grid EncodingAttr::getGrid(int64_t channel) const {
  ArrayRef<int64_t> zeroPoints = getZeroPoints();
  return {getScales()[getNumChannels() == 1 ? 0 : channel],
          zeroPoints[zeroPoints.size() == 1 ? 0 : channel], getMin(), getMax()};
}

SmallVector<Grid> EncodingAttr::getGrids() const {
  return llvm::map_to_vector(llvm::seq(getNumChannels()),
                             [&](int64_t channel) { return getGrid(channel); });
}

EncodingAttr EncodingAttr::withAxes(ArrayRef<int64_t> axes) const {
  return get(getContext(), getKind(), getBits(), getIsSigned(), getMin(),
             getMax(), axes, getBlock(), getScaleKind(), getScales(),
             getZeroPoints());
}

EncodingAttr EncodingAttr::withRange(int64_t min, int64_t max) const {
  return get(getContext(), getKind(), getBits(), getIsSigned(), min, max,
             getAxes(), getBlock(), getScaleKind(), getScales(),
             getZeroPoints());
}

//===----------------------------------------------------------------------===//
// Verification
//===----------------------------------------------------------------------===//

static LogicalResult verifyListedScales(EmitErrorFn emitError,
                                        ArrayRef<double> scales,
                                        ArrayRef<int64_t> axes,
                                        size_t numZeroPoints) {
  // encoding_c1
  for (double scale : scales)
    if (!isValidScale(scale))
      return emitError() << "expected a finite, positive scale, but got "
                         << scale;
  // encoding_c4
  if (numZeroPoints != 1 && numZeroPoints != scales.size())
    return emitError() << "expected 1 or " << scales.size()
                       << " zero points, but got " << numZeroPoints;
  // encoding_c5
  if (scales.empty() || (axes.empty() && scales.size() != 1))
    return emitError() << "expected one scale, or axes for the "
                       << scales.size() << " scales";
  return success();
}

LogicalResult EncodingAttr::verify(EmitErrorFn emitError, ElementKind kind,
                                   unsigned bits, bool isSigned, int64_t min,
                                   int64_t max, ArrayRef<int64_t> axes,
                                   ArrayRef<int64_t> block, ScaleKind scaleKind,
                                   DenseF64ArrayAttr scales,
                                   ArrayRef<int64_t> zeroPoints) {
  CodeType type{bits, isSigned};
  bool isInteger = kind == ElementKind::Integer;
  // encoding_c2
  if (min > max || min < type.min() || max > type.max())
    return emitError() << "expected a range within " << type.str()
                       << ", but got [" << min << ", " << max << "]";
  // encoding_c3
  for (int64_t zeroPoint : zeroPoints)
    if (zeroPoint < type.min() || zeroPoint > type.max() ||
        (bits > 16 && zeroPoint != 0))
      return emitError() << "zero point " << zeroPoint << " is not valid for "
                         << type.str();
  // encoding_c5
  if (llvm::any_of(axes, [](int64_t axis) { return axis < 0; }) ||
      llvm::SetVector<int64_t>(llvm::from_range, axes).size() != axes.size())
    return emitError() << "expected distinct axes that are not negative";
  // encoding_c6
  bool isListed = scaleKind == ScaleKind::Listed;
  if (isListed && (!isInteger || !block.empty()))
    return emitError() << "expected a tensor of scales, as with 'scale = f32', "
                          "for floats and for blocks larger than 1";
  if (isListed)
    return verifyListedScales(emitError, scales, axes, zeroPoints.size());
  // encoding_c7
  if (!block.empty() &&
      (block.size() != axes.size() || *llvm::min_element(block) < 1))
    return emitError() << "expected a positive block size for each of the "
                       << axes.size() << " axes, but got [" << block << "]";
  // encoding_c8
  bool hasRange =
      max > 0 && (min == -max || (min == type.min() && max == type.max()));
  if (!llvm::is_sorted(axes) || bits > 8 ||
      zeroPoints != ArrayRef<int64_t>{0} || !hasRange)
    return emitError() << "expected a tensor of scales to go with ascending "
                          "axes, no listed zero point, and a whole or "
                          "symmetric range of at most 8 bits";
  // encoding_c9
  if (scaleKind != ScaleKind::F32 && scaleKind != ScaleKind::BF16 &&
      (isInteger || kind == ElementKind::NF4))
    return emitError() << "expected scales of 8 bits to go with floats";
  if (scales)
    return verifyListedScales(emitError, scales, /*axes=*/{}, 1);
  return success();
}

LogicalResult EncodingAttr::verifyBlocks(EmitErrorFn emitError,
                                         ShapedType type) const {
  if (!hasScaleTensor())
    return emitError() << "expected an encoding with 'scale = f32'";
  bool fits = type.getRank() > 0 &&
              (getAxes().empty() || getAxes().back() < type.getRank());
  for (int64_t axis = 0; axis < type.getRank(); ++axis)
    fits &= !type.isDynamicDim(axis) || llvm::is_contained(getAxes(), axis);
  if (!fits)
    return emitError() << "expected axes of " << type
                       << " that leave out only static ones, but got ["
                       << getAxes() << "]";
  uint64_t elements = 1;
  for (int64_t size : getBlockShape(type.getShape()))
    elements = llvm::SaturatingMultiply<uint64_t>(elements, size);
  if (elements > kMaxBlockElements)
    return emitError() << "expected at most 2^40 elements in a block";
  return success();
}

LogicalResult EncodingAttr::verifyShape(EmitErrorFn emitError,
                                        Type type) const {
  if (hasScaleTensor())
    return emitError() << "expected an encoding that lists its scales";
  auto shaped = dyn_cast<ShapedType>(type);
  int64_t numChannels = 1;
  for (int64_t axis : getAxes()) {
    if (!shaped || axis >= shaped.getRank() || shaped.isDynamicDim(axis))
      return emitError() << "axis " << axis << " is not a static axis of "
                         << type;
    numChannels *= shaped.getDimSize(axis);
  }
  if (numChannels != getNumChannels())
    return emitError() << "expected " << numChannels << " scales for axes ["
                       << getAxes() << "], but got " << getNumChannels();
  return success();
}

LogicalResult EncodingAttr::verifyCodes(EmitErrorFn emitError,
                                        Type type) const {
  if (getElementTypeOrSelf(type) != getStorageType())
    return emitError() << "expected " << getCodeType().str()
                       << " codes to be stored as " << getStorageType()
                       << ", but got " << getElementTypeOrSelf(type);
  return verifyShape(emitError, type);
}

//===----------------------------------------------------------------------===//
// Syntax
//===----------------------------------------------------------------------===//

static ParseResult parseNumber(AsmParser &parser, double &value) {
  return parser.parseFloat(value);
}

static ParseResult parseNumber(AsmParser &parser, int64_t &value) {
  return parser.parseInteger(value);
}

/// Parses `1` or `[1, 2]`.
template <typename T>
static ParseResult parseValues(AsmParser &parser, SmallVector<T> &values) {
  auto parseOne = [&] { return parseNumber(parser, values.emplace_back()); };
  if (parser.parseOptionalLSquare())
    return parseOne();
  return failure(parser.parseCommaSeparatedList(parseOne) ||
                 parser.parseRSquare());
}

template <typename T>
static void printValues(AsmPrinter &printer, ArrayRef<T> values) {
  printer << (values.size() == 1 ? "" : "[");
  llvm::interleaveComma(values, printer);
  printer << (values.size() == 1 ? "" : "]");
}

/// Parses `name = [1, 2],` if that comes next.
static ParseResult parseOptionalList(AsmParser &parser, StringRef name,
                                     SmallVector<int64_t> &values) {
  if (parser.parseOptionalKeyword(name))
    return success();
  return failure(parser.parseEqual() || parseValues(parser, values) ||
                 parser.parseComma());
}

/// Parses `0.5`, `[0.5, 2.0]`, `bf16` or `e4m3 * 0.5`.
static ParseResult parseScales(AsmParser &parser, ScaleKind &kind,
                               SmallVector<double> &scales) {
  StringRef name;
  if (parser.parseOptionalKeyword(&name))
    return parseValues(parser, scales);
  const auto *found = llvm::find(kScaleNames, name);
  if (found == std::end(kScaleNames))
    return parser.emitError(parser.getCurrentLocation(),
                            "expected scales that are listed, or one of: ")
           << llvm::join(ArrayRef(kScaleNames), ", ");
  kind = static_cast<ScaleKind>(found - kScaleNames + 1);
  return failure(
      kind == ScaleKind::E4M3 &&
      (parser.parseStar() || parser.parseFloat(scales.emplace_back())));
}

Attribute EncodingAttr::parse(AsmParser &parser, Type) {
  SMLoc loc = parser.getCurrentLocation();
  StringRef keyword;
  if (parser.parseLess() || parser.parseKeyword(&keyword))
    return {};
  ElementKind kind =
      symbolizeElementKind(keyword).value_or(ElementKind::Integer);
  bool isInteger = kind == ElementKind::Integer;
  std::optional<CodeType> type = CodeType::parse(
      isInteger                                               ? keyword
      : kind == ElementKind::E2M1 || kind == ElementKind::NF4 ? "u4"
                                                              : "i8");
  if (!type) {
    parser.emitError(loc,
                     "expected a code type such as u8, i16 or e4m3, but got ")
        << keyword;
    return {};
  }

  int64_t min = type->min();
  int64_t max = type->max();
  if (isInteger && succeeded(parser.parseOptionalKeyword("in")) &&
      (parser.parseLSquare() || parser.parseInteger(min) ||
       parser.parseComma() || parser.parseInteger(max) ||
       parser.parseRSquare()))
    return {};

  SmallVector<int64_t> axes, block, zeroPoints;
  if (parser.parseComma() || parseOptionalList(parser, "axes", axes) ||
      parseOptionalList(parser, "block", block) ||
      parser.parseKeyword("scale") || parser.parseEqual())
    return {};
  ScaleKind scaleKind = ScaleKind::Listed;
  SmallVector<double> scales;
  if (parseScales(parser, scaleKind, scales))
    return {};
  if (parser.parseOptionalComma())
    zeroPoints.push_back(0);
  else if (parser.parseKeyword("zero_point") || parser.parseEqual() ||
           parseValues(parser, zeroPoints))
    return {};
  if (parser.parseGreater())
    return {};
  return parser.getChecked<EncodingAttr>(
      loc, parser.getContext(), kind, type->bits, type->isSigned, min, max,
      ArrayRef(axes), dropIfAllOnes(block), scaleKind,
      scales.empty() ? DenseF64ArrayAttr()
                     : parser.getBuilder().getDenseF64ArrayAttr(scales),
      ArrayRef(zeroPoints));
}

void EncodingAttr::print(AsmPrinter &printer) const {
  CodeType type = getCodeType();
  printer << '<' << getElementName();
  if (getMin() != type.min() || getMax() != type.max())
    printer << " in [" << getMin() << ", " << getMax() << ']';
  if (!isPerTensor())
    printer << ", axes = [" << getAxes() << ']';
  if (!getBlock().empty())
    printer << ", block = [" << getBlock() << ']';
  printer << ", scale = ";
  if (hasScaleTensor())
    printer << stringifyScaleKind(getScaleKind()) << (getScales() ? " * " : "");
  if (getScales())
    printValues(printer, getScales().asArrayRef());
  if (getZeroPoints() != ArrayRef<int64_t>{0}) {
    printer << ", zero_point = ";
    printValues(printer, getZeroPoints());
  }
  printer << '>';
}
