quantopt_add_library(QuantOptQuantize IR
  Annotate/MarkLayers.cpp
  Annotate/MarkTensors.cpp
  Calibrate/Calibrate.cpp
  Calibrate/Calibrator.cpp
  Calibrate/KeptSamples.cpp
  Calibrate/ReachedPart.cpp
  Options.cpp
  Plan/ApplyPlan.cpp
  Plan/Biases.cpp
  Plan/EmbeddingTables.cpp
  Plan/Equalization.cpp
  Plan/FittedOperand.cpp
  Plan/FoldQParams.cpp
  Plan/Groups.cpp
  Plan/Layer.cpp
  Plan/PlanFP8.cpp
  Plan/RangePolicy.cpp
  Plan/Streams.cpp
  Plan/Tensors.cpp
  Plan/Weights.cpp
  Profile/AttachProfile.cpp
  Profile/DeploymentProfile.cpp
  Profile/VerifyProfile.cpp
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

# Each built-in profile becomes a pair of its name and its text.
file(GLOB profiles CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/profiles/*.mlir)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${profiles})
foreach(path ${profiles})
  cmake_path(GET path STEM name)
  file(READ ${path} text)
  string(APPEND entries "{\"${name}\", R\"mlir(${text})mlir\"},\n")
endforeach()
file(CONFIGURE OUTPUT Profiles.inc CONTENT "@entries@" @ONLY)
target_include_directories(QuantOptQuantize SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
