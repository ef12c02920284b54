add_executable(kiln_linalg_tests
  devices_test.cpp
  equal_values_test.cpp
  factorizations_test.cpp
  forward_mode_test.cpp
  functions_test.cpp
  host_matrices.cpp
  kernels_test.cpp
  samples.cpp
  solvers_test.cpp
)
target_link_libraries(kiln_linalg_tests PRIVATE kiln::linalg kiln_test_support)
kiln_unity_build(kiln_linalg_tests 8)

gtest_discover_tests(kiln_linalg_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
