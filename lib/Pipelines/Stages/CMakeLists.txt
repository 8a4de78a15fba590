quantopt_add_library(QuantOptStages IR
  BackEnd.cpp
  Conversions.cpp
  FrontEnd.cpp
  NestedPipelines.cpp

  LINK QuantOptCodeGen QuantOptConversion QuantOptTransforms QuantOptAnalysis
       QuantOptDialect
)
