#include "compiler.h"

#include <fmt/core.h>

#include <cstdlib>
#include <stdexcept>

namespace bench {

Task compilation(const std::string& source, const std::vector<std::string>& include_folders) {
  std::string command = "'" KILN_BENCH_COMPILER "' -std=c++20 -O2 -c -o /dev/null";
  for (const std::string& folder : include_folders) command += fmt::format(" -isystem '{}'", folder);
  command += fmt::format(" -x c++ - <<'END'\n{}\nEND", source);

  const auto compile = [command] {
    if (std::system(command.c_str()) != 0) throw std::runtime_error("this command failed: " + command);
    return std::vector<float>{};
  };
  return {.run = compile, .result = compile};
}

}  // namespace bench
