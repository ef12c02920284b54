# The library, its headers, the CMake package and the pkg-config file. The installed tree can be moved.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(TARGETS kiln EXPORT kiln-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
if(TARGET kiln_onnx)
  install(TARGETS kiln_onnx EXPORT kiln-targets)
endif()
install(DIRECTORY include/kiln TYPE INCLUDE)
install(FILES CHANGELOG.md LICENSE README.md TYPE DOC)
install(DIRECTORY docs TYPE DOC FILES_MATCHING PATTERN *.md PATTERN *.svg)
install(FILES tools/gdb/kiln_gdb.py DESTINATION ${CMAKE_INSTALL_DATADIR}/kiln)

get_target_property(library_type kiln TYPE)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/kiln)
configure_file(cmake/kiln-config.cmake.in kiln-config.cmake @ONLY)
write_basic_package_version_file(kiln-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT kiln-targets NAMESPACE kiln:: DESTINATION ${package_dir})
if(TARGET kiln_linalg)
  install(TARGETS kiln_linalg EXPORT kiln-linalg-targets ARCHIVE COMPONENT linalg LIBRARY COMPONENT linalg)
  install(EXPORT kiln-linalg-targets NAMESPACE kiln:: DESTINATION ${package_dir} COMPONENT linalg)
endif()
if(TARGET kiln_mpi)
  install(TARGETS kiln_mpi EXPORT kiln-mpi-targets ARCHIVE COMPONENT mpi LIBRARY COMPONENT mpi)
  install(EXPORT kiln-mpi-targets NAMESPACE kiln:: DESTINATION ${package_dir} COMPONENT mpi)
endif()
install(
  FILES ${PROJECT_BINARY_DIR}/kiln-config.cmake ${PROJECT_BINARY_DIR}/kiln-config-version.cmake
  DESTINATION ${package_dir}
)

# Whoever links a static Kiln needs its dependencies too, and should not have to know to pass --static.
if(library_type STREQUAL "STATIC_LIBRARY")
  set(pc_requires "libhwy-contrib libhwy fmt libzip libutf8proc")
  list(JOIN kiln_lapack_libraries " " pc_lapack)
endif()
file(RELATIVE_PATH pc_includedir ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/kiln.pc.in kiln.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/kiln.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
if(TARGET kiln_onnx)
  configure_file(cmake/kiln-onnx.pc.in kiln-onnx.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/kiln-onnx.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endif()
if(TARGET kiln_linalg)
  configure_file(cmake/kiln-linalg.pc.in kiln-linalg.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/kiln-linalg.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT linalg)
endif()
