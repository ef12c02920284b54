find_package(GTest REQUIRED CONFIG)
include(GoogleTest)

# The folders mirror src/.
add_executable(kiln_tests
  core/pattern_test.cpp
  ops/contracts_test.cpp
  print/layout_test.cpp
  print/numbers_test.cpp
  print/options_test.cpp
  support/data.cpp
  support/engine.cpp
  support/expect.cpp
)
target_include_directories(kiln_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(kiln_tests PRIVATE kiln::kiln fmt::fmt GTest::gtest_main Threads::Threads)

# The library does the work, so optimizing the tests would cost far more time than it saves. Expected values are
# computed one rounding at a time, as the library's are.
target_compile_options(kiln_tests PRIVATE -O0 -ffp-contract=off)
target_precompile_headers(kiln_tests PRIVATE <gtest/gtest.h> <kiln/kiln.h>)

gtest_discover_tests(kiln_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)

add_subdirectory(compile_fail)
