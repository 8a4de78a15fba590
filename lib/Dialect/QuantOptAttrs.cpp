//===- QuantOptAttrs.cpp - Attributes of the quantopt dialect -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Dialect/QuantOptOps.h"

#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

using namespace mlir;
using namespace mlir::quantopt;

using EmitErrorFn = function_ref<InFlightDiagnostic()>;

#include "QuantOpt/Dialect/QuantOptEnums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "QuantOpt/Dialect/QuantOptAttrs.cpp.inc"

void QuantOptDialect::registerAttributes() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "QuantOpt/Dialect/QuantOptAttrs.cpp.inc"
      >();
}

LogicalResult FormatAttr::verify(EmitErrorFn emitError, unsigned version) {
  if (version > kCurrent)
    return emitError() << "the module has format version " << version
                       << ", but this QuantOpt reads up to version " << kCurrent
                       << "; upgrade QuantOpt";
  return success();
}

//===----------------------------------------------------------------------===//
// ParamsAttr
//===----------------------------------------------------------------------===//

ParamsAttr ParamsAttr::get(MLIRContext *context, CodeType type,
                           ArrayRef<Grid> grids, ArrayRef<int64_t> axes) {
  SmallVector<double> scales;
  SmallVector<int64_t> zeroPoints;
  for (const Grid &grid : grids) {
    scales.push_back(grid.scale);
    zeroPoints.push_back(grid.zeroPoint);
  }
  if (llvm::all_equal(zeroPoints))
    zeroPoints.resize(1);
  return get(context, type.bits, type.isSigned, grids[0].min, grids[0].max,
             axes, DenseF64ArrayAttr::get(context, scales), zeroPoints);
}

IntegerType ParamsAttr::getStorageType() const {
  return IntegerType::get(getContext(), getCodeType().storageBits());
}

Grid ParamsAttr::getGrid(int64_t channel) const {
  ArrayRef<int64_t> zeroPoints = getZeroPoints();
  return {getScales()[getNumChannels() == 1 ? 0 : channel],
          zeroPoints[zeroPoints.size() == 1 ? 0 : channel], getMin(), getMax()};
}

SmallVector<Grid> ParamsAttr::getGrids() const {
  return llvm::map_to_vector(llvm::seq(getNumChannels()),
                             [&](int64_t channel) { return getGrid(channel); });
}

ParamsAttr ParamsAttr::withAxes(ArrayRef<int64_t> axes) const {
  return get(getContext(), getBits(), getIsSigned(), getMin(), getMax(), axes,
             getScales(), getZeroPoints());
}

LogicalResult ParamsAttr::verify(EmitErrorFn emitError, unsigned bits,
                                 bool isSigned, int64_t min, int64_t max,
                                 ArrayRef<int64_t> axes,
                                 DenseF64ArrayAttr scales,
                                 ArrayRef<int64_t> zeroPoints) {
  CodeType type{bits, isSigned};
  // params_c1
  for (double scale : scales.asArrayRef())
    if (!isValidScale(scale))
      return emitError() << "expected a finite, positive scale, but got "
                         << scale;
  // params_c2
  if (min > max || min < type.min() || max > type.max())
    return emitError() << "expected a range within " << type.str()
                       << ", but got [" << min << ", " << max << "]";
  // params_c3
  for (int64_t zeroPoint : zeroPoints)
    if (zeroPoint < type.min() || zeroPoint > type.max() ||
        (bits > 16 && zeroPoint != 0))
      return emitError() << "zero point " << zeroPoint << " is not valid for "
                         << type.str();
  // params_c4
  if (zeroPoints.size() != 1 && std::ssize(zeroPoints) != scales.size())
    return emitError() << "expected 1 or " << scales.size()
                       << " zero points, but got " << zeroPoints.size();
  // params_c5
  if (llvm::any_of(axes, [](int64_t axis) { return axis < 0; }) ||
      llvm::SetVector<int64_t>(llvm::from_range, axes).size() != axes.size())
    return emitError() << "expected distinct axes that are not negative";
  if (scales.empty() || (axes.empty() && scales.size() != 1))
    return emitError() << "expected one scale, or axes for the "
                       << scales.size() << " scales";
  return success();
}

