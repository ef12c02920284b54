# What `cpack` makes of the install rules: a tarball of everything, and a .deb each of Kiln and of kiln::mpi.

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_CONTACT "The Kiln project")
set(CPACK_PACKAGE_VENDOR "The Kiln project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY ${PROJECT_DESCRIPTION})
set(CPACK_PACKAGE_DESCRIPTION "Typed tensors with automatic differentiation, quantization and shape contracts.")
string(TOLOWER "kiln-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR}" CPACK_PACKAGE_FILE_NAME)
set(CPACK_STRIP_FILES ON)

set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_KILN_PACKAGE_NAME kiln)
set(CPACK_DEBIAN_KILN_PACKAGE_SUGGESTS "gdb, libclblast1, ocl-icd-libopencl1")
set(CPACK_DEBIAN_MPI_PACKAGE_NAME kiln-mpi)
set(CPACK_DEBIAN_MPI_PACKAGE_DEPENDS "kiln (= ${PROJECT_VERSION}), libopenmpi-dev")
if(BUILD_SHARED_LIBS)
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
  set(CPACK_DEBIAN_MPI_PACKAGE_SHLIBDEPS OFF)  # dpkg-shlibdeps cannot find libkiln before it is installed.
else()
  set(CPACK_DEBIAN_KILN_PACKAGE_DEPENDS "libfmt-dev, libhwy-dev, libutf8proc-dev, libzip-dev, pkg-config")
endif()

include(CPack)
