quantopt_add_library(QuantOptRepair IR
  Evidence.cpp
  Judge.cpp
  Layer.cpp
  LayerTuner.cpp
  Measure.cpp
  Probe.cpp
  Promoter.cpp
  Repair.cpp
  Repairer.cpp
  Report.cpp
  Simulator.cpp
  WildTails.cpp

  LINK QuantOptExecution QuantOptCodeGen QuantOptTransforms QuantOptAnalysis
       QuantOptDialect QuantOptNumerics
)
