find_package(GTest REQUIRED CONFIG)
include(GoogleTest)

# What the suites of the library and of its components share, with their `main`.
add_library(kiln_test_support OBJECT
  support/data.cpp
  support/engine.cpp
  support/expect.cpp
  support/main.cpp
  support/reference.cpp
  support/sample_operations.cpp
  support/term_magnitudes.cpp
)
target_include_directories(kiln_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
get_property(with_cuda GLOBAL PROPERTY KILN_WITH_CUDA)
target_compile_definitions(kiln_test_support
  PUBLIC KILN_TEST_EMULATED=$<BOOL:${CMAKE_CROSSCOMPILING}> KILN_TEST_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/io/fixtures"
  PRIVATE $<$<BOOL:${with_cuda}>:KILN_WITH_CUDA>
)
target_link_libraries(kiln_test_support PUBLIC kiln::kiln fmt::fmt hwy::hwy GTest::gtest Threads::Threads)
# The library does the work, so optimizing the tests would cost far more time than it saves. Expected values are
# computed one rounding at a time, as the library's are.
target_compile_options(kiln_test_support PUBLIC -O0 -ffp-contract=off)
kiln_unity_build(kiln_test_support 8)

# The folders mirror src/.
add_executable(kiln_tests
  autodiff/graph_test.cpp
  autodiff/half_precision_test.cpp
  backend/cpu/convolution/bf16_test.cpp
  backend/cpu/convolution/depthwise_test.cpp
  backend/cpu/convolution/direct_kernels_test.cpp
  backend/cpu/convolution/operands_test.cpp
  backend/cpu/convolution/winograd_test.cpp
  backend/cpu/elementwise/bound_loop_test.cpp
  backend/cpu/elementwise/elementwise_kernels_test.cpp
  backend/cpu/fft/fft_kernels_test.cpp
  backend/cpu/hard_data_test.cpp
  backend/cpu/interpreter/interpreted_loop_test.cpp
  backend/cpu/jit/compiler_test.cpp
  backend/cpu/jit/launch.cpp
  backend/cpu/jit/random_launch.cpp
  backend/cpu/jit/same_bits_test.cpp
  backend/cpu/matmul/matmul_kernels_test.cpp
  backend/cpu/matmul/packed_weight_test.cpp
  backend/cpu/parallel/thread_pool_test.cpp
  backend/cpu/pooling/pooling_kernels_test.cpp
  backend/cpu/pooling/resize_kernels_test.cpp
  backend/cpu/random/random_test.cpp
  backend/cpu/reduction/reduce_kernels_test.cpp
  backend/cpu/simd/transcendental_test.cpp
  backend/cpu/strided/transpose_test.cpp
  backend/gpu/bad_index_test.cpp
  backend/gpu/gpu_test.cpp
  backend/gpu/runtime_test.cpp
  backend/program_test.cpp
  backend/trace_test.cpp
  core/context_test.cpp
  core/memory/allocator_test.cpp
  core/memory/memory_stats_test.cpp
  core/tensor/handles_test.cpp
  core/tensor/spellings_test.cpp
  core/tensor/storage_test.cpp
  core/tensor/threads_test.cpp
  data/batches_test.cpp
  data/collate_test.cpp
  data/resuming_test.cpp
  data/workers_test.cpp
  fusion/call_time_test.cpp
  fusion/complex_property_test.cpp
  fusion/complex_test.cpp
  fusion/cost_test.cpp
  fusion/draws_test.cpp
  fusion/pipeline_test.cpp
  fusion/property/author.cpp
  fusion/property/author_operations.cpp
  fusion/property/author_surroundings.cpp
  fusion/property/author_views.cpp
  fusion/property/author_writes.cpp
  fusion/property/dice.cpp
  fusion/property/random_graph.cpp
  fusion/property/recording.cpp
  fusion/property/scalar_model.cpp
  fusion/property/tensor_model.cpp
  fusion/property_test.cpp
  fusion/retention_test.cpp
  fusion/tiny_test.cpp
  interop/dlpack_test.cpp
  io/changed_files_test.cpp
  io/fixtures_test.cpp
  io/gguf/gguf_test.cpp
  io/loading_test.cpp
  io/numpy/numpy_test.cpp
  io/pytorch/pytorch_test.cpp
  io/quantized_files_test.cpp
  io/safetensors/safetensors_test.cpp
  io/saving_test.cpp
  io/split_gguf_test.cpp
  io/utf8_test.cpp
  nn/attention_test.cpp
  nn/layers_test.cpp
  nn/lora_test.cpp
  nn/module_test.cpp
  nn/parameters_test.cpp
  nn/recurrent_test.cpp
  nn/state_dict_test.cpp
  nn/transformer_test.cpp
  ops/any_tensor_errors_test.cpp
  ops/any_tensor_test.cpp
  ops/array_api_test.cpp
  ops/complex/functions_test.cpp
  ops/complex/operations_test.cpp
  ops/complex/sweep_test.cpp
  ops/convolution/convolution_test.cpp
  ops/convolution/folding_test.cpp
  ops/convolution/pooling_test.cpp
  ops/elementwise/activations_test.cpp
  ops/elementwise/arithmetic_test.cpp
  ops/elementwise/floating_point_test.cpp
  ops/elementwise/maths_test.cpp
  ops/fft/fft_test.cpp
  ops/gradients/checkpoint_test.cpp
  ops/gradients/custom_operation_test.cpp
  ops/gradients/forward_mode_test.cpp
  ops/gradients/gradient_accuracy_test.cpp
  ops/gradients/gradient_rules_test.cpp
  ops/gradients/gradients_test.cpp
  ops/gradients/jacobian_test.cpp
  ops/gradients/tracked_elements_test.cpp
  ops/indexing/histogram_test.cpp
  ops/indexing/indexing_test.cpp
  ops/indexing/joining_test.cpp
  ops/indexing/masking_test.cpp
  ops/indexing/quantile_test.cpp
  ops/indexing/scatter_test.cpp
  ops/indexing/series_test.cpp
  ops/indexing/sorting_test.cpp
  ops/matmul/autocast_test.cpp
  ops/matmul/matmul_test.cpp
  ops/matmul/quantized_matmul_test.cpp
  ops/matmul/tensordot_test.cpp
  ops/nn/attention_masks_test.cpp
  ops/nn/attention_options_test.cpp
  ops/nn/attention_test.cpp
  ops/nn/ctc_test.cpp
  ops/nn/hard_data_test.cpp
  ops/nn/key_value_cache_test.cpp
  ops/nn/losses_test.cpp
  ops/nn/normalization_test.cpp
  ops/nn/rope_test.cpp
  ops/nn/softmax_test.cpp
  ops/quantization/cat_quantized_test.cpp
  ops/quantization/encoders_test.cpp
  ops/quantization/quantization_test.cpp
  ops/quantization/quantized_views_test.cpp
  ops/quantization/schemes_test.cpp
  ops/random/sampling_test.cpp
  ops/reduction/argmax_test.cpp
  ops/reduction/distances_test.cpp
  ops/reduction/nan_reductions_test.cpp
  ops/reduction/reduction_test.cpp
  ops/reduction/scan_test.cpp
  ops/reduction/statistics_test.cpp
  ops/tensor/creation_test.cpp
  ops/tensor/dtype_info_test.cpp
  ops/tensor/default_dtype_test.cpp
  ops/tensor/native_arrays_test.cpp
  ops/tensor/views_test.cpp
  ops/vision/vision_test.cpp
  optim/custom_optimizer_test.cpp
  optim/half_precision_test.cpp
  optim/named_parameters_test.cpp
  optim/optimizers_test.cpp
  optim/rules_test.cpp
  optim/schedules_test.cpp
  optim/weight_average_test.cpp
  patterns/contracts_test.cpp
  patterns/einsum_test.cpp
  patterns/pattern_test.cpp
  patterns/rearrange_test.cpp
  platform/file_access_test.cpp
  platform/file_test.cpp
  platform/floating_point_mode_test.cpp
  platform/fork_test.cpp
  print/layout_test.cpp
  print/numbers_test.cpp
  print/options_test.cpp
)
target_link_libraries(kiln_tests PRIVATE kiln_test_support nlohmann_json::nlohmann_json)
target_precompile_headers(kiln_tests PRIVATE <gtest/gtest.h> <kiln/kiln.h>)
# These are optimized, since the property test's model loops over every element.
set_source_files_properties(
  fusion/property/dice.cpp fusion/property/scalar_model.cpp fusion/property/tensor_model.cpp
  PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON
)
kiln_unity_build(kiln_tests 8)

gtest_discover_tests(kiln_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)

add_subdirectory(conditions)
add_subdirectory(formats)
add_subdirectory(interop)
# After interop, which looks for Eigen.
add_subdirectory(compile_fail)
find_program(KILN_GDB gdb)
if(KILN_GDB AND NOT CMAKE_CROSSCOMPILING AND NOT CMAKE_BUILD_TYPE MATCHES "Sanitize")
  add_subdirectory(debugger)
endif()
add_subdirectory(onnx)
if(TARGET kiln::linalg)
  add_subdirectory(linalg)
endif()
if(TARGET kiln::mpi)
  add_subdirectory(distributed)
endif()
if(KILN_LIBTORCH)
  add_subdirectory(differential)
endif()

set(KILN_ONNXRUNTIME "" CACHE PATH "The folder with ONNX Runtime's include/ and lib/, for the tests of that bridge")
if(KILN_ONNXRUNTIME)
  add_subdirectory(onnxruntime)
endif()

add_subdirectory(manual)
