quantopt_add_library(QuantOptCAPI IR
  Execution.cpp
  Module.cpp

  LINK QuantOptPipelines QuantOptExecution QuantOptAnalysis QuantOptDialect
       QuantOptSupport
)
