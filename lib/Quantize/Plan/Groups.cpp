//===- Groups.cpp - Formats for weights in groups -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Groups.h"

#include "QuantOpt/Dialect/Constants.h"
#include "QuantOpt/Numerics/BitPlanes.h"
#include "QuantOpt/Transforms/TensorBuilder.h"

using namespace mlir;
using namespace mlir::quantopt;

static constexpr CodeType kNibble{4, /*isSigned=*/false},
    kByte{8, /*isSigned=*/true};
static constexpr std::pair<StringLiteral, GroupFormat> kNamedFormats[] = {
    {"nf4", {ElementKind::NF4, kNibble, ScaleKind::BF16, 64}},
    {"mxfp4", {ElementKind::E2M1, kNibble, ScaleKind::E8M0Floor, 32}},
    {"mxfp8", {ElementKind::E4M3, kByte, ScaleKind::E8M0Floor, 32}},
    {"nvfp4", {ElementKind::E2M1, kNibble, ScaleKind::E4M3, 16}}};

bool GroupFormat::isName(StringRef name) {
  return llvm::is_contained(llvm::make_first_range(kNamedFormats), name);
}

llvm::Expected<GroupFormat> GroupFormat::get(StringRef name, int64_t size) {
  for (auto [own, format] : kNamedFormats) {
    if (name != own)
      continue;
    if (size != 0 && size != format.size && format.scaleKind != ScaleKind::BF16)
      return llvm::createStringError("'" + name + "' has groups of " +
                                     Twine(format.size) + ", and not of " +
                                     Twine(size));
    format.size = size > 0 ? size : format.size;
    return format;
  }
  std::optional<CodeType> type = CodeType::parse(name);
  if (!type || type->bits > 8 || size <= 0)
    return llvm::createStringError("weights in groups are i2 to i8, u2 to u8, "
                                   "nf4, mxfp4, mxfp8 or nvfp4, but got '" +
                                   name + "'");
  return GroupFormat{.type = *type, .size = size};
}

std::optional<GroupFormat> GroupFormat::parse(StringRef word) {
  auto [name, digits] = word.split('g');
  uint32_t size = 0;
  if (name != word && (digits.getAsInteger(10, size) || size == 0))
    return std::nullopt;
  return llvm::expectedToOptional(get(name, size));
}

std::string GroupFormat::describe(EncodingAttr encoding) {
  for (auto [name, format] : kNamedFormats)
    if (format.kind == encoding.getKind() &&
        format.scaleKind == encoding.getScaleKind() &&
        encoding.getBlock() == ArrayRef<int64_t>{format.size, 1})
      return name.str();
  if (encoding.getAxes().size() < 2)
    return encoding.getElementName() + " packed";
  return encoding.getElementName() + "g" +
         std::to_string(encoding.getBlockShape({1, 1})[0]);
}

BlockFormat GroupFormat::getBlockFormat() const {
  return {kind == ElementKind::Integer
              ? ByteFormat{static_cast<float>(type.max())}
              : getByteFormat(kind),
          type, scaleKind};
}

double GroupFormat::countBits(int64_t depth) const {
  BlockFormat format = getBlockFormat();
  int64_t each = format.getScaleBits() + (format.hasZeroPoints() ? 8 : 0);
  return static_cast<double>(8 * BitPlanes{type.bits}.countBytes(depth) +
                             llvm::divideCeilSigned(depth, size) * each);
}

EncodingAttr GroupFormat::getEncoding(MLIRContext *context, int64_t depth,
                                      float tensorScale) const {
  BlockFormat format = getBlockFormat();
  format.tensorScale = tensorScale;
  return EncodingAttr::getForBlocks(
      context, kind, format,
      {size > depth ? EncodingAttr::kWholeAxis : size, 1});
}

