//===- QuantOptAttrs.cpp - Attributes of the quantopt dialect -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QuantOpt/Dialect/Migration.h"
#include "QuantOpt/Dialect/QuantOptOps.h"
#include "QuantOpt/Numerics/Runs.h"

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

Attribute QuantOptDialect::parseAttribute(DialectAsmParser &parser,
                                          Type type) const {
  if (succeeded(parser.parseOptionalKeyword(kFormat1EncodingMnemonic)))
    return EncodingAttr::parse(parser, type);
  SMLoc loc = parser.getCurrentLocation();
  StringRef mnemonic;
  Attribute attr;
  if (!generatedAttributeParser(parser, &mnemonic, type, attr).has_value())
    parser.emitError(loc, "unknown attribute '") << mnemonic << "'";
  return attr;
}

void QuantOptDialect::printAttribute(Attribute attr,
                                     DialectAsmPrinter &printer) const {
  (void)generatedAttributePrinter(attr, printer);
}

LogicalResult FormatAttr::verify(EmitErrorFn emitError, unsigned version) {
  if (version > kCurrent)
    return emitError() << "the module has format version " << version
                       << ", but this QuantOpt reads up to version " << kCurrent
                       << "; upgrade QuantOpt";
  return success();
}

LogicalResult KernelAttr::verify(EmitErrorFn emitError, KernelKind kind,
                                 unsigned operandBits, unsigned runSteps,
                                 unsigned denseBits, uint64_t, bool paired) {
  // kernel_c1
  if (!llvm::is_contained({8u, 16u, 32u, 64u}, operandBits) || denseBits > 8)
    return emitError() << "expected operands of 8, 16, 32 or 64 bits, and at "
                          "most 8 dense bits";
  // kernel_c2
  if (runSteps > Runs::kMaxSteps ||
      (runSteps > 0 && (kind != KernelKind::Panels || operandBits != 8)))
    return emitError() << "expected run_steps of at most " << Runs::kMaxSteps
                       << ", and only for panels of bytes";
  if (paired && (operandBits != 8 || runSteps > 0 ||
                 (kind != KernelKind::Panels && kind != KernelKind::Groups)))
    return emitError() << "expected only panels or groups of bytes to be "
                          "paired, and no runs";
  return success();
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
