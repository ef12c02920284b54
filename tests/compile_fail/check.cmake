# Runs one compile-fail test: CASE of SOURCE, or with no SOURCE the precompilation of HEADER. See CMakeLists.txt.
cmake_minimum_required(VERSION 3.22)

set(ENV{LC_ALL} C)
set(compile ${COMPILER} -std=c++20 -fdiagnostics-color=never -I${INCLUDE})
if(EIGEN)
  list(APPEND compile -isystem ${EIGEN})
endif()

if(NOT DEFINED SOURCE)
  # Given `-include name`, both GCC and Clang look for name.gch.
  file(WRITE ${HEADER} "#include <kiln/kiln.h>\n#include <kiln/nn.h>\n")
  execute_process(COMMAND ${compile} -x c++-header ${HEADER} -o ${HEADER}.gch COMMAND_ERROR_IS_FATAL ANY)
  return()
endif()

list(APPEND compile -fsyntax-only -include ${HEADER} ${SOURCE})
if(CASE STREQUAL "compiles")
  execute_process(COMMAND ${compile} COMMAND_ERROR_IS_FATAL ANY)
  return()
endif()

file(READ ${SOURCE} text)
if(NOT text MATCHES "#ifdef ${CASE} +// error: ([^\n]+)")
  message(FATAL_ERROR "${SOURCE}: `#ifdef ${CASE}` lacks its `// error: text`")
endif()
set(expected "${CMAKE_MATCH_1}")

execute_process(COMMAND ${compile} -D${CASE} RESULT_VARIABLE failed OUTPUT_VARIABLE output ERROR_VARIABLE output)
if(NOT failed)
  message(FATAL_ERROR "${CASE} compiled, but should have failed with: ${expected}")
endif()

string(REGEX MATCH "error: [^\n]*" first_error "${output}")
string(REPLACE ";" "\\;" wordings "${expected}")
string(REPLACE " || " ";" wordings "${wordings}")
foreach(wording IN LISTS wordings)
  string(FIND "${first_error}" "${wording}" position)
  if(position GREATER_EQUAL 0)
    return()
  endif()
endforeach()
message(NOTICE "${output}")
message(FATAL_ERROR "The first error of ${CASE} lacks: ${expected}")
