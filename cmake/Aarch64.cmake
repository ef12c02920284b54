# A toolchain: Debian's cross compiler, the arm64 libraries unpacked in $KILN_ARM_LIBRARIES, and qemu to run the tests.

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++-12)

set(KILN_ARM_LIBRARIES $ENV{KILN_ARM_LIBRARIES} CACHE PATH "The folder in which Debian's arm64 packages are unpacked")
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES KILN_ARM_LIBRARIES)

set(CMAKE_SYSROOT ${KILN_ARM_LIBRARIES})
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
foreach(kind IN ITEMS INCLUDE LIBRARY PACKAGE)
  set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()
set(ENV{PKG_CONFIG_SYSROOT_DIR} ${KILN_ARM_LIBRARIES})
set(ENV{PKG_CONFIG_LIBDIR} ${KILN_ARM_LIBRARIES}/usr/lib/aarch64-linux-gnu/pkgconfig)

# This processor has the dot products of bytes and of bf16. Kiln does not use SVE or pointer authentication, which are very
# slow to emulate.
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -cpu max,sve=off,pauth=off -L ${KILN_ARM_LIBRARIES})
