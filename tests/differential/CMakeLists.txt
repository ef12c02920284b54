# Kiln against the real libtorch. harness.h says how to add an operation.
set(libtorch ${KILN_LIBTORCH}/lib/libtorch_cpu.so)
if(NOT EXISTS ${libtorch})
  message(FATAL_ERROR "KILN_LIBTORCH is '${KILN_LIBTORCH}', but there is no ${libtorch}")
endif()

add_executable(kiln_differential_tests
  activations_test.cpp
  arithmetic_test.cpp
  array_api_test.cpp
  aten_bridge_test.cpp
  attention_test.cpp
  compare.cpp
  comparison_test.cpp
  complex_test.cpp
  convolution_test.cpp
  dlpack_bridge_test.cpp
  dlpack_system_header_test.cpp
  fft_test.cpp
  harness.cpp
  harness_test.cpp
  indexing_test.cpp
  joining_test.cpp
  layer_comparison.cpp
  layers_test.cpp
  logic_test.cpp
  losses_test.cpp
  matmul_test.cpp
  normalization_test.cpp
  operators_test.cpp
  optimizer_steps_test.cpp
  order_test.cpp
  patterns_test.cpp
  pooling_test.cpp
  products_test.cpp
  promotion_test.cpp
  reduction_test.cpp
  samples.cpp
  sides.cpp
  softmax_test.cpp
  statistics_test.cpp
  tensor_test.cpp
  trials.cpp
  trigonometry_test.cpp
  verdict.cpp
  vision_test.cpp
)
get_target_property(support kiln_test_support SOURCES)
list(REMOVE_ITEM support support/main.cpp)
list(TRANSFORM support PREPEND ../)
target_sources(kiln_differential_tests PRIVATE ${support})
target_include_directories(kiln_differential_tests PRIVATE .. ${PROJECT_SOURCE_DIR}/src)

# libtorch's folder has its own {fmt}, so it is searched after the system's.
target_compile_options(kiln_differential_tests PRIVATE
  -O0 -ffp-contract=off
  -idirafter${KILN_LIBTORCH}/include
  -idirafter${KILN_LIBTORCH}/include/torch/csrc/api/include
)
target_precompile_headers(kiln_differential_tests PRIVATE <gtest/gtest.h> <ATen/ATen.h> <torch/csrc/autograd/autograd.h>)
kiln_unity_build(kiln_differential_tests 12)
# Its subject is which DLPack header comes first.
set_source_files_properties(dlpack_system_header_test.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# conda-forge's libtorch comes with a libstdc++ that may be newer than the compiler's.
file(GLOB runtime ${KILN_LIBTORCH}/lib/libstdc++.so.6)
target_link_libraries(kiln_differential_tests PRIVATE
  kiln::kiln fmt::fmt GTest::gtest_main Threads::Threads
  ${libtorch} ${KILN_LIBTORCH}/lib/libc10.so ${runtime}
)

if(TARGET kiln::linalg)
  target_sources(kiln_differential_tests PRIVATE linalg_test.cpp)
  target_link_libraries(kiln_differential_tests PRIVATE kiln::linalg)
endif()

# libtorch takes longer to start than most lines do to run, so they go in a few shards.
set(shards 4)
foreach(shard RANGE 1 ${shards})
  math(EXPR index "${shard} - 1")
  add_test(NAME Differential.${shard}_of_${shards} COMMAND kiln_differential_tests --gtest_brief=1)
  set_tests_properties(Differential.${shard}_of_${shards} PROPERTIES
    COST 100  # They start first.
    ENVIRONMENT "GTEST_TOTAL_SHARDS=${shards};GTEST_SHARD_INDEX=${index}"
  )
endforeach()
