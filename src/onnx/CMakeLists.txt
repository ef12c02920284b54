add_library(kiln_onnx)
add_library(kiln::onnx ALIAS kiln_onnx)

target_sources(kiln_onnx PRIVATE
  format/element_type.cpp
  format/elements.cpp
  format/external_data.cpp
  format/fields.cpp
  format/messages.cpp
  format/reader.cpp
  format/tensors.cpp
  format/value_info.cpp
  graph/attributes.cpp
  graph/graph.cpp
  inputs.cpp
  inspect.cpp
  load.cpp
  model.cpp
  operators/activations.cpp
  operators/arithmetic.cpp
  operators/attention.cpp
  operators/bit_packing.cpp
  operators/block_quantization.cpp
  operators/casts.cpp
  operators/codes.cpp
  operators/columns.cpp
  operators/contrib_attention.cpp
  operators/control_flow.cpp
  operators/convolution.cpp
  operators/creation.cpp
  operators/detection.cpp
  operators/features.cpp
  operators/grids.cpp
  operators/heads.cpp
  operators/indexing.cpp
  operators/integer_products.cpp
  operators/integer_sums.cpp
  operators/layer_norms.cpp
  operators/linear_attention.cpp
  operators/logic.cpp
  operators/losses.cpp
  operators/matched_attention.cpp
  operators/narrow_types.cpp
  operators/normalization.cpp
  operators/optimizer_steps.cpp
  operators/padding.cpp
  operators/patterns.cpp
  operators/pooling.cpp
  operators/products.cpp
  operators/qlinear.cpp
  operators/quantization.cpp
  operators/random.cpp
  operators/rearranging.cpp
  operators/recurrent.cpp
  operators/recurrent_cells.cpp
  operators/reductions.cpp
  operators/regions.cpp
  operators/resampling.cpp
  operators/resize_sampling.cpp
  operators/scans.cpp
  operators/scatter.cpp
  operators/sequences.cpp
  operators/shapes.cpp
  operators/signal.cpp
  operators/slicing.cpp
  operators/sorting.cpp
  operators/table.cpp
  operators/windows.cpp
  passes/build.cpp
  passes/code_gradients.cpp
  passes/duplicates.cpp
  passes/folding.cpp
  passes/liveness.cpp
  passes/matcher.cpp
  passes/order.cpp
  passes/outline.cpp
  passes/packed_values.cpp
  passes/patterns.cpp
  passes/quantized_weights.cpp
  passes/roles.cpp
  passes/weight_packing.cpp
  runtime/call.cpp
  runtime/executor.cpp
  weights.cpp
)

target_include_directories(kiln_onnx PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(kiln_onnx SYSTEM PRIVATE ${KILN_PROTOZERO_HEADERS})
target_link_libraries(kiln_onnx PUBLIC kiln::kiln PRIVATE fmt::fmt)
# The rules of arithmetic are those of the core, which also does all the work that is worth optimizing harder.
target_compile_options(kiln_onnx PRIVATE $<TARGET_PROPERTY:kiln,COMPILE_OPTIONS> $<$<CONFIG:Release,>:-O2>)
set_target_properties(kiln_onnx PROPERTIES
  DEFINE_SYMBOL ""
  EXPORT_NAME onnx
  POSITION_INDEPENDENT_CODE ON
  VISIBILITY_INLINES_HIDDEN ON
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
)
kiln_unity_build(kiln_onnx 16)
