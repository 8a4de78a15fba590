//===- LayerNoise.h - What rounding adds to a layer's sums ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef QUANTOPT_NUMERICS_LAYERNOISE_H
#define QUANTOPT_NUMERICS_LAYERNOISE_H

#include "llvm/ADT/ArrayRef.h"

#include <cstdint>
#include <vector>

namespace mlir::quantopt {

/// A layer's weights, as `[group][column][tap][channel]`.
struct LayerMatrix {
  int64_t groups = 1, taps = 1, channels = 0;
  std::vector<float> weights;

  int64_t getDepth() const { return taps * channels; }
  /// The columns of all groups together.
  int64_t getColumns() const { return std::ssize(weights) / getDepth(); }
  /// Where the inputs of a column start in a row of an `InputSample`.
  int64_t getGroup(int64_t column) const {
    return column / (getColumns() / groups);
  }
};

/// What a layer read while samples ran.
struct InputSample {
  /// The extremes of each input channel.
  struct Ranges {
    std::vector<float> low, high;
    /// Takes channels-last values. A value that is not finite counts as zero.
    void add(llvm::ArrayRef<float> values, int64_t channels);
  };

  /// The ranges in the first half of the samples, and in all. Scales are fitted
  /// to `early` and judged on `all`, which shows if the extremes are chance.
  Ranges early, all;
  /// Some of the windows, each as `[group][tap][channel]`.
  std::vector<float> rows;
  /// How many windows there were in all.
  double numRows = 0;
};

/// Scales down the rows, each of `size` values, whose norms are outliers, so
/// that they do not decide the means and the correlations alone.
void tameRows(llvm::MutableArrayRef<float> rows, int64_t size);

/// The layer reads `(x - shift) / scale`, with a value of each for each input
/// channel. Its weights and its bias make up for the change. Either vector may
/// be empty.
struct InputScaling {
  std::vector<float> shift, scale;
  /// Whether each row gets a range of its own, at run time.
  bool isPerToken = false;
  /// If this is not 0, blocks of so many channels are then rotated. Only a
  /// matrix product with a range for each token is rotated.
  int64_t rotation = 0;

  float getShift(int64_t channel) const {
    return shift.empty() ? 0 : shift[channel];
  }
  float getScale(int64_t channel) const {
    return scale.empty() ? 1 : scale[channel];
  }
  bool isIdentity() const {
    return shift.empty() && scale.empty() && rotation == 0;
  }

  /// Changes `matrix` so that it makes up for the scale and the rotation.
  void undoIn(LayerMatrix &matrix) const;
};

/// The mean squared error in a row of a layer's result, from rounding either
/// operand to 8 bits. Each further bit takes off three quarters.
struct Noise {
  double input = 0, weights = 0;
  /// What new values beyond the extremes of the samples are expected to add.
  double clipping = 0;
};

/// How far the samples can be relied on.
struct Caution {
  /// How many times wider than the samples' range a range should be.
  double room = 1;
  /// Samples that are alike show neither the means nor the correlations.
  bool areAlike = false;
  bool hasWildValues = false;
  /// Histograms alone show nothing of a layer's rows.
  bool hasSamples = true;
};

/// Predicts the noise of a layer from its weights and a sample of its input.
class NoiseModel {
public:
  /// Keeps references to `matrix` and `sample`.
  NoiseModel(const LayerMatrix &matrix, const InputSample &sample,
             Caution caution);

  /// The noise with one range, and with a range for each token, which only a
  /// matrix product can have. The mean error of the weights is left to the
  /// bias.
  struct Prediction {
    Noise fixed, perToken;
  };
  Prediction predict(const InputScaling &scaling) const;
  /// The scalings to consider. They even out the channels' ranges to different
  /// degrees, which covers SmoothQuant and cross-layer equalization.
  std::vector<InputScaling> listScalings(bool mayShift) const;
  /// Two scalings with a rotation to consider, or none if the layer cannot be
  /// rotated. The first depends on the input alone, so layers that read one
  /// input can share the work. The second also suits the weights, and with
  /// `hasFewBits`, it favours their error over the input's.
  std::vector<InputScaling> listRotations(bool shifts,
                                          bool hasFewBits = false) const;

  /// The mean of each element of a row.
  llvm::ArrayRef<float> getMeans() const { return means; }

private:
  int64_t getChannel(int64_t element) const;
  /// The extent of one range, and the largest magnitude of each row.
  std::pair<double, std::vector<float>>
  getExtents(const InputScaling &scaling) const;

  const LayerMatrix &matrix;
  const InputSample &sample;
  Caution caution;
  /// Statistics of each element of a row. Its energy is the sum of the squares
  /// of the weights that it meets.
  std::vector<float> means, variances, nonzeroShares, energies;
  /// For each input channel, the largest of its weights, and their norm.
  std::vector<float> largestWeights, weightNorms;
};

} // namespace mlir::quantopt

#endif // QUANTOPT_NUMERICS_LAYERNOISE_H
