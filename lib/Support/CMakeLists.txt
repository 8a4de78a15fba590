quantopt_add_library(QuantOptSupport
  Files.cpp
  NumPy.cpp

  LINK PkgConfig::LIBZIP
)
