quantopt_add_library(QuantOptNumerics
  ByteFormat.cpp
  ErrorModels.cpp
  Grid.cpp
  Histogram.cpp
  RangeSearch.cpp
  Statistics.cpp
)
