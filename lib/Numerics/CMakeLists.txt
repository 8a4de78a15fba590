quantopt_add_library(QuantOptNumerics
  Allocation.cpp
  BitPlanes.cpp
  BlockFormat.cpp
  ByteFormat.cpp
  Choices.cpp
  ErrorModels.cpp
  Feedback.cpp
  Fit.cpp
  FixedPoint.cpp
  Grid.cpp
  GroupRounding.cpp
  Histogram.cpp
  Lanes.cpp
  LayerNoise.cpp
  Likeness.cpp
  Objective.cpp
  OutputError.cpp
  RangeSearch.cpp
  Rotation.cpp
  Rounding.cpp
  Runs.cpp
  Statistics.cpp
  Tails.cpp
  Variation.cpp

  LINK QuantOptSupport $<BUILD_INTERFACE:Eigen3::Eigen>
)
