// Fuzzes the readers of the formats that are zip archives.
#include "file_checks.h"
#include "io/load.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  kiln::fuzz::exercise(kiln::detail::io::read_zip, data, size);
  return 0;
}
