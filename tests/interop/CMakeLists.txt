# The bridges to Eigen and OpenCV, each if its library is found. Debian's package of OpenCV's core has no CMake files.
find_path(KILN_EIGEN_HEADERS Eigen/Core PATH_SUFFIXES eigen3)
find_path(KILN_OPENCV_HEADERS opencv2/core.hpp PATH_SUFFIXES opencv4)
find_library(KILN_OPENCV_CORE opencv_core)

# Makes `kiln_with_NAME`, which the manual uses too, and the test of NAME_test.cpp.
function(kiln_add_bridge_test test name headers)
  add_library(kiln_with_${name} INTERFACE)
  target_include_directories(kiln_with_${name} SYSTEM INTERFACE ${headers})
  target_link_libraries(kiln_with_${name} INTERFACE ${ARGN})

  set(target kiln_${name}_tests)
  add_executable(${target} ${name}_test.cpp ../support/expect.cpp)
  target_include_directories(${target} PRIVATE ..)
  target_link_libraries(${target} PRIVATE kiln::kiln kiln_with_${name} GTest::gtest_main)
  target_compile_options(${target} PRIVATE -O0)
  kiln_unity_build(${target} 2)
  add_test(NAME ${test} COMMAND ${target} --gtest_brief=1)
endfunction()

if(KILN_EIGEN_HEADERS)
  kiln_add_bridge_test(Eigen.Bridge eigen ${KILN_EIGEN_HEADERS})
endif()
if(KILN_OPENCV_HEADERS AND KILN_OPENCV_CORE)
  kiln_add_bridge_test(OpenCv.Bridge opencv ${KILN_OPENCV_HEADERS} ${KILN_OPENCV_CORE})
endif()
