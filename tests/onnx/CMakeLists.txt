add_executable(kiln_onnx_tests
  damaged_files_test.cpp
  external_data_test.cpp
  fusion_test.cpp
  module_test.cpp
  quantized_test.cpp
  reader_test.cpp
  runtime_test.cpp
)

target_include_directories(kiln_onnx_tests SYSTEM PRIVATE ${KILN_PROTOZERO_HEADERS})
target_link_libraries(kiln_onnx_tests PRIVATE kiln::onnx kiln_test_support GTest::gmock)
kiln_unity_build(kiln_onnx_tests 8)
gtest_discover_tests(kiln_onnx_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)

# scripts/check-onnx runs the Python tests of this folder on it.
add_executable(kiln_onnx_runner runner.cpp)
target_link_libraries(kiln_onnx_runner PRIVATE kiln::onnx nlohmann_json::nlohmann_json)
target_compile_options(kiln_onnx_runner PRIVATE -O0)
