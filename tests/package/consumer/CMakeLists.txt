# A project that uses Kiln: fetched from the git URL in KILN_REPOSITORY if that is set, else installed.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

if(KILN_REPOSITORY)
  include(FetchContent)
  # With Kiln's objects where its own release build puts them, relative to its sources, ccache recognizes them.
  FetchContent_Declare(kiln
    GIT_REPOSITORY ${KILN_REPOSITORY}
    GIT_TAG main
    BINARY_DIR ${FETCHCONTENT_BASE_DIR}/kiln-src/build/release
    PATCH_COMMAND ${CMAKE_COMMAND} -E make_directory build/release
  )
  FetchContent_MakeAvailable(kiln)
  if(KILN_BUILD_TESTS OR KILN_BUILD_EXAMPLES OR KILN_BUILD_TOOLS OR KILN_BUILD_BENCHMARKS)
    message(FATAL_ERROR "As a subproject, Kiln should build only the library")
  endif()
else()
  find_package(kiln 0.1 REQUIRED COMPONENTS linalg onnx)
endif()

add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE kiln::kiln)

add_executable(consumer_of_linalg linalg.cpp)
target_link_libraries(consumer_of_linalg PRIVATE kiln::linalg)

add_executable(consumer_of_onnx onnx.cpp)
target_link_libraries(consumer_of_onnx PRIVATE kiln::onnx)
