quantopt_add_library(QuantOptNumerics
  Grid.cpp
  Histogram.cpp
  RangeSearch.cpp
)
