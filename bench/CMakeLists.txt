# kiln_bench times workers, which are programs that each link or import one library. So no symbol, OpenMP runtime,
# libstdc++ or setting of one library reaches another.

set(cache "$ENV{XDG_CACHE_HOME}")
if(NOT cache)
  set(cache "$ENV{HOME}/.cache")
endif()
set(KILN_BENCH_CACHE "${cache}/kiln" CACHE PATH "Where scripts/bench has put the peers and the models")

# Sets `variable` to the last match of `pattern` in the cache.
function(find_peer variable pattern)
  file(GLOB matches ${KILN_BENCH_CACHE}/${pattern})
  if(NOT matches)
    message(FATAL_ERROR "There is no ${KILN_BENCH_CACHE}/${pattern}. Run scripts/bench, which installs the peers.")
  endif()
  list(SORT matches COMPARE NATURAL)
  list(GET matches -1 match)
  set(${variable} ${match} PARENT_SCOPE)
endfunction()
find_peer(libtorch peers)
find_peer(algebra algebra)
find_peer(llama llama.cpp-*)
find_peer(onnxruntime_headers onnxruntime/include/onnxruntime/core/session)

if(NOT TARGET kiln::linalg)
  message(FATAL_ERROR "The benchmarks need kiln::linalg. Run scripts/bench, which installs OpenBLAS.")
endif()

find_package(CLI11 REQUIRED)

add_library(kiln_bench_channel STATIC channel.cpp workers/values.cpp)
target_include_directories(kiln_bench_channel PUBLIC .)
target_link_libraries(kiln_bench_channel PRIVATE nlohmann_json::nlohmann_json)

