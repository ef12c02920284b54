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
get_target_property(support kiln_tests SOURCES)
list(FILTER support INCLUDE REGEX "^support/")
list(TRANSFORM support PREPEND ../)
target_sources(kiln_linalg_tests PRIVATE ${support})
target_include_directories(kiln_linalg_tests PRIVATE .. ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(kiln_linalg_tests PRIVATE $<TARGET_PROPERTY:kiln_tests,COMPILE_DEFINITIONS>)
target_link_libraries(kiln_linalg_tests PRIVATE kiln::linalg fmt::fmt hwy::hwy GTest::gtest Threads::Threads)
target_compile_options(kiln_linalg_tests PRIVATE -O0 -ffp-contract=off)
kiln_unity_build(kiln_linalg_tests 8)

gtest_discover_tests(kiln_linalg_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
