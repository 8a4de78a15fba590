quantopt_add_library(QuantOptConversion IR
  ToFP8/FormFP8Layers.cpp
  ToFakeQuant/FloatCasts.cpp
  ToFakeQuant/FormFakeQuant.cpp
  ToFakeQuant/SimulateLayers.cpp
  ToFixedPoint/CheckIntegerOnly.cpp
  ToFixedPoint/FixedPointBody.cpp
  ToFixedPoint/FormIntegerElementwise.cpp
  ToFixedPoint/ToFixedPoint.cpp
  ToInteger/FactorScales.cpp
  ToInteger/FormGroupedLayers.cpp
  ToInteger/FormIntegerLayers.cpp
  ToInteger/PackCodes.cpp
  ToInteger/Ports.cpp
  ToInteger/SplitFakeQuant.cpp
  ToInteger/Sums.cpp
  ToLinalg/BlockCodec.cpp
  ToLinalg/ByteCodec.cpp
  ToLinalg/DropAttributes.cpp
  ToLinalg/ExpandBlockCasts.cpp
  ToLinalg/ExpandCasts.cpp
  ToLinalg/ExpandFits.cpp
  ToLinalg/ExpandLayers.cpp
  ToLinalg/Groups.cpp
  ToLinalg/NamedLayers.cpp
  ToLinalg/WriteQuantTypes.cpp

  LINK QuantOptTransforms QuantOptAnalysis QuantOptDialect QuantOptNumerics
)
