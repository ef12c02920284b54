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
endif()

target_compile_definitions(kiln PRIVATE $<$<BOOL:${KILN_FEW_TARGETS}>:KILN_FEW_TARGETS>)

foreach(layer IN ITEMS platform core backend fusion autodiff ops patterns optim print io)
  add_subdirectory(${layer})
endforeach()

# Highway includes a kernel's source once for each target, and has to be configured before its first header.
# The GPU drivers have flags of their own.
get_target_property(lone_sources kiln SOURCES)
list(FILTER lone_sources INCLUDE REGEX "/cpu/.*(_kernels|targets)\\.cpp$|/gpu/(drivers/[^/]+|devices\\.cpp)$")
set_source_files_properties(${lone_sources} TARGET_DIRECTORY kiln PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
kiln_unity_build(kiln 12 all)

# The kernels' loops would tell a fuzzer little, and would run many times slower.
if(KILN_BUILD_FUZZERS)
  target_compile_options(kiln PRIVATE -fsanitize=fuzzer-no-link)
  set_property(SOURCE ${lone_sources} TARGET_DIRECTORY kiln APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link)
endif()

# With all their checks inline, the unrolled kernels take Clang four times as long to compile, or more.
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND CMAKE_CXX_FLAGS_SANITIZE MATCHES "address,undefined")
  set_property(SOURCE ${lone_sources} TARGET_DIRECTORY kiln APPEND PROPERTY COMPILE_OPTIONS
    -fsanitize-address-outline-instrumentation -fno-sanitize=pointer-overflow,object-size)
endif()
