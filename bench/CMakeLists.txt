set(KILN_PEERS "" CACHE PATH "The conda-forge environment that holds the peers; scripts/bench installs one")
if(NOT EXISTS "${KILN_PEERS}/lib/libtorch_cpu.so")
  message(FATAL_ERROR "There is no libtorch in KILN_PEERS ('${KILN_PEERS}'). Run scripts/bench, which installs it.")
endif()

find_package(CLI11 REQUIRED)

# The environment has its own {fmt} and zlib, so only these sources see its headers.
add_library(kiln_bench_peers OBJECT libraries/libtorch.cpp libraries/onednn.cpp)
target_include_directories(kiln_bench_peers PRIVATE .)
target_include_directories(kiln_bench_peers SYSTEM PRIVATE
  ${KILN_PEERS}/include
  ${KILN_PEERS}/include/torch/csrc/api/include
)
target_compile_definitions(kiln_bench_peers PRIVATE KILN_BENCH_PEERS="${KILN_PEERS}")
# The search path also supplies the peers' libstdc++, which may be newer than the compiler's.
target_link_libraries(kiln_bench_peers PUBLIC
  -L${KILN_PEERS}/lib -Wl,-rpath,${KILN_PEERS}/lib -ltorch_cpu -lc10 -ldnnl -lomp
)

add_executable(kiln_bench
  ceilings.cpp
  compiler.cpp
  contest.cpp
  libraries/kiln.cpp
  main.cpp
  report.cpp
  timing.cpp
  workloads.cpp
)
target_include_directories(kiln_bench PRIVATE .)
target_compile_definitions(kiln_bench PRIVATE
  KILN_BENCH_COMPILER="${CMAKE_CXX_COMPILER}"
  KILN_BENCH_INCLUDE="${PROJECT_SOURCE_DIR}/include"
  KILN_BENCH_VERSION="${PROJECT_VERSION}"
)
target_link_libraries(kiln_bench PRIVATE
  kiln::kiln kiln_bench_peers kiln_datasets CLI11::CLI11 fmt::fmt hwy::hwy Threads::Threads
)
# A loop whose branch straddles a 32-byte boundary is held back by the decoder on Skylake.
set_source_files_properties(ceilings.cpp PROPERTIES COMPILE_OPTIONS "-march=native;-falign-loops=64")
