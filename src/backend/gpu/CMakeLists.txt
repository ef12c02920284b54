target_sources(kiln PRIVATE
  array_reader.cpp
  block_decoders.cpp
  convolution.cpp
  devices.cpp
  dialect.cpp
  driver_use.cpp
  elementwise.cpp
  extent.cpp
  gpu_backend.cpp
  index_checks.cpp
  indexing.cpp
  kernel_cache.cpp
  launch.cpp
  matmul.cpp
  memory_pool.cpp
  normalization.cpp
  operations.cpp
  program_launch.cpp
  program_text.cpp
  random.cpp
  reduce.cpp
  scan.cpp
  softmax.cpp
  sort.cpp
)

# A driver needs only headers to be built. Its libraries are loaded when a program first asks for a device.
target_link_libraries(kiln PRIVATE ${CMAKE_DL_LIBS})
function(add_driver name headers)
  list(TRANSFORM ARGN PREPEND drivers/)
  target_sources(kiln PRIVATE ${ARGN})
  # Apart from the other sources, whose flags then do not depend on what is installed.
  list(TRANSFORM headers PREPEND -isystem)
  list(REMOVE_ITEM headers -isystem/usr/include)
  set_source_files_properties(${ARGN} TARGET_DIRECTORY kiln PROPERTIES COMPILE_OPTIONS "${headers}")
  set_property(SOURCE devices.cpp TARGET_DIRECTORY kiln APPEND PROPERTY COMPILE_DEFINITIONS KILN_WITH_${name})
  set_property(GLOBAL PROPERTY KILN_WITH_${name} ON)
endfunction()

if(KILN_OPENCL)
  find_path(KILN_OPENCL_HEADERS CL/cl.h)
  find_path(KILN_CLBLAST_HEADERS clblast_c.h)
  if(KILN_OPENCL_HEADERS AND KILN_CLBLAST_HEADERS)
    add_driver(OPENCL "${KILN_OPENCL_HEADERS};${KILN_CLBLAST_HEADERS}" opencl.cpp)
  elseif(NOT KILN_OPENCL STREQUAL "AUTO")
    message(FATAL_ERROR "KILN_OPENCL needs the headers of OpenCL and CLBlast")
  endif()
endif()

if(KILN_CUDA)
  find_path(KILN_CUDA_HEADERS nvrtc.h HINTS ${CUDAToolkit_ROOT} ENV CUDA_PATH ENV CUDA_HOME PATHS /usr/local/cuda
    PATH_SUFFIXES include
  )
  if(EXISTS ${KILN_CUDA_HEADERS}/cuda.h AND EXISTS ${KILN_CUDA_HEADERS}/cublasLt.h)
    add_driver(CUDA ${KILN_CUDA_HEADERS} cublas.cpp cuda.cpp nvrtc.cpp toolkit.cpp)
    find_library(KILN_NVRTC nvrtc HINTS ${KILN_CUDA_HEADERS}/.. PATH_SUFFIXES lib64 lib)
    get_filename_component(cuda_libraries ${KILN_NVRTC} DIRECTORY)
    set_source_files_properties(drivers/toolkit.cpp TARGET_DIRECTORY kiln PROPERTIES
      COMPILE_DEFINITIONS KILN_CUDA_LIBRARY_DIR="${cuda_libraries}"
    )
  elseif(NOT KILN_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "KILN_CUDA needs cuda.h, nvrtc.h and cublasLt.h; set CUDAToolkit_ROOT to the folder of their include/")
  endif()
endif()
