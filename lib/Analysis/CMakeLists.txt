quantopt_add_library(QuantOptAnalysis IR
  Contraction.cpp
  Elementwise.cpp
  FixedRanges.cpp
  ForeignOps.cpp
  Groups.cpp
  Marks.cpp
  Model.cpp
  Normalization.cpp
  State.cpp
  Statistics.cpp

  LINK QuantOptDialect QuantOptNumerics
)
