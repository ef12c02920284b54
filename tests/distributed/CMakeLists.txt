add_executable(kiln_mpi_tests collectives_test.cpp gradients_test.cpp ../support/expect.cpp)
target_include_directories(kiln_mpi_tests PRIVATE .. ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(kiln_mpi_tests PRIVATE kiln::mpi fmt::fmt GTest::gtest_main)
target_compile_options(kiln_mpi_tests PRIVATE -O0)

foreach(ranks IN ITEMS 1 3)
  add_test(NAME Distributed.On${ranks}Ranks
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/on-ranks ${ranks} $<TARGET_FILE:kiln_mpi_tests> --gtest_brief=1
  )
  set_tests_properties(Distributed.On${ranks}Ranks PROPERTIES PROCESSORS ${ranks})
endforeach()
