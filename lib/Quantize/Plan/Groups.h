//===- Groups.h - Formats for weights in groups ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_QUANTIZE_PLAN_GROUPS_H
#define QUANTOPT_LIB_QUANTIZE_PLAN_GROUPS_H

#include "Profile/DeploymentProfile.h"
#include "QuantOpt/Dialect/QuantOptOps.h"
#include "QuantOpt/Numerics/Allocation.h"
#include "QuantOpt/Numerics/GroupRounding.h"

#include "llvm/Support/Error.h"

namespace mlir::quantopt {

/// How the weights of a linear layer are stored in groups.
struct GroupFormat {
  ElementKind kind = ElementKind::Integer;
  CodeType type = {};
  ScaleKind scaleKind = ScaleKind::BF16;
  /// The weights in a group, which may be more than a column has.
  int64_t size = 0;

  static constexpr int64_t kWholeColumn = INT64_MAX;

  /// Takes a name such as `mxfp4` or `i4`, and the size of a group, which is 0
  /// for the format's own. Integers have none of their own.
  static llvm::Expected<GroupFormat> get(StringRef name, int64_t size);
  /// Reads a format from one word, such as `i4g32` or `nf4`.
  static std::optional<GroupFormat> parse(StringRef word);
  static bool isName(StringRef name);
  /// The word that `parse` reads, for an encoding.
  static std::string describe(EncodingAttr encoding);

  bool operator==(const GroupFormat &) const = default;
  bool isAllowedBy(const DeploymentProfile &profile) const {
    return profile.allowsGroups(kind == ElementKind::Integer, type, size);
  }

  BlockFormat getBlockFormat() const;
  /// What a column of `depth` weights takes, with its scales and padding.
  double countBits(int64_t depth) const;
  /// Whether a layer can sum its groups exactly.
  bool fits(int64_t depth) const {
    return std::min(size, depth) <= getBlockFormat().getMaxGroupSize();
  }
  /// The encoding of a matrix with its columns along the last axis.
  EncodingAttr getEncoding(MLIRContext *context, int64_t depth,
                           float tensorScale = 1) const;
};

/// The formats among which a budget of bits chooses. Unless `size` is 0, all
/// have groups of that size.
SmallVector<GroupFormat> listFormats(int64_t size,
                                     const DeploymentProfile &profile);

/// For each of `formats`, the bits that `matrix` takes, and the energy of the
/// error from rounding it over the energy of its weights.
std::vector<Offer> measureFormats(const LayerMatrix &matrix,
                                  ArrayRef<GroupFormat> formats);

/// Sets the `weights`, the `codes`, the `scales` and the `zeroPoints` of
/// `plan`.
void writeGroups(LayerPlan &plan, EncodingAttr encoding,
                 const GroupedWeights &weights);

/// Builds the floats that the groups of `plan` stand for, with `depth` rows.
Value buildDecodedGroups(OpBuilder &builder, Location loc,
                         const LayerPlan &plan, int64_t depth);

/// Whether the fields that `writeGroups` sets are for a matrix of this shape.
bool groupsFit(const LayerPlan &plan, ArrayRef<int64_t> shape);

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_QUANTIZE_PLAN_GROUPS_H
