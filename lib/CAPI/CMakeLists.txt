quantopt_add_library(QuantOptCAPI IR
  Execution.cpp
  Module.cpp
  Statistics.cpp

  LINK QuantOptPipelines QuantOptRepair QuantOptExecution QuantOptAnalysis
       QuantOptDialect QuantOptNumerics QuantOptSupport
)
