find_package(GTest REQUIRED)
add_executable(quantopt-unit-tests
  Numerics/AllocationTest.cpp
  Numerics/FeedbackTest.cpp
  Numerics/FitTest.cpp
  Numerics/GridTest.cpp
  Numerics/GroupRoundingTest.cpp
  Numerics/HistogramTest.cpp
  Numerics/LikenessTest.cpp
  Numerics/ObjectiveTest.cpp
  Numerics/OutputErrorTest.cpp
  Numerics/RangeSearchTest.cpp
  Numerics/RoundingTest.cpp
  Numerics/RunsTest.cpp
  Numerics/TailsTest.cpp
)
target_link_libraries(quantopt-unit-tests PRIVATE
  QuantOptNumerics QuantOptSupport Eigen3::Eigen GTest::gtest_main)

# It has the driver's name, so that compiled models find it once it is loaded.
add_library(QuantOptEmulator SHARED
  Emulator/Block.cpp
  Emulator/Driver.cpp
  Emulator/Instructions.cpp
  Emulator/Module.cpp
  Emulator/TensorCores.cpp
)
target_link_libraries(QuantOptEmulator PRIVATE QuantOptUpstream)
# Its fibers never return, and their frames would clog ASan's record of the stack.
target_compile_options(QuantOptEmulator PRIVATE -fno-sanitize=address)
set_target_properties(QuantOptEmulator PROPERTIES OUTPUT_NAME cuda SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/emulator)

# A test builds this against the installed package. clang-tidy needs its flags.
add_library(QuantOptExample OBJECT EXCLUDE_FROM_ALL
  ../examples/compiler/toy-opt.cpp)
target_link_libraries(QuantOptExample PRIVATE QuantOptUpstream)

configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)
