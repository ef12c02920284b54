// `kiln info` prints the version, and what Kiln finds on this machine.
#include <fmt/format.h>

#include "commands.h"
#include "kiln/about.h"
#include "kiln/device.h"
#include "kiln/threads.h"
#include "table.h"

namespace kiln::command {

int info(const Console& console) {
  std::string devices;
  for (const Device device : kiln::devices()) devices += (devices.empty() ? "" : ", ") + to_string(device);
  write_table(console.out, "<<",
              {{"version", version()},
               {"instruction set", instruction_set()},
               {"compiler", compiler_status()},
               {"threads", fmt::to_string(thread_count())},
               {"devices", devices}});
  return 0;
}

}  // namespace kiln::command
