//===- Scores.h - A matrix of scores as scalar code -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_LIB_CODEGEN_SELECT_SCORES_H
#define QUANTOPT_LIB_CODEGEN_SELECT_SCORES_H

#include "Access.h"

#include "QuantOpt/Dialect/QuantOptOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::quantopt {

/// Whether the casts in `root` would still make sense outside of a layer.
bool hasOnlyWholeTensorCasts(Operation *root);

/// Writes out, in one block, how an element of a tensor comes about. The loops
/// are those of `quantopt.attention`. That leaves no trace of how a front end
/// has cut the work into ops, so one pattern finds any softmax.
class ScoreFormula {
public:
  /// Where the formula stops. Each of these is an argument of the block.
  struct Element {
    Value argument;
    Access access;
  };
  /// The largest of `terms`, or their sum, over all keys.
  struct Reduction {
    bool isMaximum;
    Value terms;
  };
  struct Product {
    Value sum;
    MatmulOp layer;
    /// The indices in the layer's result.
    AffineMap map;
  };

  /// The block starts with the numbers of the query and of the key.
  ScoreFormula(Location loc, unsigned batchRank, bool hasOneQuery);

  Value build(const Access &access);
  /// Whether nothing but the formula and `last` needs what follows from the
  /// product. Otherwise the scores would be stored all the same.
  bool hasAllUses(const Product &product, Operation *last) const;

  Block block;
  SmallVector<Element> elements;
  DenseMap<Value, Reduction> reductions;
  SmallVector<Product, 1> products;

private:
  /// These give null if they cannot write the op out.
  Value buildProducer(const Access &access);
  Value buildProduct(MatmulOp layer, AffineMap map);
  Value buildElementwise(linalg::GenericOp op, const Access &access);
  Value buildReduction(linalg::GenericOp op, const Access &access);
  /// Copies the body of `op` for the iteration `loops`, up to `result`.
  Value buildBody(linalg::GenericOp op, AffineMap loops, Value result);

  /// Whether the tensor would take memory for each pair of a query and a key.
  bool isMatrix(const Access &access) const;
  /// Whether the query and the key are each an index by themselves, or absent.
  bool isPlain(const Access &access) const;

  Location loc;
  unsigned query, key;
  bool hasOneQuery;
  OpBuilder builder;
  DenseMap<std::pair<Value, AffineMap>, Value> built;
  DenseSet<Operation *> covered;
  int64_t depth = 0;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_LIB_CODEGEN_SELECT_SCORES_H
