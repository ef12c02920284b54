add_library(kiln_onnx)
add_library(kiln::onnx ALIAS kiln_onnx)

target_sources(kiln_onnx PRIVATE
  format/element_type.cpp
  format/reader.cpp
  format/tensors.cpp
  graph/attributes.cpp
  graph/graph.cpp
  inputs.cpp
  load.cpp
  model.cpp
  operators/activations.cpp
  operators/arithmetic.cpp
  operators/attention.cpp
  operators/casts.cpp
  operators/control_flow.cpp
  operators/convolution.cpp
  operators/creation.cpp
  operators/indexing.cpp
  operators/logic.cpp
  operators/losses.cpp
  operators/normalization.cpp
  operators/patterns.cpp
  operators/pooling.cpp
  operators/products.cpp
  operators/quantization.cpp
  operators/random.cpp
  operators/recurrent.cpp
  operators/reductions.cpp
  operators/resampling.cpp
  operators/sequences.cpp
  operators/shapes.cpp
  operators/signal.cpp
  operators/table.cpp
  passes/build.cpp
  passes/folding.cpp
  passes/liveness.cpp
  passes/patterns.cpp
  passes/quantized_weights.cpp
  passes/roles.cpp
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
