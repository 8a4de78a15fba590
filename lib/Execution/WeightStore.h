//===- WeightStore.h - The constants of a library, each stored once -------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_EXECUTION_WEIGHTSTORE_H
#define QUANTOPT_LIB_EXECUTION_WEIGHTSTORE_H

#include "QuantOpt/Dialect/Constants.h"
#include "mlir/IR/BuiltinOps.h"

#include "Library/Manifest.h"
#include "Library/Recipe.h"

#include <string>

namespace mlir::quantopt {

/// Collects the constants of one target after another. Panels that can be made
/// from what is stored already get a `Recipe` instead. Those are found by trial
/// and patched where they differ, so a wrong guess costs only space.
class WeightStore {
public:
  /// The plain weights of `module` are stored in place of panels that are far
  /// larger than they.
  explicit WeightStore(ModuleOp module);

  struct Place {
    bool isDerived;
    int64_t offset;
  };
  /// `panels` is the constant's type, if it may be packed weights.
  Place add(ArrayRef<char> bytes, ShapedType panels);
  /// Stores the recipes for what has been added since the last call.
  void finishTarget(Variant &variant);

  /// Targets share the room for derived weights, as only one of them runs.
  int64_t getDerivedSize() const { return mostDerived; }
  /// Returns the stored bytes, which start with their fingerprint.
  std::string take(uint64_t &fingerprint);

private:
  struct Matrix {
    int64_t groups;
    Panels layout;
  };

  int64_t find(ArrayRef<char> bytes) const;
  int64_t store(ArrayRef<char> bytes);
  template <typename T>
  int64_t storeTable(const std::vector<T> &table) {
    return store({reinterpret_cast<const char *>(table.data()),
                  table.size() * sizeof(T)});
  }
  bool derive(const Matrix &source, const Matrix &wanted, ArrayRef<char> bytes);
  bool deriveFromPlain(const Matrix &wanted, ArrayRef<char> bytes);
  std::vector<int32_t> findShifts(const Recipe &recipe, ArrayRef<char> bytes);
  bool tryRecipe(Recipe recipe, ArrayRef<char> bytes);

  std::string stored;
  /// Offsets, by the hash of what is there.
  DenseMap<uint64_t, int64_t> offsets;
  int64_t winogradMixture;
  std::vector<Matrix> sources;
  std::vector<ConstantData> plainWeights;
  std::vector<Recipe> recipes;
  int64_t numDerived = 0, mostDerived = 0;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_EXECUTION_WEIGHTSTORE_H
