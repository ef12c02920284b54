add_library(kiln_linalg)
add_library(kiln::linalg ALIAS kiln_linalg)

# The operations.
target_sources(kiln_linalg PRIVATE
  call.cpp
  cholesky.cpp
  determinant.cpp
  eigenvalues.cpp
  factorization.cpp
  functions.cpp
  least_squares.cpp
  lu.cpp
  matrices.cpp
  norms.cpp
  qr.cpp
  solve.cpp
  svd.cpp
  triangular.cpp
)

add_subdirectory(kernels)

target_include_directories(kiln_linalg PRIVATE ${PROJECT_SOURCE_DIR}/src)
# An installed library needs the LAPACK that it was built for, whichever its user's own search would find.
list(TRANSFORM kiln_lapack_libraries REPLACE ".+" "$<INSTALL_INTERFACE:\\0>" OUTPUT_VARIABLE installed_lapack)
target_link_libraries(kiln_linalg
  PUBLIC kiln::kiln PRIVATE fmt::fmt hwy::hwy $<BUILD_INTERFACE:LAPACK::LAPACK> ${installed_lapack}
)
# The rules of arithmetic are those of the core.
target_compile_options(kiln_linalg PRIVATE $<TARGET_PROPERTY:kiln,COMPILE_OPTIONS>)
set_target_properties(kiln_linalg PROPERTIES
  DEFINE_SYMBOL ""
  EXPORT_NAME linalg
  POSITION_INDEPENDENT_CODE ON
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
)

if(KILN_UNITY_BUILD)
  set_target_properties(kiln_linalg PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  get_target_property(operations kiln_linalg SOURCES)
  list(FILTER operations EXCLUDE REGEX "/kernels/[^/]+(/[^/]+)?$")
  set_source_files_properties(${operations} PROPERTIES UNITY_GROUP linalg)
endif()
