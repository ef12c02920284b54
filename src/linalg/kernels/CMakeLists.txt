set(on_lapack dispatch.cpp lapack/arrays.cpp lapack/batch.cpp lapack/eigen.cpp lapack/orthogonal.cpp lapack/solvers.cpp)
target_sources(kiln_linalg PRIVATE ${on_lapack})
set_source_files_properties(${on_lapack} TARGET_DIRECTORY kiln_linalg PROPERTIES UNITY_GROUP linalg_kernels)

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
