find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED CONFIG)

# All but `main`, so that tests can run the commands in their own process.
add_library(kiln_commands STATIC
  command_line.cpp
  console.cpp
  convert.cpp
  diff.cpp
  file_access.cpp
  info.cpp
  inspect.cpp
  inspect_json.cpp
  inspect_listing.cpp
  mismatch.cpp
  model_values.cpp
  platform/terminal.cpp
  quantizer.cpp
  run_model.cpp
  show.cpp
  summary.cpp
  table.cpp
  text.cpp
  trace.cpp
)
target_include_directories(kiln_commands PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(kiln_commands
  PUBLIC kiln::kiln kiln::onnx
  PRIVATE CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json PkgConfig::kiln_utf8proc
)
# It runs once, and optimizing it takes longer than compiling all the rest.
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_OPTIONS -O0)
kiln_unity_build(kiln_commands 20)

add_executable(kiln_command main.cpp)
target_link_libraries(kiln_command PRIVATE kiln_commands)
set_target_properties(kiln_command PROPERTIES OUTPUT_NAME kiln)

if(KILN_INSTALL)
  include(GNUInstallDirs)
  if(BUILD_SHARED_LIBS)
    # The command finds the library wherever the installed tree is moved.
    file(RELATIVE_PATH to_library ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
    set(origin $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)
    set_property(TARGET kiln_command APPEND PROPERTY INSTALL_RPATH ${origin}/${to_library})
  endif()
  install(TARGETS kiln_command)
endif()

if(KILN_BUILD_TESTS)
  find_package(GTest REQUIRED CONFIG)
  include(GoogleTest)
  add_executable(kiln_command_tests
    tests/command_line_test.cpp
    tests/convert_test.cpp
    tests/diff_test.cpp
    tests/inspect_test.cpp
    tests/onnx_test.cpp
  )
  target_include_directories(kiln_command_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_include_directories(kiln_command_tests SYSTEM PRIVATE ${KILN_PROTOZERO_HEADERS})
  target_link_libraries(kiln_command_tests PRIVATE kiln_commands nlohmann_json::nlohmann_json GTest::gtest_main)
  list(JOIN CMAKE_CROSSCOMPILING_EMULATOR " " emulator)
  target_compile_definitions(kiln_command_tests PRIVATE
    "KILN_COMMAND=\"${emulator} '$<TARGET_FILE:kiln_command>'\""
    KILN_TEST_FIXTURES="${PROJECT_SOURCE_DIR}/tests/io/fixtures"
    KILN_PROJECT_VERSION="${PROJECT_VERSION}"
  )
  target_compile_options(kiln_command_tests PRIVATE -O0)
  add_dependencies(kiln_command_tests kiln_command)
  kiln_unity_build(kiln_command_tests 8)
  gtest_discover_tests(kiln_command_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
endif()
