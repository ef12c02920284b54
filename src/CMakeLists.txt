# Fusion must never change a result, so the compiler may not reorder or contract arithmetic. The last two
# flags change no value; without them loops that hold a comparison or a square root are not vectorized.
target_compile_options(kiln PRIVATE -fno-fast-math -ffp-contract=off -fno-math-errno -fno-trapping-math)

# A project that includes Kiln and names no build type would get kernels that are a hundred times slower.
target_compile_options(kiln PRIVATE $<$<CONFIG:>:-O3>)

# Loops that call the C library are marked like the others, but cannot be vectorized.
target_compile_options(kiln PRIVATE $<$<CXX_COMPILER_ID:Clang,AppleClang>:-Wno-pass-failed>)

# Skylake and its successors up to Comet Lake decode a loop anew on every pass if its branch touches a 32-byte boundary.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_compile_options(kiln PRIVATE
    $<$<CXX_COMPILER_ID:GNU>:-Wa,-mbranches-within-32B-boundaries>
    $<$<CXX_COMPILER_ID:Clang>:-mbranches-within-32B-boundaries>
  )
  # GCC would clear and copy each layout with a string instruction, which is slow to start.
  target_compile_options(kiln PRIVATE $<$<CXX_COMPILER_ID:GNU>:-mstringop-strategy=libcall>)
endif()

foreach(layer IN ITEMS platform core backend fusion autodiff ops patterns optim print io nn data)
  add_subdirectory(${layer})
endforeach()

# Highway compiles each of these sources once for every target, which is its word for an instruction set.
get_target_property(sources kiln SOURCES)
set(kernel_sources ${sources})
list(FILTER kernel_sources INCLUDE REGEX "/backend/cpu/.*(_kernels|/targets)\\.cpp$")

# Only those sources are told of KILN_FEW_TARGETS, so changing it recompiles no other. The portable kernels always stay.
set(only_target "")
if(KILN_FEW_TARGETS STREQUAL "NATIVE")
  file(STRINGS /proc/cpuinfo features REGEX "^flags" LIMIT_COUNT 1)
  if(features MATCHES " avx512vl")
    set(only_target HWY_AVX3)
  elseif(features MATCHES " avx2")
    set(only_target HWY_AVX2)
  else()
    set(only_target HWY_SSE4)
  endif()
elseif(KILN_FEW_TARGETS)
  set(only_target HWY_AVX2)
endif()
if(only_target)
  set_property(SOURCE ${kernel_sources} TARGET_DIRECTORY kiln APPEND PROPERTY
    COMPILE_DEFINITIONS KILN_X86_TARGETS=${only_target})
endif()

# The interpreter's jumps are predicted best if each opcode starts a cache line, wherever the linker puts the function.
set_property(SOURCE backend/cpu/interpreter/interpreter_kernels.cpp TARGET_DIRECTORY kiln APPEND PROPERTY
  COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-falign-labels=64>)

# Its loops are unrolled by hand, and more of that only makes it larger.
set_property(SOURCE backend/cpu/quantized/int8_gemm_kernels.cpp TARGET_DIRECTORY kiln APPEND PROPERTY
  COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)

# Most sources take less time to compile than their headers do, so each folder becomes one translation unit. The kernels
# stay apart because they include themselves. So does any source that has flags of its own, such as a GPU driver.
if(KILN_UNITY_BUILD)
  set_target_properties(kiln PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  target_compile_options(kiln PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  list(REMOVE_ITEM sources ${kernel_sources})
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder)
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${source} TARGET_DIRECTORY kiln PROPERTIES UNITY_GROUP ${group})
  endforeach()

  # ccache does not cache what is compiled with a precompiled header, and Clang refuses one where sanitizers differ.
  if(NOT CMAKE_CXX_COMPILER_LAUNCHER AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    target_precompile_headers(kiln PRIVATE
      <algorithm> <array> <atomic> <cmath> <memory> <mutex> <optional> <span> <string> <vector> <fmt/core.h>)
  endif()
endif()

# The kernels' loops would tell a fuzzer little, and would run many times slower.
if(KILN_BUILD_FUZZERS)
  target_compile_options(kiln PRIVATE -fsanitize=fuzzer-no-link)
  set_property(SOURCE ${kernel_sources} TARGET_DIRECTORY kiln APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link)
endif()

# With all their checks inline, the unrolled kernels take Clang four times as long to compile, or more.
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND CMAKE_CXX_FLAGS_SANITIZE MATCHES "address,undefined")
  set_property(SOURCE ${kernel_sources} TARGET_DIRECTORY kiln APPEND PROPERTY COMPILE_OPTIONS
    -fsanitize-address-outline-instrumentation -fno-sanitize=pointer-overflow,object-size)
endif()
