add_library(kiln_linalg)
add_library(kiln::linalg ALIAS kiln_linalg)

# The operations.
target_sources(kiln_linalg PRIVATE
)

add_subdirectory(kernels)
