quantopt_add_library(QuantOptQuantize IR
  Annotate/MarkLayers.cpp
  Annotate/MarkTensors.cpp
  Calibrate/Calibrate.cpp
  Calibrate/Calibrator.cpp
  Calibrate/KeptSamples.cpp
  Options.cpp
  Plan/ApplyPlan.cpp
  Plan/DeploymentProfile.cpp
  Plan/EmbeddingTables.cpp
  Plan/FittedOperand.cpp
  Plan/FoldQParams.cpp
  Plan/Groups.cpp
  Plan/Layer.cpp
  Plan/RangePolicy.cpp
  Plan/Tensors.cpp
  Plan/Weights.cpp
  Repair/BitBudget.cpp
  Repair/Candidates.cpp
  Repair/Evidence.cpp
  Repair/FusedLayers.cpp
  Repair/Judge.cpp
  Repair/LayerBlocks.cpp
  Repair/LayerTuner.cpp
  Repair/LayerTunerPlans.cpp
  Repair/Measure.cpp
  Repair/MeetBudget.cpp
  Repair/OutputEffects.cpp
  Repair/OwnEffects.cpp
  Repair/Plan.cpp
  Repair/Planner.cpp
  Repair/Probe.cpp
  Repair/Promoter.cpp
  Repair/Repairer.cpp
  Repair/SkipHistograms.cpp
  Repair/Study.cpp
  Repair/StudyJobs.cpp
  Repair/Switchboard.cpp
  Repair/Unmeasured.cpp
  Report/Report.cpp
  Report/ReportPass.cpp
  Report/Summarize.cpp

  LINK QuantOptExecution QuantOptStages QuantOptCodeGen QuantOptTransforms
       QuantOptAnalysis QuantOptDialect QuantOptNumerics QuantOptSupport
)
