quantopt_add_library(QuantOptNumerics
  ByteFormat.cpp
  ErrorModels.cpp
  FixedPoint.cpp
  Grid.cpp
  Histogram.cpp
  LayerNoise.cpp
  OutputError.cpp
  RangeSearch.cpp
  Rounding.cpp
  Runs.cpp
  Statistics.cpp

  LINK $<BUILD_INTERFACE:Eigen3::Eigen>
)
