// Fuzzes the reader of .npy files.
#include "file_checks.h"
#include "io/numpy/npy.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  kiln::fuzz::exercise(kiln::detail::io::read_npy, data, size);
  return 0;
}
