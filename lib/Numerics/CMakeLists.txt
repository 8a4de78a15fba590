quantopt_add_library(QuantOptNumerics
  ByteFormat.cpp
  Choices.cpp
  ErrorModels.cpp
  FixedPoint.cpp
  Grid.cpp
  Histogram.cpp
  LayerNoise.cpp
  Likeness.cpp
  OutputError.cpp
  RangeSearch.cpp
  Rounding.cpp
  Runs.cpp
  Statistics.cpp
  Tails.cpp
  Variation.cpp

  LINK $<BUILD_INTERFACE:Eigen3::Eigen>
)
