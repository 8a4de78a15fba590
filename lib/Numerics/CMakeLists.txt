quantopt_add_library(QuantOptNumerics
  ErrorModels.cpp
  Grid.cpp
  Histogram.cpp
  RangeSearch.cpp
  Statistics.cpp
)
