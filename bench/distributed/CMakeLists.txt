add_executable(kiln_ranks_bench EXCLUDE_FROM_ALL main.cpp)
target_link_libraries(kiln_ranks_bench PRIVATE kiln::mpi fmt::fmt)
