quantopt_add_library(QuantOptAnalysis IR
  Contraction.cpp
  Elementwise.cpp
  Model.cpp

  LINK QuantOptDialect
)
