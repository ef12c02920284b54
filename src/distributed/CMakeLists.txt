add_library(kiln_mpi agreement.cpp buckets.cpp collectives.cpp communicator.cpp failure.cpp gradients.cpp mean_queue.cpp)
add_library(kiln::mpi ALIAS kiln_mpi)
target_include_directories(kiln_mpi PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(kiln_mpi PUBLIC kiln::kiln MPI::MPI_CXX PRIVATE fmt::fmt)
set_target_properties(kiln_mpi PROPERTIES
  EXPORT_NAME mpi
  POSITION_INDEPENDENT_CODE ON
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
)
