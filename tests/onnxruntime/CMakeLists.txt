# The bridge to the real ONNX Runtime.
set(onnxruntime ${KILN_ONNXRUNTIME}/lib/libonnxruntime.so)
# Its own releases and conda-forge's builds keep the headers at different depths.
file(GLOB_RECURSE header ${KILN_ONNXRUNTIME}/include/onnxruntime_cxx_api.h)
if(NOT EXISTS ${onnxruntime} OR NOT header)
  message(FATAL_ERROR
    "KILN_ONNXRUNTIME is '${KILN_ONNXRUNTIME}', but it lacks lib/libonnxruntime.so or, under include/, "
    "onnxruntime_cxx_api.h")
endif()
list(GET header 0 header)
cmake_path(GET header PARENT_PATH headers)

add_executable(kiln_onnxruntime_tests ort_bridge_test.cpp)
get_target_property(support kiln_test_support SOURCES)
list(REMOVE_ITEM support support/main.cpp)
list(TRANSFORM support PREPEND ../)
target_sources(kiln_onnxruntime_tests PRIVATE ${support})
target_include_directories(kiln_onnxruntime_tests PRIVATE .. ${PROJECT_SOURCE_DIR}/src)
target_include_directories(kiln_onnxruntime_tests SYSTEM PRIVATE ${headers})
target_compile_options(kiln_onnxruntime_tests PRIVATE -O0 -ffp-contract=off)
kiln_unity_build(kiln_onnxruntime_tests 12)

# conda-forge's build comes with a libstdc++ that may be newer than the compiler's.
file(GLOB runtime ${KILN_ONNXRUNTIME}/lib/libstdc++.so.6)
target_link_libraries(kiln_onnxruntime_tests PRIVATE
  kiln::kiln fmt::fmt GTest::gtest_main Threads::Threads ${onnxruntime} ${runtime}
)

add_test(NAME OnnxRuntime.Bridge COMMAND kiln_onnxruntime_tests --gtest_brief=1)
set_tests_properties(OnnxRuntime.Bridge PROPERTIES ENVIRONMENT ORT_DISABLE_TELEMETRY=1)