LogicalResult ParamsAttr::verifyShape(EmitErrorFn emitError, Type type) const {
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

LogicalResult ParamsAttr::verifyCodes(EmitErrorFn emitError, Type type) const {
  if (getElementTypeOrSelf(type) != getStorageType())
    return emitError() << "expected " << getCodeType().str()
                       << " codes to be stored as " << getStorageType()
                       << ", but got " << getElementTypeOrSelf(type);
  return verifyShape(emitError, type);
}

static ParseResult parseNumber(AsmParser &parser, double &value) {
  return parser.parseFloat(value);
}

static ParseResult parseNumber(AsmParser &parser, int64_t &value) {
  return parser.parseInteger(value);
}

/// Parses `= 1` or `= [1, 2]`.
template <typename T>
static ParseResult parseValues(AsmParser &parser, SmallVector<T> &values) {
  auto parseOne = [&] { return parseNumber(parser, values.emplace_back()); };
  if (parser.parseEqual())
    return failure();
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

Attribute ParamsAttr::parse(AsmParser &parser, Type) {
  SMLoc loc = parser.getCurrentLocation();
  StringRef keyword;
  if (parser.parseLess() || parser.parseKeyword(&keyword))
    return {};
  std::optional<CodeType> type = CodeType::parse(keyword);
  if (!type) {
    parser.emitError(loc, "expected a code type such as u8 or i16, but got ")
        << keyword;
    return {};
  }

  int64_t min = type->min();
  int64_t max = type->max();
  if (succeeded(parser.parseOptionalKeyword("in")) &&
      (parser.parseLSquare() || parser.parseInteger(min) ||
       parser.parseComma() || parser.parseInteger(max) ||
       parser.parseRSquare()))
    return {};

  SmallVector<int64_t> axes, zeroPoints;
  SmallVector<double> scales;
  if (parser.parseComma() ||
      (succeeded(parser.parseOptionalKeyword("axes")) &&
       (parseValues(parser, axes) || parser.parseComma())))
    return {};
  if (parser.parseKeyword("scale") || parseValues(parser, scales))
    return {};
  if (parser.parseOptionalComma())
    zeroPoints.push_back(0);
  else if (parser.parseKeyword("zero_point") || parseValues(parser, zeroPoints))
    return {};
  if (parser.parseGreater())
    return {};
  return parser.getChecked<ParamsAttr>(
      loc, parser.getContext(), type->bits, type->isSigned, min, max,
      ArrayRef(axes), parser.getBuilder().getDenseF64ArrayAttr(scales),
      ArrayRef(zeroPoints));
}

void ParamsAttr::print(AsmPrinter &printer) const {
  CodeType type = getCodeType();
  printer << '<' << type.str();
  if (getMin() != type.min() || getMax() != type.max())
    printer << " in [" << getMin() << ", " << getMax() << ']';
  if (!isPerTensor())
    printer << ", axes = [" << getAxes() << ']';
  printer << ", scale = ";
  printValues(printer, getScales().asArrayRef());
  if (getZeroPoints() != ArrayRef<int64_t>{0}) {
    printer << ", zero_point = ";
    printValues(printer, getZeroPoints());
  }
  printer << '>';
}

//===----------------------------------------------------------------------===//
// HistogramAttr
//===----------------------------------------------------------------------===//

HistogramAttr HistogramAttr::get(MLIRContext *context,
                                 const Histogram &histogram) {
  Builder builder(context);
  SmallVector<int64_t> table;
  for (Histogram::Bin bin : histogram.getBins())
    table.append({bin.key, static_cast<int64_t>(bin.count)});
  auto type =
      RankedTensorType::get({std::ssize(table) / 2, 2}, builder.getI64Type());
  return get(context, builder.getF32FloatAttr(histogram.getMin()),
             builder.getF32FloatAttr(histogram.getMax()),
             DenseIntElementsAttr::get(type, table));
}

static std::optional<Histogram> readEqualBins(FloatAttr min, FloatAttr max,
                                              DenseIntElementsAttr counts) {
  return Histogram::fromEqualBins(min.getValue().convertToFloat(),
                                  max.getValue().convertToFloat(),
                                  llvm::to_vector(counts.getValues<int64_t>()));
}

Histogram HistogramAttr::getValue() const {
  if (getBins().getType().getRank() == 1)
    return *readEqualBins(getMin(), getMax(), getBins());
  auto table = getBins().getValues<uint64_t>();
  SmallVector<Histogram::Bin> bins;
  for (size_t i = 0; i < table.size(); i += 2)
    bins.push_back({static_cast<uint32_t>(table[i]), table[i + 1]});
  return {bins, getMin().getValue().convertToFloat(),
          getMax().getValue().convertToFloat()};
}

LogicalResult HistogramAttr::verify(EmitErrorFn emitError, FloatAttr min,
                                    FloatAttr max, DenseIntElementsAttr bins) {
  // histogram_c1
  for (FloatAttr bound : {min, max})
    if (!bound.getType().isF32() || !bound.getValue().isFinite() ||
        min.getValueAsDouble() > max.getValueAsDouble())
      return emitError() << "expected finite f32 bounds with min <= max";
  // histogram_c2
  ShapedType type = bins.getType();
  bool isKeyed = type.getRank() == 2 && type.getDimSize(1) == 2;
  if ((!isKeyed && type.getRank() != 1) ||
      !type.getElementType().isSignlessInteger(64))
    return emitError()
           << "expected bins of type tensor<Nx2xi64> or tensor<Nxi64>, but got "
           << type;
  // histogram_c3
  auto table = bins.getValues<int64_t>();
  for (size_t i = 0; isKeyed && i < table.size(); i += 2)
    if (!Histogram::isValidBin(table[i], table[i + 1],
                               min.getValue().convertToFloat(),
                               max.getValue().convertToFloat()))
      return emitError() << "bin " << table[i]
                         << " is empty or lies outside [min, max]";
  // histogram_c4
  if (!isKeyed && !readEqualBins(min, max, bins))
    return emitError() << "expected no negative count";
  return success();
}
