# A library depends only on those listed before it.
add_subdirectory(Support)
add_subdirectory(Numerics)
add_subdirectory(Dialect)
add_subdirectory(Analysis)
add_subdirectory(Transforms)
add_subdirectory(CodeGen)
add_subdirectory(Execution)
add_subdirectory(Pipelines)
