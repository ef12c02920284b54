# It needs no peer to be built, so it can be built on a machine that has no network.
add_executable(kiln_gpu_bench EXCLUDE_FROM_ALL main.cpp)
target_link_libraries(kiln_gpu_bench PRIVATE kiln::kiln)
