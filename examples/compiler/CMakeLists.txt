cmake_minimum_required(VERSION 3.22)
project(Toy LANGUAGES C CXX)

find_package(QuantOpt REQUIRED)

add_executable(toy-opt toy-opt.cpp)
target_link_libraries(toy-opt PRIVATE QuantOpt::Pipelines)

add_executable(quantize quantize.c)
target_link_libraries(quantize PRIVATE QuantOpt::CAPI)
