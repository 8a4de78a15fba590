quantopt_add_library(QuantOptRepair IR
  Layer.cpp
  LayerTuner.cpp
  Measure.cpp
  Probe.cpp
  Repair.cpp
  Report.cpp
  Simulator.cpp

  LINK QuantOptExecution QuantOptCodeGen QuantOptTransforms QuantOptAnalysis
       QuantOptDialect QuantOptNumerics
)
