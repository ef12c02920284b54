# scripts/fuzz builds and runs the fuzzers, with Clang. This target only gives their flags to clang-tidy and editors.
# Each source defines the same entry point, so a macro keeps them from being taken as one batch.
add_library(kiln_fuzzers OBJECT EXCLUDE_FROM_ALL harness.cpp)
foreach(target IN ITEMS gguf npy pickle safetensors zip)
  target_sources(kiln_fuzzers PRIVATE ${target}_fuzzer.cpp)
  set_source_files_properties(${target}_fuzzer.cpp PROPERTIES COMPILE_DEFINITIONS KILN_FUZZ_TARGET=${target})
endforeach()
target_include_directories(kiln_fuzzers PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(kiln_fuzzers PRIVATE kiln::kiln fmt::fmt)
