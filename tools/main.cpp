// The entry point of the `kiln` command.
#include <iostream>
#include <string_view>

#include "command_line.h"
#include "kiln/memory.h"
#include "platform/terminal.h"

int main(int argc, char** argv) {
  // A command works on one tensor after another, and should not hold the memory of the large ones that it is done with.
  // A model is run as it would be in any other program.
  if (argc < 2 || std::string_view(argv[1]) != "run") kiln::set_memory_cache_limit(32 << 20);
  return kiln::command::run({argv + 1, argv + argc}, {std::cout, std::cerr, kiln::command::terminal_columns()});
}
