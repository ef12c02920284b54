add_library(kiln_onnx)
add_library(kiln::onnx ALIAS kiln_onnx)

SOURCES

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