SmallVector<GroupFormat>
quantopt::listFormats(int64_t size, const DeploymentProfile &profile) {
  // Smaller groups would slow the kernels down.
  static constexpr int64_t kSizes[] = {GroupFormat::kWholeColumn, 128, 64, 32};
  SmallVector<GroupFormat> formats;
  // NormalFloat4's levels suit rotated weights, but are too large for 16-bit
  // sums.
  if (profile.getWordSums() == WordSums::none)
    for (int64_t own :
         size > 0 ? ArrayRef(size) : ArrayRef(kSizes).drop_front())
      formats.push_back(cantFail(GroupFormat::get("nf4", own)));
  for (unsigned bits = 2; bits <= 8; ++bits)
    for (int64_t own : size > 0 ? ArrayRef(size) : ArrayRef(kSizes))
      formats.push_back({.type = {bits, /*isSigned=*/true}, .size = own});
  llvm::erase_if(formats, [&](const GroupFormat &format) {
    return !format.isAllowedBy(profile);
  });
  return formats;
}

std::vector<Offer> quantopt::measureFormats(const LayerMatrix &matrix,
                                            ArrayRef<GroupFormat> formats) {
  int64_t depth = matrix.channels, columns = matrix.getColumns();
  // As many columns as are rounded at once show a format's error well enough.
  LayerMatrix part{.channels = depth, .weights = {}};
  for (int64_t i = 0, count = std::min(kLanes, columns); i < count; ++i)
    llvm::append_range(
        part.weights,
        ArrayRef(matrix.weights).slice(i * columns / count * depth, depth));
  std::vector<Offer> offers;
  for (const GroupFormat &format : formats) {
    if (!format.fits(depth))
      offers.push_back({HUGE_VAL, HUGE_VAL});
    else
      offers.push_back({format.countBits(depth) * static_cast<double>(columns),
                        GroupRounder(part, format.getBlockFormat(), format.size)
                            .roundToNearest(part)});
  }
  return offers;
}

void quantopt::writeGroups(LayerPlan &plan, EncodingAttr encoding,
                           const GroupedWeights &weights) {
  Type byte = IntegerType::get(encoding.getContext(), 8);
  int64_t columns = weights.columns;
  plan.weights = encoding;
  plan.codes = packCodes(
      encoding, {RankedTensorType::get(
                     {std::ssize(weights.codes) / columns, columns}, byte),
                 weights.codes});
  auto collect = [&](Type type, auto member) {
    return makeConstant(
        RankedTensorType::get({std::ssize(weights.blocks) / columns, columns},
                              type),
        [&](MutableArrayRef<char> bytes) {
          for (int64_t i = 0; i < std::ssize(weights.blocks); ++i)
            setInteger(bytes, type, i, weights.blocks[i].*member);
        });
  };
  plan.scales = collect(encoding.getScaleType(), &BlockFormat::Block::scale);
  if (weights.format.hasZeroPoints())
    plan.zeroPoints = collect(byte, &BlockFormat::Block::zeroPoint);
}

Value quantopt::buildDecodedGroups(OpBuilder &builder, Location loc,
                                   const LayerPlan &plan, int64_t depth) {
  TensorBuilder b(builder, loc);
  ShapedType bytes = plan.codes.getShapedType();
  ShapedType type = bytes.clone({depth, bytes.getDimSize(1)});
  Value codes = b.create<UnpackOp>(type, b.constant(plan.codes), plan.weights);
  Value scales = b.constant(plan.scales);
  return b.create<DecodeOp>(
      type.clone(builder.getF32Type()), codes, scales,
      plan.zeroPoints ? b.constant(plan.zeroPoints) : Value(), plan.weights);
}

bool quantopt::groupsFit(const LayerPlan &plan, ArrayRef<int64_t> shape) {
  if (!plan.weights.isForGroups(shape))
    return false;
  auto hasRows = [&](ElementsAttr values, int64_t rows) {
    return !values || (values.getShapedType().getShape() ==
                           ArrayRef<int64_t>{rows, shape[1]} &&
                       ConstantData::get(values));
  };
  int64_t groups =
      llvm::divideCeilSigned(shape[0], plan.weights.getBlockShape(shape)[0]);
  return hasRows(plan.codes,
                 BitPlanes{plan.weights.getBits()}.countBytes(shape[0])) &&
         hasRows(plan.scales, groups) && hasRows(plan.zeroPoints, groups);
}
