find_package(GTest REQUIRED)
add_executable(quantopt-unit-tests
  Numerics/GridTest.cpp
  Numerics/HistogramTest.cpp
  Numerics/RangeSearchTest.cpp
)
target_link_libraries(quantopt-unit-tests PRIVATE
  QuantOptNumerics GTest::gtest_main)

configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)
