# The targets of scripts/fuzz. The library itself is instrumented in src/CMakeLists.txt.
add_library(kiln_file_checks STATIC file_checks.cpp)
add_library(kiln_fuzzed_calls STATIC operations/arguments.cpp operations/calls.cpp)
foreach(library IN ITEMS kiln_file_checks kiln_fuzzed_calls)
  target_include_directories(${library} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${library} PUBLIC kiln::kiln fmt::fmt)
endforeach()
# Its many thin wrappers take far longer to optimize than to run.
target_compile_options(kiln_fuzzed_calls PRIVATE -O0 -fsanitize=fuzzer-no-link)

add_custom_target(fuzzers)
foreach(target IN ITEMS gguf npy operations pattern pickle safetensors zip)
  add_executable(${target}_fuzzer EXCLUDE_FROM_ALL ${target}_fuzzer.cpp)
  target_link_libraries(${target}_fuzzer PRIVATE kiln_file_checks kiln_fuzzed_calls)
  target_link_options(${target}_fuzzer PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers ${target}_fuzzer)
endforeach()
