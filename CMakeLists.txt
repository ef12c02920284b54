cmake_minimum_required(VERSION 3.22)
project(kiln VERSION 0.1.0 DESCRIPTION "A C++20 tensor library with automatic fusion" LANGUAGES CXX)

option(KILN_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(KILN_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(KILN_BUILD_TOOLS "Build the kiln command" ${PROJECT_IS_TOP_LEVEL})
option(KILN_BUILD_FUZZERS "Instrument the library for libFuzzer and define the fuzz targets, which need Clang" OFF)
option(KILN_BUILD_BENCHMARKS "Build the benchmarks, which need the peers that scripts/bench installs" OFF)
option(KILN_INSTALL "Generate the install rules" ${PROJECT_IS_TOP_LEVEL})
option(KILN_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)
option(KILN_UNITY_BUILD "Compile sources in batches, which is faster from cold and slower after an edit" ON)
set(KILN_FEW_TARGETS OFF CACHE STRING "Fewer x86 kernels, to build faster: ON for AVX2, NATIVE for this machine's best")
set(KILN_CUDA AUTO CACHE STRING "Build the CUDA driver: ON, OFF, or AUTO if its headers are found")
set(KILN_LINALG AUTO CACHE STRING "Build kiln::linalg: ON, OFF, or AUTO if LAPACK is found")
set(KILN_MPI AUTO CACHE STRING "Build kiln::mpi: ON, OFF, or AUTO if MPI is found")
set(KILN_OPENCL AUTO CACHE STRING "Build the OpenCL driver: ON, OFF, or AUTO if its headers are found")
set(KILN_LIBTORCH "" CACHE PATH "The folder with libtorch's include/ and lib/, for the tests that compare with it")

include(cmake/BuildSettings.cmake)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME kiln)

find_package(hwy REQUIRED CONFIG)
find_package(fmt REQUIRED CONFIG)
find_package(nlohmann_json REQUIRED CONFIG)
find_package(Threads REQUIRED)
# Debian has no CMake package for utf8proc, and its one for libzip fails unless libzip's command-line tools are installed.
find_package(PkgConfig REQUIRED)
pkg_check_modules(kiln_libzip REQUIRED IMPORTED_TARGET libzip)
pkg_check_modules(kiln_utf8proc REQUIRED IMPORTED_TARGET libutf8proc)

add_library(kiln)
add_library(kiln::kiln ALIAS kiln)
target_compile_features(kiln PUBLIC cxx_std_20)
target_include_directories(kiln PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> PRIVATE src)
target_link_libraries(kiln PRIVATE
  hwy::hwy hwy::hwy_contrib fmt::fmt PkgConfig::kiln_libzip PkgConfig::kiln_utf8proc Threads::Threads
  $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>  # It is only headers, so users of an installed Kiln do not need it.
)
set_target_properties(kiln PROPERTIES
  DEFINE_SYMBOL ""  # The static and the shared library are made of the same objects.
  POSITION_INDEPENDENT_CODE ON
  VISIBILITY_INLINES_HIDDEN ON  # The kernels have thousands of inline functions, whose names are long.
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
)
# Without this, GCC inlines no exported function into position-independent code.
target_compile_options(kiln PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-semantic-interposition>)

add_subdirectory(src)

if(KILN_LINALG)
  include(cmake/Lapack.cmake)
  kiln_find_lapack()
  if(TARGET LAPACK::LAPACK)
    add_subdirectory(src/linalg)
  elseif(NOT KILN_LINALG STREQUAL "AUTO")
    message(FATAL_ERROR "KILN_LINALG is on, but no LAPACK was found. On Debian, install libopenblas-dev.")
  endif()
endif()

if(KILN_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)
  if(KILN_MPI STREQUAL "AUTO")
    find_package(MPI QUIET COMPONENTS CXX)
  else()
    find_package(MPI REQUIRED COMPONENTS CXX)
  endif()
  if(MPI_CXX_FOUND)
    add_subdirectory(src/distributed)
  endif()
endif()

if(KILN_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  if(TARGET kiln::mpi)
    add_subdirectory(bench/distributed)
  endif()
  add_subdirectory(bench/gpu)
endif()
if(KILN_BUILD_TOOLS)
  add_subdirectory(tools)
endif()
if(KILN_BUILD_FUZZERS)
  add_subdirectory(tests/fuzz)
endif()
if(KILN_BUILD_EXAMPLES OR KILN_BUILD_BENCHMARKS)
  add_subdirectory(examples)
endif()
if(KILN_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
if(KILN_INSTALL)
  include(cmake/Install.cmake)
  if(PROJECT_IS_TOP_LEVEL)
    include(cmake/Package.cmake)
  endif()
endif()
