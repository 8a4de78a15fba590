quantopt_add_library(QuantOptCAPI IR
  Assemble.cpp
  Comparison.cpp
  Execution.cpp
  MLIR.cpp
  Module.cpp
  Plan.cpp
  Planner.cpp
  Statistics.cpp

  LINK QuantOptPipelines QuantOptQuantize QuantOptExecution QuantOptAnalysis
       QuantOptDialect QuantOptNumerics QuantOptSupport
)
