set(on_lapack dispatch.cpp lapack/arrays.cpp lapack/batch.cpp lapack/eigen.cpp lapack/orthogonal.cpp lapack/solvers.cpp
  pivots.cpp)
target_sources(kiln_linalg PRIVATE ${on_lapack} small/small_kernels.cpp)
set_source_files_properties(${on_lapack} TARGET_DIRECTORY kiln_linalg PROPERTIES UNITY_GROUP linalg_kernels)

# The kernels are compiled for the same instruction sets as the core's, and with the same flags.
foreach(property IN ITEMS COMPILE_DEFINITIONS COMPILE_OPTIONS)
  get_property(value SOURCE ${PROJECT_SOURCE_DIR}/src/backend/cpu/simd/targets.cpp TARGET_DIRECTORY kiln PROPERTY ${property})
  set_property(SOURCE small/small_kernels.cpp TARGET_DIRECTORY kiln_linalg PROPERTY ${property} ${value})
endforeach()

# Kiln can set the number of threads only of OpenBLAS.
include(CheckCXXSourceCompiles)
set(CMAKE_REQUIRED_LIBRARIES LAPACK::LAPACK)
set(CMAKE_REQUIRED_QUIET ON)
unset(KILN_WITH_OPENBLAS CACHE)
check_cxx_source_compiles([[
  extern "C" void openblas_set_num_threads(int);
  int main() { openblas_set_num_threads(1); }
]] KILN_WITH_OPENBLAS)
if(KILN_WITH_OPENBLAS)
  target_compile_definitions(kiln_linalg PRIVATE KILN_WITH_OPENBLAS)
endif()
