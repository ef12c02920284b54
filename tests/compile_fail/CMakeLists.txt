# Programs that must not compile, and the first error line that their author sees.
#
# Each file listed below is a valid program with cases in it:
#
#   #ifdef TRANSPOSE_OF_VECTOR  // error: transpose needs a tensor with at least two axes
#     (void)vector.transpose();
#   #endif
#
# The test CompileFail.<file>.<CASE> defines that macro, and passes if the compiler fails and its FIRST error line
# contains the text. Where compilers word an error differently, give each wording: `// error: this || that`.
# CompileFail.<file>.compiles checks that the file compiles with no case defined. The files are only parsed, against a
# precompiled Kiln, so that a case costs a fraction of a second.
set(files
  autodiff.cpp
  complex.cpp
  convolution.cpp
  data.cpp
  indexing.cpp
  kind.cpp
  maths.cpp
  module.cpp
  normalization.cpp
  pattern.cpp
  rank.cpp
  rearrange.cpp
  shapes.cpp
  writes.cpp
)
if(KILN_EIGEN_HEADERS)
  list(APPEND files eigen.cpp)
endif()

set(check
  ${CMAKE_COMMAND}
  -DCOMPILER=${CMAKE_CXX_COMPILER}
  -DINCLUDE=${PROJECT_SOURCE_DIR}/include
  -DEIGEN=${KILN_EIGEN_HEADERS}
  -DHEADER=${CMAKE_CURRENT_BINARY_DIR}/precompiled.h
)
set(script -P ${CMAKE_CURRENT_SOURCE_DIR}/check.cmake)

add_test(NAME CompileFail.precompile COMMAND ${check} ${script})
set_tests_properties(CompileFail.precompile PROPERTIES FIXTURES_SETUP precompiled_kiln)

foreach(file IN LISTS files)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/${file})
  cmake_path(GET file STEM stem)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
  file(READ ${source} text)
  string(REGEX MATCHALL "#ifdef [A-Za-z0-9_]+" cases "${text}")
  list(TRANSFORM cases REPLACE "#ifdef " "")
  foreach(case IN LISTS cases ITEMS compiles)
    add_test(NAME CompileFail.${stem}.${case} COMMAND ${check} -DSOURCE=${source} -DCASE=${case} ${script})
    set_tests_properties(CompileFail.${stem}.${case} PROPERTIES FIXTURES_REQUIRED precompiled_kiln)
  endforeach()
endforeach()