add_executable(kiln_bench
  ceilings.cpp
  contest.cpp
  main.cpp
  record.cpp
  report.cpp
  results.cpp
  rows/convolution.cpp
  rows/fft.cpp
  rows/fusion.cpp
  rows/inference.cpp
  rows/linalg.cpp
  rows/lora.cpp
  rows/matmul.cpp
  rows/onnx.cpp
  rows/sweep.cpp
  rows/table.cpp
  rows/training.cpp
  timing.cpp
  worker.cpp
)
target_link_libraries(kiln_bench PRIVATE
  kiln_bench_channel kiln_datasets CLI11::CLI11 fmt::fmt hwy::hwy nlohmann_json::nlohmann_json Threads::Threads
)
target_compile_options(kiln_bench PRIVATE -O1)  # Of these only the ceilings are timed.
# A worker starts in the harness's folder. Relative paths let checkouts share their cached objects.
file(RELATIVE_PATH scripts ${CMAKE_CURRENT_BINARY_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/workers/python)
set_source_files_properties(main.cpp worker.cpp PROPERTIES
  COMPILE_DEFINITIONS "KILN_BENCH_CACHE=\"${KILN_BENCH_CACHE}\";KILN_BENCH_SCRIPTS=\"${scripts}\""
)
# The harness has one of libtorch's workers load these before its own LAPACK.
set(lapack ${kiln_lapack_libraries})
list(FILTER lapack INCLUDE REGEX "\\.so")
list(JOIN lapack ":" lapack)
set_property(SOURCE worker.cpp APPEND PROPERTY COMPILE_DEFINITIONS KILN_BENCH_LAPACK="${lapack}")
set_source_files_properties(record.cpp PROPERTIES
  COMPILE_DEFINITIONS "KILN_BENCH_COMPILER_NAME=\"${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}\""
)
# A loop whose branch straddles a 32-byte boundary is held back by the decoder on Skylake.
# Highway 1.0 refuses a processor with VNNI as its baseline unless that target is asked for.
set_source_files_properties(ceilings.cpp PROPERTIES
  COMPILE_OPTIONS "-O3;-march=native;-falign-loops=64" COMPILE_DEFINITIONS HWY_WANT_AVX3_DL
)

add_library(kiln_bench_worker STATIC workers/footprint.cpp workers/serve.cpp)
target_compile_definitions(kiln_bench_worker PUBLIC KILN_BENCH_COMPILER="${CMAKE_CXX_COMPILER}")
target_link_libraries(kiln_bench_worker PUBLIC kiln_bench_channel)

# add_peer(NAME INCLUDE folder... FOLDER folder LIBRARIES name...) makes the target peer_NAME. It is linked by name, so
# that its headers are enough to configure. Its folder may also supply a libstdc++ that is newer than the compiler's.
function(add_peer name)
  cmake_parse_arguments(peer "" FOLDER "INCLUDE;LIBRARIES" ${ARGN})
  add_library(peer_${name} INTERFACE)
  target_include_directories(peer_${name} SYSTEM INTERFACE ${peer_INCLUDE})
  target_link_directories(peer_${name} INTERFACE ${peer_FOLDER})
  target_link_libraries(peer_${name} INTERFACE ${peer_LIBRARIES})
endfunction()
add_peer(libtorch INCLUDE ${libtorch}/include ${libtorch}/include/torch/csrc/api/include
  FOLDER ${libtorch}/lib LIBRARIES torch_cpu c10)
add_peer(onednn INCLUDE ${libtorch}/include FOLDER ${libtorch}/lib LIBRARIES dnnl omp)
add_peer(openblas INCLUDE ${algebra}/include FOLDER ${algebra}/lib LIBRARIES openblas)
add_peer(eigen INCLUDE ${algebra}/include/eigen3 LIBRARIES -fopenmp)
# GCC 12 warns about its own AVX-512 intrinsics. Debian's clang-tidy has no omp.h of its own.
target_compile_options(peer_eigen INTERFACE
  -idirafter${libtorch}/include
  -O3 -march=native -fopenmp -ffp-contract=fast -Wno-uninitialized $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>
)
add_peer(ggml INCLUDE ${llama}/source/ggml/include FOLDER ${llama}/build/bin LIBRARIES ggml-base ggml-cpu)
add_peer(llama INCLUDE ${llama}/source/include ${llama}/source/ggml/include FOLDER ${llama}/build/bin
  LIBRARIES llama ggml ggml-base ggml-cpu)
add_peer(onnxruntime INCLUDE ${onnxruntime_headers} FOLDER ${KILN_BENCH_CACHE}/onnx/lib LIBRARIES onnxruntime)

function(add_worker name library)
  add_executable(worker_${name} ${ARGN})
  target_link_libraries(worker_${name} PRIVATE kiln_bench_worker ${library})
  add_dependencies(kiln_bench worker_${name})
endfunction()
foreach(name IN ITEMS eigen ggml llama onednn onnxruntime openblas)
  add_worker(${name} peer_${name} workers/${name}.cpp)
endforeach()

add_worker(loops "" workers/loops.cpp)
target_compile_options(worker_loops PRIVATE -O3 -march=native -ffp-contract=fast)

# These two also have programs whose compilation and start are measured.
function(add_worker_with_programs name library)
  list(TRANSFORM ARGN PREPEND workers/${name}/)
  add_worker(${name} ${library} ${ARGN})
  add_executable(${name}_start programs/${name}_start.cpp)
  add_library(${name}_gradient OBJECT EXCLUDE_FROM_ALL programs/${name}_gradient.cpp)  # For scripts/lint.
  target_link_libraries(${name}_start PRIVATE ${library})
  target_link_libraries(${name}_gradient PRIVATE ${library})
  add_dependencies(worker_${name} ${name}_start)
  file(RELATIVE_PATH source ${CMAKE_CURRENT_BINARY_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/programs/${name}_gradient.cpp)
  target_compile_definitions(worker_${name} PRIVATE KILN_BENCH_SOURCE="${source}" KILN_BENCH_PROGRAM="./${name}_start")
endfunction()

add_worker_with_programs(libtorch peer_libtorch library.cpp linalg.cpp operations.cpp training.cpp)
target_compile_definitions(worker_libtorch PRIVATE KILN_BENCH_PREFIX="${libtorch}")
if(KILN_UNITY_BUILD)
  set_target_properties(worker_libtorch PROPERTIES UNITY_BUILD ON)  # Its headers take half a minute for each source.
endif()

add_worker_with_programs(kiln kiln::kiln
  fusion.cpp library.cpp linalg.cpp lora.cpp models.cpp onnx.cpp operations.cpp quantized.cpp training.cpp
  transformer.cpp
)
target_link_libraries(worker_kiln PRIVATE kiln::linalg kiln::onnx kiln_models)
file(RELATIVE_PATH headers ${CMAKE_CURRENT_BINARY_DIR} ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(worker_kiln PRIVATE
  KILN_BENCH_INCLUDE="${headers}"
  KILN_BENCH_LIBRARY="../$<TARGET_FILE_NAME:kiln>"
  KILN_BENCH_VERSION="${PROJECT_VERSION}"
)
