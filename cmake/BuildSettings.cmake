# How all of Kiln's own code is compiled. Nothing here reaches a project that includes or links Kiln.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

if(CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  add_compile_options(-Wall -Wextra -Wpedantic -Wconversion -Wshadow)
  # Clang, unlike GCC, counts a change of signedness under -Wconversion.
  add_compile_options($<$<CXX_COMPILER_ID:Clang,AppleClang>:-Wno-sign-conversion>)
  # Clang 19 reports what libstdc++ 12's own stable_sort calls.
  add_compile_options($<$<CXX_COMPILER_ID:Clang>:-Wno-deprecated-declarations>)
  if(KILN_WARNINGS_AS_ERRORS)
    add_compile_options(-Werror)
  endif()
endif()

# Compiles the sources of `target` in batches of `size`, unless KILN_UNITY_BUILD is off.
function(kiln_unity_build target size)
  if(KILN_UNITY_BUILD)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE ${size})
    # In a batch each source is a header to the next, which these warnings would hold against it.
    target_compile_options(${target} PRIVATE -Wno-shadow $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  endif()
endfunction()

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
  endif()

  find_program(KILN_CCACHE ccache)
  if(KILN_CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
    set(CMAKE_CXX_COMPILER_LAUNCHER ${KILN_CCACHE})
  endif()
endif()
